"""Infer which columns of a plain table hold the ids, the annotations and the values.

featureCounts, HTSeq, Salmon and cBioPortal files are plain tables whose column names are in `column_names`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.sample_annotations import is_sample_annotation, is_subject_column
from phenosift.core.text_normalization import MISSING_VALUES, is_missing_measurement, normalize_name
from phenosift.genes.control_probes import is_read_counter
from phenosift.readers import cells
from phenosift.readers.cells import Block, Columns, DecimalMark, Notation, Row, is_number, is_text_column
from phenosift.readers.column_names import SYMBOL, is_gene_annotation, is_id_column, may_be_id_column
from phenosift.readers.header import MAX_SAMPLED_COLUMNS, Header
from phenosift.readers.layout import Axis, Layout, build_annotations

_COLUMNS_BY_TOOL = {
    "featureCounts": {"geneid", "chr", "start", "end", "strand", "length"},
    "cBioPortal": {"hugosymbol", "entrezgeneid"},
}


@dataclass(frozen=True)
class Table:
    """A plain table whose columns are not yet classified.

    Attributes:
        format: The format's name, for `Dataset.format`.
        header: The column names and the first rows.
        read_blocks: Parses the given columns, from the given line number to the end.
        delimiter: The cell delimiter of a text file.
        worksheet: The table's name in a workbook.
    """

    format: str
    header: Header
    read_blocks: Callable[[int, Columns], Iterable[Block]]
    delimiter: str = ""
    worksheet: str | None = None


def read_table(
    table: Table, file_name: str, decimal: DecimalMark | None, sheet_ids: Collection[str]
) -> Layout:
    """Classify the columns of a table, and read its body.

    Args:
        table: The table.
        file_name: Names the samples of a table without a header.
        decimal: The decimal mark, or None to infer it.
        sheet_ids: The sample sheet's cells. A column with such a name is a sample.

    Returns:
        The matrix, without an orientation.

    Raises:
        InvalidInput: The table has no ids or no values, or a row is malformed.
    """
    header = table.header
    if not header.body:
        raise InvalidInput("it has a header but no values. Check that the export finished.", "EMPTY_TABLE")
    annotation_rows = _find_annotation_rows(header)
    body = header.body[len(annotation_rows) :]
    columns = classify_columns(header.names, body, sheet_ids)
    notation = cells.infer_notation(body, columns.value_indices, decimal, table.delimiter)
    columns = replace(columns, notation=notation)
    blocks = list(table.read_blocks(body[0].line, columns))
    if table.delimiter and not decimal:
        cells.check_no_thousands_separators(blocks)
    id_index, text_columns = columns.text_indices[0], cells.concatenate_text(blocks, columns)
    text_names = [header.names[index] or f"column {index + 1}" for index in columns.text_indices]
    keys = set(map(normalize_name, text_names))
    format_name = next((tool for tool, names in _COLUMNS_BY_TOOL.items() if names <= keys), table.format)
    column_ids = [header.names[index] for index in columns.value_indices]
    column_annotations = build_annotations(
        [row.get_text(id_index) or f"line {row.line}" for row in annotation_rows],
        [list(map(row.get_text, columns.value_indices)) for row in annotation_rows],
    )
    notes = [f"Line {row.line} is text, and was read as an annotation." for row in annotation_rows]
    layout = Layout(
        "HTSeq" if any(map(is_read_counter, text_columns[0][-6:])) else format_name,
        _build_row_axis(text_names, text_columns),
        Axis(column_ids, column_annotations),
        blocks,
        set_aside=tuple(text_names[1:]),
        notes=(*header.notes, *notes),
    )
    if _is_data_row(header.names[id_index], column_ids, sheet_ids):
        first_row = cells.parse_rows([Row(header.line, header.names)], columns)
        return _prepend_first_row(layout, first_row, file_name)
    return layout


def classify_columns(names: Sequence[str], body: Sequence[Row], sheet_ids: Collection[str] = ()) -> Columns:
    """Classify the columns as ids, annotations, values or empty, by their `names` and the rows in `body`.

    Raises:
        InvalidInput: No column holds ids or values, or a column of values has no name.
    """
    text_indices, value_indices, empty_indices = [], [], []
    for index, name in enumerate(names):
        if not name and not any(row.get_text(index) for row in body):
            empty_indices.append(index)
        elif index and name in sheet_ids:
            value_indices.append(index)
        elif is_gene_annotation(name) or is_text_column(body, index):
            text_indices.append(index)
        else:
            value_indices.append(index)
    first = min(text_indices + value_indices, default=0)
    # A numeric first column with no name, or an id's name, holds ids or the row numbers of R or pandas.
    has_numeric_index = first in value_indices and may_be_id_column(names[first])
    id_index = _select_id_column(names, body, text_indices, first, has_numeric_index)
    if has_numeric_index:
        text_indices.append(first)
    text_indices = [id_index, *sorted(set(text_indices) - {id_index})]
    value_indices = sorted(set(value_indices) - set(text_indices))
    if not value_indices:
        raise InvalidInput(
            f"none of its columns holds expression values: {format_list(names)}. If it is the sample sheet, "
            "give it as that; if it is the matrix, separate its cells with tabs, commas or semicolons.",
            "NO_VALUES",
        )
    if unnamed_indices := [index for index in value_indices if not names[index]]:
        raise InvalidInput(
            f"column {unnamed_indices[0] + 1} has values but no name. Name or remove it; if the names are shifted "
            "to the left, insert a cell before the first.",
            "UNNAMED_COLUMN",
        )
    return Columns(names, text_indices, value_indices, Notation(), empty_indices)


def _select_id_column(
    names: Sequence[str], body: Sequence[Row], text_indices: list[int], first: int, has_numeric_index: bool
) -> int:
    named = [index for index in text_indices if is_id_column(names[index])]

    def is_annotation(index: int) -> bool:
        if is_subject_column(names[index]):  # it serves as the sample ids if no subject repeats
            return bool(named) or len({row.get_text(index) for row in body}) < len(body)
        return is_gene_annotation(names[index]) or is_sample_annotation(names[index])

    unclassified = [index for index in text_indices if not is_annotation(index)]
    if first in named or first in unclassified:
        return first
    first_cells = [row.get_text(first) for row in body]
    if has_numeric_index:
        row_numbers = list(map(str, range(len(body) + 1)))
        is_row_number = first_cells in (row_numbers[:-1], row_numbers[1:])
        is_unnamed = normalize_name(names[first]) in ("", "unnamed0", "index")
        has_named_ids = bool(named) and normalize_name(names[named[0]]) not in SYMBOL
        has_better_ids = has_named_ids or (is_row_number and bool(named or unclassified))
        if not (is_unnamed and has_better_ids):
            return first
    if candidates := named or unclassified:
        return candidates[0]
    if first in text_indices and len(set(first_cells)) == len(body):
        return first
    raise InvalidInput(
        f"no column holds ids; the first is {format_list(names[first : first + 1])}. Put the gene ids in the first "
        "column, and call it 'gene'.",
        "NO_IDS",
    )


def _find_annotation_rows(header: Header) -> list[Row]:
    """Find the rows of text between the header and the values, such as each sample's class or unit."""
    later_rows = header.body[len(header.body) // 2 :]
    sampled_indices = range(1, min(len(header.names), MAX_SAMPLED_COLUMNS))
    value_indices = [
        index for index in sampled_indices if header.names[index] and not is_text_column(later_rows, index)
    ]

    def is_annotation(row: Row) -> bool:
        texts = [text for text in map(row.get_text, value_indices) if not is_missing_measurement(text)]
        if not texts or any(map(is_number, texts)):
            return False
        return len(set(texts)) < len(texts) or is_sample_annotation(row.get_text(0))

    return list(takewhile(is_annotation, header.body[:-1]))


def _build_row_axis(names: Sequence[str], text_columns: Sequence[list[str]]) -> Axis:
    """A missing id falls back to the next id column, as in cBioPortal's genes with only an Entrez id."""
    ids = text_columns[0]
    for name, fallback_ids in zip(names[1:], text_columns[1:], strict=True):
        if is_id_column(name) and not MISSING_VALUES.isdisjoint(ids):
            ids = [
                fallback_id if row_id in MISSING_VALUES and fallback_id not in MISSING_VALUES else row_id
                for row_id, fallback_id in zip(ids, fallback_ids, strict=True)
            ]
    start = 0 if normalize_name(names[0]) in SYMBOL else 1
    return Axis(ids, build_annotations(names[start:], text_columns[start:]))


def _is_data_row(id_name: str, names: Sequence[str], sheet_ids: Collection[str]) -> bool:
    """Whether the presumed header holds values, and not numeric sample ids."""
    are_values = all(is_number(name) or is_missing_measurement(name) for name in names)
    if may_be_id_column(id_name) or not are_values:
        return False
    are_in_sheet = 2 * sum(name in sheet_ids for name in names) > len(names) > 1
    return not (are_in_sheet and len(set(names)) == len(names))


def _prepend_first_row(layout: Layout, first_row: Block, file_name: str) -> Layout:
    """Complete a table without a header: htseq-count's output, or a single sample."""
    sample_count = len(layout.columns.ids)
    if sample_count > 1 and layout.format != "HTSeq":
        raise InvalidInput(
            f"its first row, {format_list([first_row.text_columns[0][0], *layout.columns.ids], 4)}, looks like values. "
            "Add a header of sample ids; if these are the ids, call the first column 'gene'.",
            "NO_HEADER",
        )
    stem = re.sub(r"(\.(htseq|counts?|txt|tsv|csv|tab|gz))+$", "", file_name, flags=re.I) or file_name
    sample_ids = [stem] if sample_count == 1 else [f"{stem}_{index + 1}" for index in range(sample_count)]
    pairs = zip(first_row.text_columns, [layout.rows.ids, *layout.rows.annotations.values()], strict=True)
    ids, *annotations = ([*first, *rest] for first, rest in pairs)
    note = f"The table has no header, so samples are named after the file: {format_list(sample_ids)}."
    return replace(
        layout,
        rows=Axis(ids, {"symbol": annotations[0]} if annotations else {}),
        columns=Axis(sample_ids),
        blocks=[first_row, *layout.blocks],
        set_aside=tuple(f"column {index + 2}" for index in range(len(layout.set_aside))),
        notes=(*layout.notes, note),
    )
