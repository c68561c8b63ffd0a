"""Find a table's header below any titles, export details and comments."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.text_normalization import is_missing_measurement, normalize_name
from phenosift.readers.cells import Row, is_number, is_text_column
from phenosift.readers.column_names import is_id_column, may_be_id_column

# The layout of a wide table is inferred from its first columns.
MAX_SAMPLED_COLUMNS = 300


@dataclass(frozen=True)
class Header:
    """A table's header.

    Attributes:
        line: Its line number.
        names: The column names, aligned with the cells of `body`.
        body: The first rows below it.
        notes: What was skipped above it.
    """

    line: int
    names: list[str]
    body: list[Row]
    notes: tuple[str, ...] = ()


class _Score(IntEnum):
    """How closely a row resembles a header, in ascending order."""

    MOSTLY_EMPTY = auto()
    NUMBERS = auto()
    PARTIAL = auto()
    REPEATED_NAMES = auto()
    ONE_CELL_SHORT = auto()
    ID_NAME_AND_NUMBERS = auto()
    COMPLETE = auto()
    ID_NAME = auto()


class _BodyShape:
    """The shape of the later rows, which are certainly data."""

    def __init__(self, rows: Sequence[Row], is_matrix: bool) -> None:
        self.is_matrix, self.rows = is_matrix, rows[len(rows) // 2 :][-9:]
        self.width = statistics.mode(len(row.cells) for row in [*self.rows, *self.rows, *rows[-9:]])
        self.used_columns = list(filter(self._is_used, range(min(self.width, MAX_SAMPLED_COLUMNS)))) or [0]
        value_columns = self.used_columns[1:] if is_matrix else []
        self.numeric_columns = [column for column in value_columns if not is_text_column(self.rows, column)]

    def _is_used(self, column: int) -> bool:
        filled_count = sum(column < len(row.cells) and row.cells[column] != "" for row in self.rows)
        return 2 * filled_count > len(self.rows)

    def score_row(self, row: Row, next_rows: Sequence[Row]) -> _Score:
        cells = list(map(row.get_text, self.used_columns))
        names = list(filter(None, cells))
        if not names or (2 * len(names) <= len(cells) and len(names) < len(cells) - 1):
            return _Score.MOSTLY_EMPTY
        has_id_name, are_distinct = is_id_column(cells[0]), len(set(names)) == len(names)
        value_cells = filter(None, map(row.get_text, self.numeric_columns))
        number_count = sum(is_number(cell) or is_missing_measurement(cell) for cell in value_cells)
        if 2 * number_count > len(self.numeric_columns):
            return _Score.ID_NAME_AND_NUMBERS if has_id_name else _Score.NUMBERS
        if has_id_name and (not self.is_matrix or (are_distinct and all(cells))):
            return _Score.ID_NAME if len(names) > 1 or len(cells) == 1 else _Score.PARTIAL
        if len(row.cells) == self.width - 1 and next_rows and len(next_rows[0].cells) == self.width:
            if self.is_matrix:
                return _Score.ONE_CELL_SHORT
            # A title can be one cell short by chance. It then precedes a blank line or the real header.
            precedes_header = [may_be_id_column(other.get_text(0)) for other in next_rows] == [True, False]
            return _Score.PARTIAL if precedes_header or next_rows[0].line != row.line + 1 else _Score.COMPLETE
        if all(cells[1:]):
            return _Score.COMPLETE if are_distinct else _Score.REPEATED_NAMES
        return _Score.PARTIAL

    def omits_id_name(self, header: Row) -> bool:
        """Whether `header` has no cell above the ids, as in the output of R's write.table."""
        if len(header.cells) != self.width - 1:
            return False
        first_name = header.get_text(0)
        if not header.get_text(self.width - 2) or any(row.get_text(self.width - 1) for row in self.rows):
            has_ids_first = is_text_column(self.rows, 0) and not is_text_column(self.rows, 1)
            return not (self.is_matrix and has_ids_first and (not first_name or is_id_column(first_name)))
        if may_be_id_column(first_name):
            return False
        raise InvalidInput(
            f"the rows have one cell more than the header on line {header.line}, and it is empty, so "
            f"{format_list([first_name])} may name the ids or the column after them. Start the header with 'id', "
            "or remove the delimiter that ends each row.",
            "AMBIGUOUS_HEADER",
        )

    def is_commented_header(self, row: Row, next_row: Row, next_score: _Score) -> bool:
        """Whether `row` is a header such as "#SampleID …", directly above a row that is clearly data."""
        if not row.has_comment_prefix() or not all(map(row.get_text, self.used_columns)):
            return False
        if self.is_matrix:
            return next_score == _Score.NUMBERS and bool(next_row.get_text(0))
        has_id_name = not normalize_name(row.get_text(0)) or is_id_column(row.get_text(0))
        return has_id_name and not any(map(is_id_column, next_row.get_texts()))


def find_header(head: Sequence[Row], *, is_matrix: bool) -> Header:
    """Find the header among a table's first rows.

    Args:
        head: The first rows.
        is_matrix: True if the body is numeric; False for a sheet, whose body may hold anything.

    Returns:
        The header, with an empty first name inserted if it omits the id column.

    Raises:
        InvalidInput: There are no rows, or the header's alignment is ambiguous.
    """
    rows = [row for row in head if not row.is_blank()]
    candidates = [row for row in rows if not row.has_comment_prefix()]
    if not candidates:
        raise InvalidInput("it holds no table. Check that the export finished.", "EMPTY_TABLE")
    shape = _BodyShape(candidates, is_matrix)
    scores: list[_Score] = []
    for index, row in enumerate(candidates):
        scores.append(shape.score_row(row, candidates[index + 1 : index + 3]))
        is_in_body = not is_matrix and sum(score >= _Score.COMPLETE for score in scores) > 4
        if is_in_body or scores[-1] in (_Score.NUMBERS, _Score.ID_NAME_AND_NUMBERS, _Score.ID_NAME):
            break
    best_index = scores.index(max(scores))
    header = candidates[best_index]
    names = header.get_texts()
    rows_above = [row for row in rows if row.line < header.line]
    if rows_above and shape.is_commented_header(rows_above[-1], header, scores[best_index]):
        header = rows_above[-1]
        names = header.get_texts()
        names[0] = names[0].lstrip("# ") or names[0]
    if shape.omits_id_name(header):
        names.insert(0, "")
    names += [""] * (shape.width - len(names))
    titles = [next(filter(None, row.get_texts())) for row in candidates[:best_index]]
    note = f"The header is on line {header.line}; skipped above it: {format_list(titles, 3)}."
    body = [row for row in rows if row.line > header.line]
    return Header(header.line, names, body, (note,) if titles else ())
