"""The fast path for a chunk of regular delimited text.

A CSV library builds one column at a time, which is slow for a matrix with a thousand columns. Here NumPy finds
the delimiters and Arrow converts all numbers in one call, both without the GIL. Irregular chunks fall back to
`cells.parse_rows`, which defines the result and raises the errors.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from phenosift.core.text_normalization import MISSING_VALUES, format_cells
from phenosift.readers.cells import Block, Columns, Floats

Offsets = NDArray[np.intp]

_NEWLINE, _QUOTE, _MINUS, _NINE = b'\n"-9'
_SWAP_DECIMAL_MARKS = bytes.maketrans(b",.", b".,")


def parse_regular_chunk(first_line: int, chunk: bytes, delimiter: str, columns: Columns) -> Block | None:
    """Parse `chunk`, or return None unless every line is a complete row of plain cells."""
    if chunk.endswith(b"\n\n") or not chunk.endswith(b"\n"):
        chunk = chunk.rstrip(b"\n") + b"\n"
    bounds = _find_cell_bounds(chunk, ord(delimiter), len(columns.names))
    if bounds is None:
        return None
    starts, ends = bounds
    # Consecutive spaces are one delimiter.
    if delimiter == " " and (starts == ends).any():
        return None
    if columns.empty_indices and (starts[:, columns.empty_indices] != ends[:, columns.empty_indices]).any():
        return None
    value_indices = _simplify_indices(columns.value_indices)
    normalized_chunk = chunk.translate(_SWAP_DECIMAL_MARKS) if columns.notation.decimal == "," else chunk
    try:
        values = _parse_numbers(normalized_chunk, starts[:, value_indices], ends[:, value_indices])
    except pa.ArrowInvalid:
        return None
    text_columns = [_decode_cells(chunk, starts[:, index], ends[:, index]) for index in columns.text_indices]
    # A row without values may be a blank line or a comment that a spreadsheet has padded.
    first_cells = text_columns[columns.text_indices.index(min(columns.text_indices))]
    for row in np.flatnonzero(np.isnan(values[:, -1])):
        if first_cells[row][:1] in ("", "#") and np.isnan(values[row]).all():
            return None
    return Block(values, range(first_line, first_line + len(values)), text_columns)


def _find_cell_bounds(chunk: bytes, delimiter: int, width: int) -> tuple[Offsets, Offsets] | None:
    """Return the start and end offsets of each cell's content, as rows × `width`."""
    data = np.frombuffer(chunk, np.uint8)
    is_boundary = data == _NEWLINE
    row_count = np.count_nonzero(is_boundary)
    is_boundary |= data == delimiter
    ends = np.flatnonzero(is_boundary)
    opening_quotes = np.empty(0, np.intp)
    if b'"' in chunk:
        quotes = np.flatnonzero(data == _QUOTE)
        opening_quotes, closing_quotes = quotes[::2], quotes[1::2]
        if len(quotes) % 2 or not (is_boundary[opening_quotes - 1] & is_boundary[closing_quotes + 1]).all():
            return None
        if not np.array_equal(ends[np.searchsorted(ends, opening_quotes)], closing_quotes + 1):
            ends = ends[np.searchsorted(quotes, ends) % 2 == 0]  # drop the delimiters inside quotes
    if len(ends) != row_count * width or (data[ends[width - 1 :: width]] != _NEWLINE).any():
        return None
    starts = np.empty_like(ends)
    starts[0] = 0
    np.add(ends[:-1], 1, out=starts[1:])
    quoted_cells = np.searchsorted(ends, opening_quotes)
    starts[quoted_cells] += 1
    ends[quoted_cells] -= 1
    return starts.reshape(row_count, width), ends.reshape(row_count, width)


def _simplify_indices(indices: Sequence[int]) -> slice | Sequence[int]:
    """Convert consecutive ascending indices to a slice, which selects without copying."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


def _parse_numbers(chunk: bytes, starts: Offsets, ends: Offsets) -> Floats:
    """View the chunk as an Arrow string array in which cells alternate with nulls that span the gaps."""
    offsets = np.empty((*starts.shape, 2), np.int32)
    offsets[..., 0], offsets[..., 1] = starts, ends
    first_bytes = np.frombuffer(chunk, np.uint8).take(starts).ravel()
    # Cells that do not start with a digit, a minus or a point, mostly missing values, are masked at first.
    masked = np.flatnonzero(first_bytes - np.uint8(_MINUS) > _NINE - _MINUS)
    validity = np.full(starts.size // 4 + 1, 0b01010101, np.uint8)
    np.bitwise_xor.at(validity, masked // 4, (1 << masked % 4 * 2).astype(np.uint8))
    buffers = [pa.py_buffer(offsets), pa.py_buffer(chunk)]
    strings = pa.Array.from_buffers(pa.string(), offsets.size - 1, [pa.py_buffer(validity), *buffers])
    values = np.frombuffer(strings.cast(pa.float64()).buffers()[1], np.float64, len(strings))[::2].copy()
    if len(masked):
        cells = pa.Array.from_buffers(pa.string(), len(strings), [None, *buffers]).take(2 * masked)
        cells = pc.ascii_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(cells, pa.array(MISSING_VALUES)), None, cells)
        values[masked] = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values.reshape(starts.shape)


def _decode_cells(chunk: bytes, starts: Offsets, ends: Offsets) -> list[str]:
    cells = [chunk[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    return format_cells(b"\n".join(cells).decode().split("\n"))
