"""Time phenosift beside its peers in one run, check that the answers agree, and print Markdown tables."""

import argparse
import importlib
import os
import platform
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks import datasets
from benchmarks.speed.timing import Row

SECTIONS = "enumeration mdss validation threads serving startup reading cluster scale features".split()  # noqa: SIM905


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)"
    )
    parser.add_argument(
        "--data", type=Path, default=datasets.get_data_directory(), help="the public data sets"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in options.sections or SECTIONS:
        rows = importlib.import_module(f"benchmarks.speed.{name}").measure(options.data)
        print(f"\n## {name.capitalize()}", *format_tables(rows), sep="\n", flush=True)


def format_tables(rows: Iterable[Row]) -> Iterator[str]:
    groups = defaultdict(list)
    for row in rows:
        print(f"{row.operation}, {row.input}: {_format_duration(row.seconds)} {row.note}", file=sys.stderr)
        groups[row.operation].append(row)
    for operation, group in groups.items():
        ratios = [row.peer_seconds / row.seconds for row in group if row.peer_seconds]
        summary = ""
        if len(ratios) > 1:
            summary = f"; geometric mean {geometric_mean(ratios):.3g}×, minimum {min(ratios):.3g}×"
        suffix = f" (target {group[0].target}{summary})" if group[0].target else summary
        yield f"\n**{operation}**{suffix}\n"
        cells = [_format_cells(row) for row in group]
        columns = [name for name in cells[0] if any(row_cells[name] for row_cells in cells)]
        for line in (
            columns,
            ["---"] * len(columns),
            *([row_cells[name] for name in columns] for row_cells in cells),
        ):
            yield f"| {' | '.join(line)} |"


def _format_cells(row: Row) -> dict[str, str]:
    return {
        "Input": row.input,
        "Ours": _format_duration(row.seconds),
        "Against": row.peer,
        "Its time": _format_duration(row.peer_seconds) if row.peer_seconds else "",
        "Its time ÷ ours": f"{row.peer_seconds / row.seconds:.3g}×" if row.peer_seconds else "",
        "Peak memory": f"{row.peak_bytes / 2**20:,.0f} MiB" if row.peak_bytes else "",
        "Note": row.note,
    }


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


if __name__ == "__main__":
    main()
