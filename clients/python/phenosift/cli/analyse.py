"""Commands whose input is a matrix."""

import dataclasses
import importlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

import phenosift
from phenosift.cli.options import (
    FORMAT_OPTIONS,
    READ_OPTIONS,
    RESULTS_HELP,
    ConnectionOptions,
    JsonFlag,
    Label,
    MatrixPath,
    OptionGroup,
    OptionValues,
    ReadOptions,
    make_option,
    make_parameter_options,
)
from phenosift.cli.printing import print_json, print_model, print_stderr
from phenosift.cli.session import find_model, is_persistent
from phenosift.core.parameters import (
    EnumerationParameters,
    Parameters,
    PatternParameters,
    PreprocessingParameters,
    SelectionParameters,
    ValidationParameters,
)


def _resolve_disabled_annotations(options: OptionValues) -> OptionValues:
    for name in ("groups", "batch"):
        if options.pop(f"no_{name}"):
            if options[name] is not None:
                raise phenosift.InvalidInput(f"Give --{name} or --no-{name}, not both.", "BAD_OPTION")
            options[name] = False
    return options


def _make_overrides(method: type[Parameters]) -> OptionGroup:
    return make_parameter_options(ValidationParameters, method, PreprocessingParameters)


# Only these commands show gene annotations.
ReadOptionsWithGenes = Annotated[
    OptionValues,
    OptionGroup(*READ_OPTIONS, make_option("genes", Path, "A table of gene symbols and descriptions.")),
]
DesignOptions = Annotated[
    OptionValues,
    OptionGroup(
        make_option(
            "case",
            list[str],
            "The class to detect. Repeat it for several; leave it out for all of three or more.",
            metavar="<str>",
        ),
        make_option(
            "control",
            list[str],
            "The class to compare with. Repeat it to pool several; leave it out for every other labelled sample.",
            metavar="<str>",
        ),
        make_option(
            "groups",
            str,
            "The column of subjects, whose samples are held out together. By default, columns with names such "
            "as subject or patient_id.",
        ),
        make_option("no_groups", bool, "Do not use a subject column by default.", False, "--no-groups"),
        make_option(
            "batch", str, "The column of technical batches. By default, columns such as batch or plate."
        ),
        make_option("no_batch", bool, "Do not use a batch column by default.", False, "--no-batch"),
        make_option("preset", str, "default, or paper for the method as published."),
        postprocess=_resolve_disabled_annotations,
    ),
]
OutputOptions = Annotated[
    OptionValues,
    OptionGroup(make_option("out", Path, RESULTS_HELP, Path("phenosift-results")), *FORMAT_OPTIONS),
]


def inspect_matrix(
    matrix: MatrixPath, *, as_json: JsonFlag = False, read_options: ReadOptionsWithGenes
) -> None:
    """Summarize a matrix and its candidate labels."""
    inspection = phenosift.inspect(phenosift.read(matrix, **read_options))
    print(json.dumps(dataclasses.asdict(inspection), indent=2) if as_json else inspection)


def select_signature(
    matrix: MatrixPath,
    *,
    label: Label = "label",
    as_json: JsonFlag = False,
    design: DesignOptions,
    read_options: ReadOptionsWithGenes,
    output: OutputOptions,
    overrides: Annotated[OptionValues, _make_overrides(SelectionParameters)],
    connection: ConnectionOptions,
) -> None:
    """Find a short, stable gene signature, and validate it."""
    data = phenosift.read(matrix, **read_options)
    _run_training(
        lambda lab: lab.submit_select(data, label, **design, **overrides), data, output, as_json, connection
    )


def discover_catalog(
    matrix: MatrixPath,
    *,
    label: Label = "label",
    signature: Annotated[
        str | None, typer.Option(help="Search only this signature's genes: file or name.")
    ] = None,
    as_json: JsonFlag = False,
    design: DesignOptions,
    read_options: ReadOptionsWithGenes,
    output: OutputOptions,
    overrides: Annotated[OptionValues, _make_overrides(PatternParameters)],
    connection: ConnectionOptions,
) -> None:
    """Find patterns that describe subgroups of the cases, and validate them."""
    data = phenosift.read(matrix, **read_options)

    def submit_run(lab: "phenosift.Lab") -> "phenosift.Run[phenosift.Model]":
        name = find_model(lab, signature, connection).name if signature else None
        return lab.submit_discover(data, label, signature=name, **design, **overrides)

    _run_training(submit_run, data, output, as_json, connection)


def enumerate_patterns(
    matrix: MatrixPath,
    *,
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    as_json: JsonFlag = False,
    read_options: ReadOptions,
    overrides: Annotated[OptionValues, make_parameter_options(EnumerationParameters)],
    connection: ConnectionOptions,
) -> None:
    """List every maximal pattern of the values as given."""
    from phenosift.cli.output_file import check_output_file

    if out.suffix.lower() != ".parquet":
        raise phenosift.InvalidInput("--out must end in .parquet.", "UNKNOWN_FORMAT")
    check_output_file(out, "patterns")
    data = phenosift.read(matrix, **read_options)
    print_stderr(*data.notes)
    with phenosift.connect(**connection) as lab, lab.stream_patterns(data, **overrides) as stream:
        pattern_count = stream.to_parquet(out)
    if as_json:
        print_json({"patterns": pattern_count, "truncated": stream.truncated, "out": str(out)})
    else:
        print(f"Wrote {pattern_count:,} patterns to {out}")


def _run_training(
    submit_run: Callable[["phenosift.Lab"], "phenosift.Run[phenosift.Model]"],
    data: "phenosift.Dataset",
    output: OptionValues,
    as_json: bool,
    connection: OptionValues,
) -> None:
    from phenosift.cli.results import ResultsWriter

    writer = ResultsWriter(**output)
    print_stderr("Read {:,} samples × {:,} genes.".format(*data.expression.shape), *data.notes)
    with phenosift.connect(**connection) as lab, ThreadPoolExecutor(1) as pool:
        run = submit_run(lab)
        if is_persistent(connection):
            print_stderr(f"Started {run.name}")
            # The report needs SciPy, which is slow to import. Services in this process import it themselves.
            if not connection["workspace"]:
                pool.submit(importlib.import_module, "phenosift.report")
        model = run.result()
        pool.shutdown()
        written_message = writer.write(model, data.notes)
        print_stderr(*model.notes)
        print_model(model, as_json, run=run.name, out=str(writer.out))
    print_stderr(written_message)
