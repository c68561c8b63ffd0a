"""Write tables as TSV, CSV, Parquet and xlsx, and gene sets as GMT."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.escaping import escape_control_characters, escape_formula
from phenosift.core.files import PathLike, write_atomically

FORMATS = ("tsv", "parquet", "xlsx")
SEPARATORS = {"tsv": "\t", "csv": ","}
_XLSX_CELL_CHARACTERS = 32_767
_TRUNCATION_MARK = "… (too long for a cell; export as TSV or Parquet)"


def write_tables(tables: Mapping[str, pd.DataFrame], output_directory: PathLike, format: str) -> list[Path]:
    """Write a file for each table, or one workbook with a worksheet for each.

    Args:
        tables: The tables by name.
        output_directory: Created if it does not exist.
        format: One of `FORMATS`.

    Returns:
        The paths written.

    Raises:
        InvalidInput: UNKNOWN_FORMAT or UNWRITABLE_FILE.
    """
    require_format(format, FORMATS)
    if format == "xlsx":
        return [_write_workbook(tables, Path(output_directory, "tables.xlsx"))]
    return [write_table(table, Path(output_directory, f"{name}.{format}")) for name, table in tables.items()]


def write_table(table: pd.DataFrame, path: Path) -> Path:
    """Write `table` in the format of the extension of `path`, and return `path`. A named index becomes a column.

    Raises:
        InvalidInput: UNKNOWN_FORMAT or UNWRITABLE_FILE.
    """
    format = get_table_format(path)
    table = flatten_index(table)
    if format == "xlsx":
        return _write_workbook({"table": table}, path)
    with write_atomically(path) as draft_path:
        if format == "parquet":
            table.to_parquet(draft_path, index=False)
        else:
            draft_path.write_text(format_delimited(table, SEPARATORS[format]), "utf-8")
    return path


def write_gmt(rows: Iterable[Sequence[str]], path: PathLike) -> None:
    """Write `rows`, each a gene set's name, description and genes, to `path`."""
    lines = ["\t".join(map(_escape_cell, row)) + "\n" for row in rows]
    with write_atomically(path) as draft_path:
        draft_path.write_text("".join(lines), "utf-8")


def get_table_format(path: Path) -> str:
    """Return the format that the extension of `path` names, or raise InvalidInput."""
    format = path.suffix.lower().removeprefix(".")
    require_format(format, [*FORMATS, "csv"])
    return format


def require_format(format: str, choices: Sequence[str]) -> None:
    """Raise InvalidInput (UNKNOWN_FORMAT) unless `format` is one of `choices`."""
    if format not in choices:
        raise InvalidInput(
            f"Cannot write the format {format!r}; choose {format_list(choices)}.", "UNKNOWN_FORMAT"
        )


def flatten_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its index as the first column, if the index has a name."""
    return table.reset_index() if table.index.name else table


def format_delimited(table: pd.DataFrame, separator: str = "\t") -> str:
    """Return the columns of `table` as delimited text, with formulas and control characters escaped."""
    return _format_cells(table, _escape_cell).to_csv(sep=separator, index=False, lineterminator="\n")


def _escape_cell(text: str) -> str:
    return escape_formula(escape_control_characters(text))


def _truncate_cell(text: str) -> str:
    if len(text) <= _XLSX_CELL_CHARACTERS:
        return text
    return text[: _XLSX_CELL_CHARACTERS - len(_TRUNCATION_MARK)] + _TRUNCATION_MARK


def _write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> Path:
    with write_atomically(path) as draft_path, pd.ExcelWriter(draft_path, engine="xlsxwriter") as workbook:
        for name, table in tables.items():
            sheet = workbook.book.add_worksheet(name)
            # xlsxwriter would otherwise write some strings as formulas or links.
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else None)
            cells = _format_cells(table, _truncate_cell)
            cells.to_excel(workbook, sheet_name=name, index=False, freeze_panes=(1, 0))
    return path


def _format_cells(table: pd.DataFrame, convert_text: Callable[[str], str]) -> pd.DataFrame:
    """Format lists and timestamps as text, and apply `convert_text` to all strings, including the header."""

    def format_value(value: Any) -> Any:
        if isinstance(value, pd.Timestamp):  # a workbook's own dates have no time zone
            return value.isoformat()
        if isinstance(value, list | np.ndarray):
            value = "; ".join(map(_format_list_item, value))
        return convert_text(value) if isinstance(value, str) else value

    columns = {}
    for name, column in table.items():
        columns[convert_text(str(name))] = column.map(format_value) if column.dtype.kind in "OM" else column
    return pd.DataFrame(columns)


def _format_list_item(item: Any) -> str:
    return f"{item['gene']} [{item['low']:.6g}, {item['high']:.6g}]" if isinstance(item, dict) else str(item)
