"""Excel workbooks: xlsx and xls."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from phenosift.core.errors import Error, InvalidInput, format_list
from phenosift.core.text_normalization import format_cell
from phenosift.readers import limits
from phenosift.readers.cells import Block, Cell, Columns, Row, parse_rows
from phenosift.readers.file_format import FileFormat
from phenosift.readers.header import find_header
from phenosift.readers.sheets import Sheet, parse_sheet
from phenosift.readers.source import Source, make_corruption_error
from phenosift.readers.table import Table, classify_columns

_CELL_TYPES = {str, float}
_COLUMN_BEYOND_Z = re.compile(rb'<c r="([A-Z]{2,})\d+"[^>/]*>')
_CELL_ROW = re.compile(rb'<c r="[A-Z]+(\d{1,18})"')


def matches(source: Source) -> bool:
    """Return whether the file is a zip archive (xlsx) or a compound file (xls)."""
    return source.has_signature(b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_matrix(source: Source) -> Table:
    """Read the worksheet `source.sheet`, or else the only one with a large table of numbers."""
    candidates = worksheets(source.path, source.sheet)
    if len(candidates) > 1:
        sizes = list(map(_count_values, candidates))
        candidates = [sheet for sheet, size in zip(candidates, sizes, strict=True) if 5 * size >= max(sizes)]
    if len(candidates) > 1:
        raise InvalidInput(
            f"any of the worksheets {format_list(sheet.name for sheet in candidates)} may be the matrix. "
            "Name it with the sheet option.",
            "AMBIGUOUS_WORKSHEET",
        )
    return _build_table(candidates[0])


def read_sheets(source: Source) -> list[Sheet]:
    """Read each worksheet that could be the sample sheet or gene table."""
    candidates = worksheets(source.path, source.sheet, source.matrix_worksheet, merged_cells=True)
    return [parse_sheet(_read_unmerged_rows(sheet), sheet.name) for sheet in candidates]


def worksheets(
    path: Path, name: str | None, excluded: str | None = None, *, merged_cells: bool = False
) -> list[CalamineSheet]:
    """Load the non-empty worksheets of a workbook.

    Args:
        path: The workbook.
        name: The worksheet to load, or None for all visible ones.
        excluded: A worksheet to skip, unless it is the only visible one.
        merged_cells: Whether to load the merged ranges too.

    Returns:
        At least one worksheet.

    Raises:
        InvalidInput: The workbook is corrupt or empty, or has no worksheet `name`.
        LimitExceeded: The workbook is too large.
    """
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        # Given a stream, calamine detects the format by content; given a path, by extension.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            if name is not None and name not in workbook.sheet_names:
                message = (
                    f"it has no worksheet {format_list([name])}. It has {format_list(workbook.sheet_names)}."
                )
                raise InvalidInput(message, "UNKNOWN_WORKSHEET")
            visible = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            ]
            names = [other for other in visible if other != excluded] or visible
            names = names if name is None else [name]
            sheets = list(map(partial(workbook.get_sheet_by_name, load_merged_cells=merged_cells), names))
    except (Error, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is a BaseException whose class cannot be imported
        raise make_corruption_error(error) from error
    if non_empty_sheets := [sheet for sheet in sheets if sheet.height]:
        return non_empty_sheets
    raise InvalidInput(f"there are no cells in {format_list(names)}. Check that it was saved.", "EMPTY_TABLE")


def _read_rows(sheet: CalamineSheet) -> Iterator[Row]:
    """Dates and booleans become text, so that they are not read as numbers."""
    # calamine starts at the worksheet's first row, but at its first used column.
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if not _CELL_TYPES.issuperset(map(type, cells)):
            cells = [float(cell) if type(cell) in (int, float) else format_cell(cell) for cell in cells]  # type: ignore[arg-type]
        yield Row(line, cells)  # type: ignore[arg-type]


def _read_unmerged_rows(sheet: CalamineSheet) -> Iterator[Row]:
    """Copy each vertically merged cell, which is stored in its top row only, to all its rows."""
    first_column = sheet.start[1] if sheet.start else 0
    ranges_by_first_line: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        if 0 <= column - first_column < sheet.width:
            ranges_by_first_line[top + 1].append((column - first_column, bottom + 1))
    merged_cells: dict[int, tuple[int, Cell]] = {}
    for line, stored_cells in _read_rows(sheet):
        for column, last_line in ranges_by_first_line.get(line, ()):
            merged_cells[column] = last_line, stored_cells[column]
        cells = list(stored_cells)
        for column, (last_line, cell) in merged_cells.items():
            if line <= last_line:
                cells[column] = cell
        yield Row(line, cells)


def _build_table(sheet: CalamineSheet) -> Table:
    def read_blocks(first_line: int, columns: Columns) -> Iterator[Block]:
        rows = islice(_read_rows(sheet), first_line - 1, None)
        while batch := list(islice(rows, 1000)):
            yield parse_rows(batch, columns)

    head = list(islice((row for row in _read_rows(sheet) if not row.is_blank()), 100))
    header = find_header(head, is_matrix=True)
    return Table(f"Excel, worksheet {format_list([sheet.name])}", header, read_blocks, worksheet=sheet.name)


def _count_values(sheet: CalamineSheet) -> int:
    with suppress(InvalidInput):
        header = _build_table(sheet).header
        return sheet.height * len(classify_columns(header.names, header.body).value_indices)
    return 0


def _check_archive(path: Path) -> None:
    """calamine allocates the whole rectangle up to the last cell, and aborts the process if that fails."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if not any(member.filename.lower().startswith("xl/") for member in members):
            message = "it is a zip archive, but not an Excel workbook. Extract it, or save it as xlsx."
            raise InvalidInput(message, "UNKNOWN_FORMAT")
        size = sum(member.file_size for member in members)
        limits.check_size(size, limits.MAX_WORKBOOK_BYTES, "uncompressed bytes")
        for member in members:
            if "worksheets/" in member.filename and member.filename.endswith(".xml"):
                with archive.open(member) as xml:
                    _check_extent(xml)


def _check_extent(xml: IO[bytes]) -> None:
    row_count, column_count, overlap = 0, 26, b""
    for data in iter(partial(xml.read, 1 << 20), b""):
        chunk = overlap + data
        overlap = chunk[-1000:]
        # Cells are in row order, and one without a value has no closing tag.
        last_cell_offset = chunk.rfind(b'<c r="', 0, chunk.rfind(b"</c>") + 1)
        if last_cell := _CELL_ROW.match(chunk, max(last_cell_offset, 0)):
            row_count = max(row_count, int(last_cell[1]))
        for letters in set(_COLUMN_BEYOND_Z.findall(chunk)):
            column = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters[:8])))
            column_count = max(column_count, column)
        limits.check_size(row_count * column_count, limits.MAX_WORKSHEET_CELLS, "cells in its used range")


FORMAT = FileFormat("Excel", matches, read_matrix, read_sheets, options=("sheet", "samples_sheet"))
