"""Print phenosift's accuracy metrics beside their targets, as Markdown. Progress goes to stderr."""

import argparse
import logging
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.accuracy.output import progress
from benchmarks.accuracy.sections import cohorts, corruption, mixture, null, panel, splash
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import TASKS

SECTIONS = {
    "panel": panel.run,
    "mixture": mixture.run,
    "noise": null.run_noise,
    "shuffled": null.run_shuffled,
    "cohorts": cohorts.run,
    "splash": splash.run,
    "corruption": corruption.run,
    "third-class": corruption.run_third_class,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    add("--data", type=Path, default=datasets.get_data_directory(), metavar="DIR", help="public data sets")
    add("--task", action="append", choices=TASKS, help="restrict panel and shuffled to this task; repeatable")
    add_count = partial(add, type=_parse_positive_int)
    add_count("--repeats", default=Settings.repeats, help="of the panel's 5 folds (%(default)s)")
    add_count("--seeds", default=Settings.seeds, help="of mixtures and gene shuffles (%(default)s)")
    add_count("--runs", default=Settings.runs, help="of each null and service (%(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if options.sections != ["mixture"] and not options.data.is_dir():
        parser.error(f"{options.data} is not a directory; give the data sets with --data or PHENOSIFT_DATA")

    tasks = tuple(TASKS[name] for name in options.task or TASKS)
    settings = Settings(options.data, tasks, options.repeats, options.seeds, options.runs)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    progress.setLevel(logging.INFO)
    if settings != Settings(options.data):
        print("Run with changed settings; the targets are set for the defaults.\n")
    for name in options.sections or SECTIONS:
        print(f"## {name.capitalize()}\n")
        for block in SECTIONS[name](settings):
            print(block, end="\n\n", flush=True)


def _parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    main()
