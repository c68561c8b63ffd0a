"""Input size limits. Each is checked before the memory is allocated."""

from phenosift.core.errors import LimitExceeded

MAX_VALUES = 1_000_000_000
MAX_ROWS = 5_000_000
MAX_TEXT_COLUMNS = 1_000_000
MAX_UNCOMPRESSED_BYTES = 16 << 30
MAX_LINE_CHARACTERS = 64 << 20
MAX_WORKSHEET_CELLS = 100_000_000
MAX_WORKBOOK_BYTES = 4 << 30
MAX_SHEET_CELLS = 20_000_000
MAX_ANNOTATION_CHARACTERS = 512 << 20


def check_size(size: int, limit: int, unit: str) -> None:
    """Raise LimitExceeded if `size`, counted in `unit`, exceeds `limit`."""
    if size > limit:
        raise LimitExceeded(
            f"it declares or holds {size:,} {unit} or more, and the limit is {limit:,}. "
            "Keep only the samples and genes that the study needs.",
            "FILE_TOO_LARGE",
        )


def check_shape(row_count: int, column_count: int) -> None:
    """Raise LimitExceeded if a matrix of this shape is too large."""
    check_size(row_count * column_count, MAX_VALUES, "values")
    check_size(max(row_count, column_count), MAX_ROWS, "rows or columns")
