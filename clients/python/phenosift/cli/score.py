"""Commands that apply a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import phenosift
from phenosift.cli.options import (
    FORMAT_OPTIONS,
    RESULTS_HELP,
    ConnectionOptions,
    JsonFlag,
    Label,
    MatrixPath,
    ModelSource,
    OptionGroup,
    OptionValues,
    ReadOptions,
    TableOut,
)
from phenosift.cli.printing import print_stderr, print_table
from phenosift.cli.session import find_model, open_model


def classify_samples(
    source: ModelSource,
    matrix: MatrixPath,
    *,
    out: TableOut = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions,
    connection: ConnectionOptions,
) -> None:
    """Call each sample of a matrix, or decline it."""
    with _open_inputs(source, matrix, out, "calls", read_options, connection) as (model, data):
        calls = model.classify(data)
    print_stderr(*calls.attrs["notes"])
    print_table("calls", calls, as_json, out, **_describe_model(model), notes=calls.attrs["notes"])


def explain_sample(
    source: ModelSource,
    matrix: MatrixPath,
    *,
    sample: Annotated[str | None, typer.Option(help="The sample's id, if the matrix has several.")] = None,
    out: TableOut = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions,
    connection: ConnectionOptions,
) -> None:
    """Show the genes that drove one sample's score."""
    with _open_inputs(source, matrix, out, "genes", read_options, connection) as (model, data):
        print_table("genes", model.explain(data, sample), as_json, out, **_describe_model(model))


def evaluate_model(
    source: ModelSource,
    matrix: MatrixPath,
    *,
    label: Label = "label",
    out: TableOut = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions,
    connection: ConnectionOptions,
) -> None:
    """Measure a model on an independent, labelled cohort."""
    with _open_inputs(source, matrix, out, "calls", read_options, connection) as (model, data):
        result = model.evaluate(data, label)
    if out or as_json:
        metrics = {name: value for name, value in vars(result).items() if name != "calls"}
        print_table("calls", result.calls, as_json, out, **_describe_model(model), **metrics)
    if not as_json:
        print(result)


def write_report(
    source: ModelSource,
    *,
    out: Annotated[Path, typer.Option(help=RESULTS_HELP)],
    formats: Annotated[OptionValues, OptionGroup(*FORMAT_OPTIONS)],
    connection: ConnectionOptions,
) -> None:
    """Write a model's file, tables and report, or add figures to them."""
    from phenosift.cli.results import ResultsWriter

    writer = ResultsWriter(out, **formats)
    with open_model(source, connection) as model:
        # Adding figures keeps the run's own report, which also has the reader's notes.
        print_stderr(writer.write(model, keep_existing=bool(writer.figures)))


@contextmanager
def _open_inputs(
    source: str,
    matrix: Path,
    out: Path | None,
    table_kind: str,
    read_options: OptionValues,
    connection: OptionValues,
) -> Iterator[tuple["phenosift.Model", "phenosift.Dataset"]]:
    from phenosift.cli.output_file import check_output_file

    check_output_file(out, table_kind)
    with phenosift.connect(**connection) as lab:
        model = find_model(lab, source, connection)
        data = phenosift.read(matrix, known_genes=model.gene_ids + model.reference_genes, **read_options)
        print_stderr(model, *data.notes)
        yield model, data


def _describe_model(model: "phenosift.Model") -> dict[str, Any]:
    return {
        "model": model.name,
        "model_hash": model.hash,
        "verdict": model.verdict,
        "direction": model.direction,
    }
