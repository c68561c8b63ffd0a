"""Write parameters.proto and the reference pages from their declarations, then the Python stubs."""

import dataclasses
import os
import sys
import textwrap
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

from phenosift.core import parameters
from phenosift.core.parameters import Parameters
from phenosift.core.parameters.base import GeneIds
from phenosift.core.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
PROTO_TYPES = {
    bool: "optional bool",
    int: "optional int64",
    float: "optional double",
    str: "optional string",
    GeneIds: "repeated string",
}
GROUPS = (
    parameters.PreprocessingParameters,
    parameters.ValidationParameters,
    parameters.SelectionParameters,
    parameters.PatternParameters,
    parameters.EnumerationParameters,
)
DOCS_HEADER = """\
# Parameters

Each parameter is a keyword in the SDK (`max_genes=20`), a flag in the CLI (`--max-genes 20`, `--no-validate`) and a
field in gRPC. One that is left out takes its preset's value; a blank under `paper` means the default.
`select` takes the first three groups, and `discover` takes Pattern in place of Selection.

<!-- Generated from clients/python/phenosift/core/parameters by `make proto`. -->
"""
SETTINGS_HEADER = """\
# Server settings

Each setting of `phenosift serve` is a flag, or a variable such as `PHENOSIFT_MAX_QUEUED`. The flag wins.
[Operations](operations.md) explains them.

<!-- Generated from clients/python/phenosift/core/settings.py by `make proto`. -->

| Flag | Default | Meaning |
|---|---|---|
"""
PROTO_HEADER = """\
// The methods' parameters. A field left unset takes its preset's value.
// Generated from clients/python/phenosift/core/parameters by `make proto`.
syntax = "proto3";

package phenosift.v1;
"""


def format_message(group: type[Parameters]) -> Iterator[str]:
    yield f"\n// {get_summary(group)}\nmessage {group.__name__} {{"
    for field, declaration in group.get_declarations():
        facts = "; ".join(filter(None, [group.describe_defaults(field.name), declaration.valid_values]))
        comment = f"{declaration.help} {facts}."
        yield from textwrap.wrap(comment, 110, initial_indent="  // ", subsequent_indent="  // ")
        yield f"  {PROTO_TYPES[field.type]} {field.name} = {declaration.number};"
    yield "}"


def format_table(group: type[Parameters]) -> Iterator[str]:
    yield f"\n## {group.__name__.removesuffix('Parameters')}\n\n{get_summary(group)}\n"
    yield "| Name | Default | `paper` | Valid | Meaning |\n|---|---|---|---|---|"
    for field, declaration in group.get_declarations():
        cells = (
            f"`{field.name}`",
            "" if field.default == () else field.default,
            group.PAPER.get(field.name, ""),
            declaration.valid_values,
            declaration.help,
        )
        yield f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in cells)} |"


def format_settings_page() -> str:
    page = SETTINGS_HEADER
    for field in dataclasses.fields(Settings):
        default = "" if field.default is None else field.default
        page += f"| `--{field.name.replace('_', '-')}` | {default} | {field.metadata['help']} |\n"
    return page


def get_summary(group: type[Parameters]) -> str:
    return (group.__doc__ or "").splitlines()[0]


def main() -> int:
    os.chdir(ROOT)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for path, header, format_group in (
        ("proto/phenosift/v1/parameters.proto", PROTO_HEADER, format_message),
        ("docs/parameters.md", DOCS_HEADER, format_table),
    ):
        lines = [line for group in GROUPS for line in format_group(group)]
        Path(path).write_text(header + "\n".join(lines) + "\n", "utf-8")
    Path("docs/settings.md").write_text(format_settings_page(), "utf-8")
    outputs = [f"--{kind}_out=clients/python" for kind in ("python", "mypy", "grpc_python", "mypy_grpc")]
    sources = sorted(str(path) for path in Path("proto").rglob("*.proto"))
    include_directory = resources.files("grpc_tools") / "_proto"
    return protoc.main(["protoc", "-Iproto", f"-I{include_directory}", *outputs, *sources])


if __name__ == "__main__":
    sys.exit(main())
