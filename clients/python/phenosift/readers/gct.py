"""GCT 1.2 and 1.3: matrices that declare their size."""

import re
from collections.abc import Sequence
from itertools import islice

from phenosift.core.errors import InvalidInput
from phenosift.readers import limits
from phenosift.readers.cells import Block, Columns, concatenate_text, make_row_width_error
from phenosift.readers.file_format import FileFormat
from phenosift.readers.layout import Axis, Layout, build_annotations
from phenosift.readers.source import Source
from phenosift.readers.text import TextFile

# Null in GCT 1.3 annotations. Among the values it is an ordinary Affymetrix intensity.
_NULL_ANNOTATIONS = ("-666", "-666.0")
_SIZE_ADVICE = "Download the file again, or correct the declared size."


def matches(source: Source) -> bool:
    """Return whether the first line is a GCT version."""
    return re.fullmatch(r'"?# ?1[.,][23][\s,;"]*', source.text.peek_first_line()) is not None


def read_matrix(source: Source) -> Layout:
    """Read the matrix with its row and column annotations."""
    file = source.text
    rows = file.read_rows()
    head = list(islice(rows, 3))
    sizes = " ".join(head[1].get_texts()).split() if len(head) == 3 else []
    if len(sizes) not in (2, 4) or not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        message = "a GCT file must start with its version, its size and a header."
        raise InvalidInput(message, "BAD_GCT")
    version = "1.2" if "2" in "".join(head[0].get_texts()) else "1.3"
    default_field_counts = (int(version == "1.2"), 0)
    gene_count, sample_count, gene_field_count, sample_field_count = (
        *map(int, sizes),
        *default_field_counts,
    )[:4]
    limits.check_shape(gene_count + sample_field_count, sample_count + gene_field_count)
    shape = gene_count, sample_count
    names, start = head[2].get_texts(), 1 + gene_field_count
    width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    if width != start + sample_count:
        finding = f"the header on line {head[2].line} has {max(width - start, 0):,} samples. {_SIZE_ADVICE}"
        raise _make_size_error(shape, finding)
    sample_fields = list(islice(rows, sample_field_count))
    for row in sample_fields:
        if len(row.cells) < width:
            raise _make_size_error(shape, make_row_width_error(row, width))
    columns = file.describe_columns(names[:width], range(start), range(start, width), source.decimal)
    blocks = read_declared_blocks(file, columns, gene_count)
    gene_ids, *gene_fields = concatenate_text(blocks, columns)
    gene_field_names = ["description"] if version == "1.2" and start == 2 else names[1:start]
    genes = Axis(gene_ids, build_annotations(gene_field_names, map(_clear_nulls, gene_fields)))
    sample_cells = [_clear_nulls(row.get_texts()[start:width]) for row in sample_fields]
    sample_field_names = [row.get_text(0) for row in sample_fields]
    samples = Axis(names[start:width], build_annotations(sample_field_names, sample_cells))
    return Layout(f"GCT {version}", genes, samples, blocks, "genes-in-rows", tuple(names[1:start]))


def read_declared_blocks(file: TextFile, columns: Columns, gene_count: int) -> list[Block]:
    """Read the remaining rows of `file`.

    Raises:
        InvalidInput: The rows are not `gene_count` in number, or one has the wrong width.
    """
    shape = gene_count, len(columns.value_indices)
    blocks, row_count, last_line, first_excess_line = [], 0, file.line, 0
    try:
        for block in file.read_blocks(columns):
            if row_count <= gene_count < row_count + len(block.lines):
                first_excess_line = block.lines[gene_count - row_count]
            row_count += len(block.lines)
            last_line = block.lines[-1] if block.lines else last_line
            if not first_excess_line:
                blocks.append(block)
    except InvalidInput as error:
        if error.reason != "UNEVEN_ROW":
            raise
        raise _make_size_error(shape, error) from None
    if row_count != gene_count:
        location = (
            f"excess row is line {first_excess_line:,}"
            if first_excess_line
            else f"missing row is line {last_line + 1:,}"
        )
        raise _make_size_error(shape, f"has {row_count:,} genes; the first {location}. {_SIZE_ADVICE}")
    return blocks


def _clear_nulls(cells: Sequence[str]) -> list[str]:
    return ["" if cell in _NULL_ANNOTATIONS else cell for cell in cells]


def _make_size_error(shape: tuple[int, int], finding: object) -> InvalidInput:
    message = f"it declares {shape[0]:,} genes × {shape[1]:,} samples, but {finding}"
    return InvalidInput(message, "SIZE_MISMATCH")


FORMAT = FileFormat("GCT", matches, read_matrix)
