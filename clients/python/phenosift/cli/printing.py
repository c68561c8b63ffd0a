"""Output to the terminal: tables on standard output, and notes on standard error."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phenosift.core.errors import Conflict, PermissionDenied
from phenosift.core.escaping import escape_control_characters

if TYPE_CHECKING:
    from pandas import DataFrame

    from phenosift.client.model import Model

_MAX_SUMMARY_ROWS = 15
_MAX_SUMMARY_CELL_WIDTH = 48


def print_stderr(*lines: object) -> None:
    """Print `lines` to standard error, so that they stay out of pipes."""
    for line in lines:
        print(escape_control_characters(line) if isinstance(line, str) else line, file=sys.stderr)


def print_json(value: Any) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=2))


def print_table(
    name: str, table: "DataFrame", as_json: bool, out: Path | None = None, **context: Any
) -> None:
    """Print `table`: aligned in a terminal, and as TSV in a pipe.

    Args:
        name: The key of the rows in JSON output.
        table: The table to print.
        as_json: Print JSON instead.
        out: If set, write the table to this file, and print only JSON.
        **context: Additional keys of the JSON output.
    """
    from phenosift.client import export

    if out:
        print_stderr(f"Wrote {export.write_table(table, out)}")
    if as_json:
        print_json(context | {name: _to_json_rows(table)})
    elif not out and sys.stdout.isatty():
        print(_format_aligned(table))
    elif not out:
        print(export.format_delimited(export.flatten_index(table)), end="")


def print_model(model: "Model", as_json: bool, **context: object) -> None:
    """Print a model's verdicts and findings.

    Args:
        model: A signature or catalog, with or without its tables.
        as_json: Print JSON instead, with complete tables.
        **context: Additional keys of the JSON output.
    """
    try:
        _ = model.file
    except (PermissionDenied, Conflict) as error:  # a scoring token or replica gives only the summary
        if isinstance(error, Conflict) and error.reason != "WRONG_SERVICE":
            raise
    if as_json:
        tables = model.get_result_tables() if model.has_tables else {}
        rows = {name: _to_json_rows(table) for name, table in tables.items()}
        print_json(model.to_dict() | {"verdict": model.verdict} | rows | context)
        return
    print(model)
    if model.has_tables and len(table := model.summarize_findings()):
        print(f"\n{_format_aligned(table.head(_MAX_SUMMARY_ROWS), _MAX_SUMMARY_CELL_WIDTH)}")
        if len(table) > _MAX_SUMMARY_ROWS:
            print(f"and {len(table) - _MAX_SUMMARY_ROWS} more")


def _to_json_rows(table: "DataFrame") -> list[Any]:
    """Missing values become None, and times ISO 8601 text."""
    from phenosift.client.export import flatten_index

    table = flatten_index(table)
    cells = table.astype(object)
    for name in table.select_dtypes("datetimetz"):
        cells[name] = table[name].map(lambda time: time.isoformat())
    return cells.where(table.notna(), None).to_dict("records")


def _format_aligned(table: "DataFrame", max_width: int | None = None) -> str:
    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.6f}" if 0.01 <= abs(value) < 10 else f"{value:.6g}"
        if value is None:
            return ""
        text = escape_control_characters(", ".join(value) if isinstance(value, list) else str(value))
        return text if max_width is None or len(text) <= max_width else f"{text[: max_width - 1]}…"

    header = [*filter(None, [table.index.name]), *table.columns]
    lines = [list(map(format_cell, header))]
    lines += [list(map(format_cell, row.values())) for row in _to_json_rows(table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
