"""Options that several commands share, and those made from the declared parameters and settings."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from phenosift.core.parameters import Parameters
from phenosift.core.parameters.base import GeneIds
from phenosift.core.settings import Settings

OptionValues = dict[str, Any]
LOCATION_OPTIONS = ("workspace", "server", "selection", "patterns")


class OptionGroup:
    """An annotation that gives a command several options, whose values it receives as one dict.

    Args:
        *options: From `make_option`.
        postprocess: Converts the parsed values to those that the command receives.
    """

    def __init__(
        self, *options: inspect.Parameter, postprocess: Callable[[OptionValues], OptionValues] = dict
    ) -> None:
        self.options, self._postprocess = options, postprocess

    def pop_values(self, values: OptionValues) -> OptionValues:
        """Remove this group's entries from `values`, and return them postprocessed."""
        return self._postprocess({option.name: values.pop(option.name) for option in self.options})


def make_option(
    name: str, value_type: Any, help: str, default: Any = None, *flags: str, **settings: Any
) -> inspect.Parameter:
    """Declare a command-line option.

    Args:
        name: Its keyword.
        value_type: The type of its value.
        help: Its help text.
        default: Its value when omitted.
        *flags: Its spellings, if not derived from `name`.
        **settings: Further arguments of `typer.Option`.

    Returns:
        A keyword-only parameter for a command's signature.
    """
    info = typer.Option(*flags, help=help, show_default=default not in (None, ""), **settings)
    annotation: Any = Annotated[value_type | None if default is None else value_type, info]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def make_parameter_options(*groups: type[Parameters]) -> OptionGroup:
    """Return an option for each parameter of `groups`. An omitted one is None, so that the preset applies."""
    options, list_names = [], []
    for group in groups:
        for field, declaration in group.get_declarations():
            help = f"{declaration.help} {group.describe_defaults(field.name)}."
            help += f" One of {', '.join(declaration.choices)}." if declaration.choices else ""
            if field.type == GeneIds:
                list_names.append(field.name)
                options.append(make_option(field.name, list[str], f"{help} Separate the ids by commas."))
            else:
                options.append(make_option(field.name, field.type, help))

    def split_lists(values: OptionValues) -> OptionValues:
        return values | {name: ",".join(values[name]).split(",") for name in list_names if values[name]}

    return OptionGroup(*options, postprocess=split_lists)


def create_app(help: str) -> typer.Typer:
    """Return an empty command group with the description `help` and plain-text output."""
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def add_commands(app: typer.Typer, **commands: Callable[..., None]) -> None:
    """Register each of `commands` in `app`, under its keyword."""
    for name, command in commands.items():
        app.command(name)(_expand_option_groups(command))


def _expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` in a function that has a parameter for each option of its groups."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        metadata = getattr(parameter.annotation, "__metadata__", [None])[-1]
        if isinstance(metadata, OptionGroup):
            groups[name] = metadata
        else:
            parameters.append(parameter)
    parameters += [option for group in groups.values() for option in group.options]

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        # A shell does not expand --out=~/x, and the checks before a write must see the path that is written.
        for name, value in values.items():
            if isinstance(value, Path):
                values[name] = Path(os.path.expanduser(value))  # noqa: PTH111 - Path's fails on Excel's "~$" files
        group_values = {name: group.pop_values(values) for name, group in groups.items()}
        command(**values, **group_values)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _make_environment_option(name: str, value_type: Any, help: str, default: Any = None) -> inspect.Parameter:
    return make_option(name, value_type, help, default, envvar=f"PHENOSIFT_{name.upper()}")


def _resolve_location(values: OptionValues) -> OptionValues:
    """A location on the command line overrides all four environment variables, not only its own."""
    if any(values[name] for name in LOCATION_OPTIONS):
        return values
    return values | {name: os.environ.get(f"PHENOSIFT_{name.upper()}") or None for name in LOCATION_OPTIONS}


# The keywords of `connect`. The token comes only from PHENOSIFT_TOKEN, since others can see a command line.
ConnectionOptions = Annotated[
    OptionValues,
    OptionGroup(
        make_option("workspace", Path, "Keep runs and models in this directory."),
        make_option("server", str, "Address of a server that runs both services, or of a scorer."),
        make_option("selection", str, "Address of the selection service."),
        make_option("patterns", str, "Address of the patterns service."),
        _make_environment_option("tls_ca", Path, "The CA that signed the server's certificate."),
        _make_environment_option("tls_certificate", Path, "A client certificate, for mutual TLS."),
        _make_environment_option("tls_key", Path, "Its private key."),
        _make_environment_option("threads", int, "Cores to use when no server is named; 0 is all.", 0),
        postprocess=_resolve_location,
    ),
]
# The keywords of `read`.
READ_OPTIONS = (
    make_option("samples", Path, "A sample sheet, CLS file or clinical file."),
    make_option("sheet", str, "The worksheet that holds the matrix."),
    make_option("layer", str, "The h5ad layer to use instead of X, or raw.X."),
    make_option("orientation", str, "genes-in-rows or samples-in-rows, if the ids do not determine it."),
    make_option("samples_sheet", str, "The worksheet that holds the sample sheet."),
    make_option("id_column", str, "The sample sheet's column of ids, if several could be it."),
    make_option("decimal", str, "The decimal mark, if the values do not show it."),
    make_option("encoding", str, "The encoding of text files without a byte-order mark.", "utf-8"),
)
ReadOptions = Annotated[OptionValues, OptionGroup(*READ_OPTIONS)]
# With `out`, the fields of `ResultsWriter`.
FORMAT_OPTIONS = (
    make_option("format", str, "Format of the tables: tsv, parquet or xlsx.", "tsv"),
    make_option("figures", str, "Also write each plot as png, pdf or svg."),
)
RESULTS_HELP = "Directory for model.phenosift, the tables and report.html."
_SETTING_OPTIONS = [
    _make_environment_option(field.name, field.type, field.metadata["help"], field.default)
    for field in dataclasses.fields(Settings)
]
ServerOptions = Annotated[OptionValues, OptionGroup(*_SETTING_OPTIONS)]
MatrixPath = Annotated[
    Path, typer.Argument(metavar="MATRIX", help="An expression matrix, in any supported format.")
]
ModelSource = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A model file, a results directory, or a stored model's name or alias."
    ),
]
Label = Annotated[str, typer.Option(help="The column that holds each sample's class.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TableOut = Annotated[
    Path | None, typer.Option(help="Write the table to a .tsv, .csv, .parquet or .xlsx file.")
]
