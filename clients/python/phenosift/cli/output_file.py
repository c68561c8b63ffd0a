"""`--out FILE` may replace only an earlier table of the same kind, which is recognized by its columns."""

import csv
import re
from pathlib import Path

from phenosift.client import export
from phenosift.core.errors import Conflict, Error
from phenosift.core.schemas import CALLS, EXPLANATION

# The required columns of each kind of table, and patterns that match all of its allowed columns.
_COLUMNS_BY_KIND = {
    "calls": ({"sample", "call", "reason", "verdict"}, [*CALLS.names, "verdict", "(score|probability)_.+"]),
    "genes": ({"gene", "value", "contribution"}, EXPLANATION.names),
    "patterns": ({"samples", "genes"}, ["samples", "genes"]),
    "scorings": ({"sample", "caller", "request_id"}, [*CALLS.names, "model", "caller", "request_id", "time"]),
}


def check_output_file(out: Path | None, kind: str) -> None:
    """Check that a command may write its table.

    Args:
        out: The output file, if any. An empty file, such as mktemp creates, may be replaced.
        kind: "calls", "genes", "patterns" or "scorings".

    Raises:
        Conflict: FILE_EXISTS.
        InvalidInput: UNKNOWN_FORMAT.
    """
    if out is None:
        return
    format = export.get_table_format(out)
    if not out.exists() or (out.is_file() and not out.stat().st_size):
        return
    required_columns, allowed_patterns = _COLUMNS_BY_KIND[kind]
    columns = _read_header(out, format) if out.is_file() else []
    is_allowed = re.compile("|".join(allowed_patterns)).fullmatch
    if not (required_columns <= set(columns) and all(map(is_allowed, columns))):
        raise Conflict(
            f"--out would overwrite {out}, which is not an earlier table of this command, or has been extended. "
            "Choose another name, or delete it first.",
            "FILE_EXISTS",
        )


def _read_header(path: Path, format: str) -> list[str]:
    """Return the column names, or none if the file is not a single table in `format`."""
    try:
        if format == "parquet":
            import pyarrow.parquet

            return list(pyarrow.parquet.read_schema(path).names)
        if format == "xlsx":
            from phenosift.readers.excel import worksheets

            sheet, *other_sheets = worksheets(path, None)
            return [] if other_sheets else [str(cell) for cell in next(sheet.iter_rows())]
        with path.open(encoding="utf-8") as file:
            return next(csv.reader([file.readline(1 << 16)], delimiter=export.SEPARATORS[format]))
    except (Error, OSError, ValueError, csv.Error):
        return []
