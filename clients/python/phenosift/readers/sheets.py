"""Sample sheets and gene tables: columns of text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from phenosift.core.errors import format_list
from phenosift.readers import limits
from phenosift.readers.cells import Row, make_row_width_error
from phenosift.readers.header import find_header
from phenosift.readers.layout import Annotations, build_annotations


@dataclass(frozen=True)
class Sheet:
    """A table of text, whose id column is determined when it is joined to a matrix.

    Attributes:
        columns: The cells by column name.
        notes: What was assumed or skipped.
        worksheet: Its name in a workbook.
        is_positional: Whether it has no ids, and its rows are in the order of the matrix's samples.
    """

    columns: Annotations
    notes: tuple[str, ...] = ()
    worksheet: str = ""
    is_positional: bool = False


def parse_sheet(rows: Iterable[Row], worksheet: str = "") -> Sheet:
    """Find the header among `rows`, and read the columns below it.

    Raises:
        InvalidInput: There is no table, or a row is wider than the header.
    """
    rows = _limit_cells(row for row in rows if not row.is_blank())
    header = find_header(list(islice(rows, 200)), is_matrix=False)
    names, width = header.names, len(header.names)
    named_width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    body, short_lines = [], []
    for row in chain(header.body, rows):
        if row.is_comment(named_width):
            continue
        cells = row.get_texts()
        if any(cells[width:]):
            raise make_row_width_error(row, width)
        if len(cells) < named_width:
            short_lines.append(row.line)
        body.append(cells[:width] + [""] * (width - len(cells)))
        limits.check_size(len(body) * width, limits.MAX_SHEET_CELLS, "cells")
    columns = [[cells[index] for cells in body] for index in range(width)]
    kept = [index for index in range(width) if names[index] or any(columns[index])]
    kept_names = [names[index] or ("" if index == kept[0] else f"column {index + 1}") for index in kept]
    notes = [f"In the sheet: {note}" for note in header.notes]
    if short_lines:
        notes.append(f"Lines of the sheet whose last cells are missing: {format_list(short_lines)}.")
    return Sheet(build_annotations(kept_names, (columns[index] for index in kept)), tuple(notes), worksheet)


def _limit_cells(rows: Iterable[Row]) -> Iterator[Row]:
    cell_count = 0
    for row in rows:
        cell_count += len(row.cells)
        limits.check_size(cell_count, limits.MAX_SHEET_CELLS, "cells")
        yield row
