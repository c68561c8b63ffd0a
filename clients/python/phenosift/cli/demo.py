"""A demonstration of both services on a simulated cohort."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import phenosift
from phenosift.cli.printing import print_model
from phenosift.core.errors import Conflict, format_list
from phenosift.core.files import (
    compute_checksum,
    create_scratch_directory,
    read_bytes,
    translate_write_errors,
    write_atomically,
)

_TRAINING_COUNT, _HELD_OUT_COUNT = 120, 60
_MARKER_FILE = "README.txt"
_MARKER_TEXT = "Written by `phenosift demo`. The cohort is simulated: no value here was measured.\n"
_DEFAULT_DIRECTORY = Path("phenosift-demo")


def run_demo(
    out: Annotated[
        Path, typer.Option(help="Directory for the example files and results.")
    ] = _DEFAULT_DIRECTORY,
) -> None:
    """Run both services on a simulated cohort, and leave its files as examples."""
    from phenosift.cli.results import ResultsWriter

    signature_writer, catalog_writer = ResultsWriter(out / "signature"), ResultsWriter(out / "catalog")
    _write_inputs(out)
    print(
        f"This cohort is SIMULATED: {_TRAINING_COUNT} patients, with three subgroups planted in the relapses."
    )
    data = phenosift.read(out / "expression.tsv", out / "samples.csv", genes=out / "genes.csv")
    held_out = phenosift.read(out / "new_patients.tsv", out / "new_samples.csv")
    with phenosift.connect() as lab:
        for heading, train_model, writer in (
            ("1. The selection service searches for a signature of relapse.", lab.select, signature_writer),
            ("2. The patterns service searches for subgroups of the relapses.", lab.discover, catalog_writer),
        ):
            print(f"\n{heading}\n", flush=True)
            model = train_model(data, "outcome", case="relapse")
            writer.write(model, ["The cohort is simulated.", *data.notes])
            print_model(model, as_json=False)
            print(f"\nNew patients, held out from all training. {model.evaluate(held_out, 'outcome')}")
    root = shlex.quote(str(out))
    print(
        f"\nOpen {out / 'signature/report.html'} and {out / 'catalog/report.html'}. To repeat a step:\n\n"
        f"  phenosift select {root}/expression.tsv --samples {root}/samples.csv --label outcome --case relapse\n"
        f"  phenosift classify {root}/catalog/model.phenosift {root}/new_patients.tsv"
    )


def _write_inputs(out: Path) -> None:
    from phenosift.client.export import write_table

    marker_path = out / _MARKER_FILE
    is_demo_directory = marker_path.is_file() and read_bytes(marker_path) == _MARKER_TEXT.encode()
    if out.is_dir() and any(out.iterdir()) and not is_demo_directory:
        raise Conflict(f"{out} holds other files. Choose an empty or new --out.", "FOLDER_EXISTS")
    with write_atomically(marker_path) as draft_path:
        draft_path.write_text(_MARKER_TEXT, newline="\n")
    cohort = phenosift.simulate(_TRAINING_COUNT + _HELD_OUT_COUNT)
    with translate_write_errors(out), create_scratch_directory(out, ".draft-") as draft_directory:
        write_table(cohort.genes, draft_directory / "genes.csv")
        for rows, matrix, sheet in (
            (slice(_TRAINING_COUNT), "expression.tsv", "samples.csv"),
            (slice(_TRAINING_COUNT, None), "new_patients.tsv", "new_samples.csv"),
        ):
            write_table(cohort.expression.iloc[rows].T, draft_directory / matrix)
            write_table(cohort.samples.iloc[rows], draft_directory / sheet)
        drafts = {out / path.name: path for path in sorted(draft_directory.iterdir())}
        if edited := [
            old
            for old, new in drafts.items()
            if old.exists() and compute_checksum(old) != compute_checksum(new)
        ]:
            raise Conflict(
                f"The demo would overwrite changes in {format_list(edited)}. Move them away, or choose another --out.",
                "FILE_EXISTS",
            )
        for old, new in drafts.items():
            new.replace(old)
