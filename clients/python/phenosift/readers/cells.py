"""Parse table cells into text and numbers, and locate any cell that is invalid."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.text_normalization import (
    MISSING_VALUES,
    format_cell,
    format_cells,
    is_missing_measurement,
    is_non_detection,
)

Floats = NDArray[np.float64]
Cell = str | float
DecimalMark = Literal[".", ","]

# Permissive, so that a column of malformed numbers is an error and not an annotation.
_NUMBER_LIKE = re.compile(r"[-+−(<>]?\s*[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[-)%]?|[-+]?inf(?:inity)?", re.I)
_DECIMAL_ADVICE = "name the decimal mark with decimal='.' or decimal=','."


class Row(NamedTuple):
    """The cells of one row, and its 1-based line number."""

    line: int
    cells: Sequence[Cell]

    def get_text(self, column: int) -> str:
        """Return the cell in `column` as text, or "" if the row is shorter."""
        return format_cell(self.cells[column]) if column < len(self.cells) else ""

    def get_texts(self) -> list[str]:
        """Return all cells as text."""
        return format_cells(self.cells)

    def is_blank(self) -> bool:
        """Return whether all cells are empty."""
        return not any(map(format_cell, self.cells))

    def has_comment_prefix(self) -> bool:
        """Return whether the row starts with "#", other than in an Excel error such as "#N/A"."""
        return self.get_text(0).startswith("#") and self.get_text(0) not in MISSING_VALUES

    def is_comment(self, width: int) -> bool:
        """Return whether the row is a comment, and not a data row of `width` cells whose id starts with "#"."""
        return self.has_comment_prefix() and (len(self.cells) < width or not any(self.get_texts()[1:]))


@dataclass(frozen=True)
class Notation:
    """How numbers are written. Thousands separators are accepted only if the user names the decimal mark."""

    decimal: DecimalMark = "."
    allows_grouping: bool = False

    def parse_number(self, cell: str) -> float:
        """Return the value of `cell`, NaN if it is missing, or raise ValueError."""
        text = cell.strip().replace("−", "-")
        if text in MISSING_VALUES:
            return math.nan
        other_mark = "," if self.decimal == "." else "."
        if self.allows_grouping:
            separator = rf"[{other_mark}'\s]"
            if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{self.decimal}]\d*)?", text):
                text = re.sub(separator, "", text)
        if other_mark in text or "_" in text:
            raise ValueError(text)
        return float(text.replace(",", "."))


@dataclass(frozen=True)
class Columns:
    """Which columns to read from each row.

    Attributes:
        names: The name of every column. Cells beyond the last must be empty.
        text_indices: The columns to read as text, the id column first.
        value_indices: The columns to read as numbers, in ascending order.
        notation: How the numbers are written.
        empty_indices: The columns that must be empty.
    """

    names: Sequence[str]
    text_indices: Sequence[int]
    value_indices: Sequence[int]
    notation: Notation
    empty_indices: Sequence[int] = ()


@dataclass(frozen=True)
class Block:
    """Consecutive parsed rows.

    Attributes:
        values: Rows × `Columns.value_indices`.
        lines: Each row's line number.
        text_columns: The cells of each of `Columns.text_indices`.
        non_detection_count: How many of the NaN values were qPCR non-detections.
    """

    values: Floats
    lines: Sequence[int] = ()
    text_columns: Sequence[list[str]] = ()
    non_detection_count: int = 0


def concatenate_text(blocks: Sequence[Block], columns: Columns) -> list[list[str]]:
    """Return each of the text columns over all `blocks`."""
    indices = range(len(columns.text_indices))
    return [list(chain.from_iterable(block.text_columns[index] for block in blocks)) for index in indices]


def is_number(cell: Cell) -> bool:
    """Return whether `cell` looks like a number in any notation."""
    return not isinstance(cell, str) or _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def is_text_column(rows: Iterable[Row], column: int) -> bool:
    """Return whether words outnumber numbers in `column`. Stops once the numbers lead by three."""
    word_excess = 0
    for _, cells in rows:
        cell = cells[column] if column < len(cells) else ""
        word_excess += -1 if is_number(cell) else not is_missing_measurement(format_cell(cell))
        if word_excess == -3:
            break
    return word_excess > 0


def infer_notation(
    rows: Sequence[Row], value_indices: Sequence[int], decimal: DecimalMark | None, delimiter: str = ""
) -> Notation:
    """Infer the decimal mark.

    Args:
        rows: The first rows of the body.
        value_indices: The numeric columns.
        decimal: The mark that the user named, if any.
        delimiter: The cell delimiter of a text file.

    Returns:
        The notation of the whole table.

    Raises:
        InvalidInput: The only evidence is ambiguous, as "1,234" is.
    """
    if decimal:
        return Notation(decimal, allows_grouping=True)
    sampled_indices = set(value_indices[:200])
    mask = [column in sampled_indices for column in range(max(sampled_indices) + 1)]
    cells = list(chain.from_iterable(compress(row.cells, mask) for row in rows))
    text = "\n".join(["", *[cell for cell in cells if type(cell) is str], ""]).replace(" ", "")
    marks: list[DecimalMark] = [mark for mark in (".", ",") if mark in text]
    for mark in marks:
        grouped_integer = rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+\n"
        if re.search(rf"\n(?!{grouped_integer})[^\n]*[{mark}]\d+(?:[eE][-+]?\d+)?\n", text):
            return Notation(mark)
    ambiguous = re.search(r"(?<=\n)[-+]?\d+[.,]\d{3}(?=\n)", text) if marks else None
    if not ambiguous:
        return Notation("," if delimiter == ";" else ".")
    integer_lengths = [len(cell) for cell in format_cells(cells) if cell.isdigit() and cell != "0"]
    if "," in ambiguous[0] and delimiter == ";" and not integer_lengths:
        return Notation(",")
    if "," in ambiguous[0] or 0 < max(integer_lengths, default=0) <= 3:
        raise _make_ambiguous_mark_error(ambiguous[0])
    return Notation(".")


def check_no_thousands_separators(blocks: Sequence[Block]) -> None:
    """Raise InvalidInput for counts that first exceed 999, written as "1.234", below the sampled rows."""
    arrays = [block.values for block in blocks]
    if not arrays or not np.array_equal(arrays[0][:50], np.rint(arrays[0][:50]), equal_nan=True):
        return
    if any((np.abs(values) >= 1000).any() for values in arrays):
        return
    example = 0.0
    for values in arrays:
        fractions = np.abs(values[np.abs(values - np.rint(values)) > 0])
        if (fractions < 1).any() or (fractions != fractions.round(3)).any():
            return
        example = example or fractions[fractions != fractions.round(2)].max(initial=0.0)
    if example:
        raise _make_ambiguous_mark_error(str(example))


def parse_rows(rows: Iterable[Row], columns: Columns) -> Block:
    """Parse `rows` one at a time, skipping blank rows and comments.

    Raises:
        InvalidInput: A row has the wrong width, or a value is not a number.
    """
    width = max([*columns.text_indices, *columns.value_indices]) + 1
    data_rows, values, non_detection_count = [], [], 0
    for row in rows:
        if row.is_blank() or row.is_comment(width):
            continue
        empty_indices = [*columns.empty_indices, *range(len(columns.names), len(row.cells))]
        if len(row.cells) < width or any(map(row.get_text, empty_indices)):
            raise make_row_width_error(row, width)
        row_values, row_non_detection_count = parse_values(row, columns)
        data_rows.append(row)
        values.append(row_values)
        non_detection_count += row_non_detection_count
    return Block(
        np.array(values, dtype=np.float64).reshape(len(data_rows), len(columns.value_indices)),
        [row.line for row in data_rows],
        [[row.get_text(column) for row in data_rows] for column in columns.text_indices],
        non_detection_count,
    )


def parse_values(row: Row, columns: Columns) -> tuple[list[float], int]:
    """Return the numbers in `row`, and how many of them are non-detections.

    Raises:
        InvalidInput: A value is not a number.
    """
    values, non_detection_count = [], 0
    parse_number, cells = columns.notation.parse_number, row.cells
    for column in columns.value_indices:
        cell = cells[column]
        try:
            values.append(parse_number(cell) if isinstance(cell, str) else cell)
        except ValueError:
            if not is_non_detection(format_cell(cell)):
                raise _make_not_a_number_error(row, column, columns) from None
            values.append(math.nan)
            non_detection_count += 1
    return values, non_detection_count


def make_row_width_error(row: Row, width: int) -> InvalidInput:
    """Return the error for a `row` that does not have `width` cells."""
    return InvalidInput(
        f"line {row.line:,}, which starts with {format_list([row.get_text(0)])}, has {len(row.cells):,} cells where "
        f"the header has {width:,}. If the file is not truncated, correct or remove that line.",
        "UNEVEN_ROW",
    )


def _make_ambiguous_mark_error(example: str) -> InvalidInput:
    message = f"in values such as {format_list([example])} the mark may separate decimals or thousands"
    return InvalidInput(f"{message}; {_DECIMAL_ADVICE}", "AMBIGUOUS_NUMBERS")


def _make_not_a_number_error(row: Row, column: int, columns: Columns) -> InvalidInput:
    text, row_id = row.get_text(column), row.get_text(columns.text_indices[0])
    advice = "Write a plain number there, or NA if it is missing."
    if re.fullmatch(r"[-+]?\d+([.,'\s]\d+)+", text) and not columns.notation.allows_grouping:
        advice = f"If the file has thousands separators or another decimal mark, {_DECIMAL_ADVICE}"
    return InvalidInput(
        f"line {row.line:,} (row {format_list([row_id])}), column {format_list([columns.names[column]])} holds "
        f"{format_list([text])}, which is not a number. {advice}",
        "NOT_A_NUMBER",
    )
