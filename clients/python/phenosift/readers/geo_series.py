"""GEO series matrix files: sample descriptions, followed by a table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from phenosift.core.errors import InvalidInput
from phenosift.core.text_normalization import format_cell
from phenosift.readers import limits
from phenosift.readers.cells import concatenate_text
from phenosift.readers.file_format import FileFormat
from phenosift.readers.layout import Axis, Layout
from phenosift.readers.sheets import Sheet
from phenosift.readers.source import Source
from phenosift.readers.text import TextFile

_FIELDS = ("title", "geo_accession", "description", "source_name")
_SAMPLE_TAG = re.compile(rf"!Sample_({'|'.join(_FIELDS)}|characteristics)(?:_ch(\d))?")


def matches(source: Source) -> bool:
    """Return whether the first line is a series or sample attribute."""
    return source.text.peek_first_line().lstrip('"').lower().startswith(("!series_", "!sample_"))


def read_matrix(source: Source) -> Layout:
    """Read the table, with the sample descriptions as annotations."""
    file = source.text
    annotations = _read_sample_annotations(file)
    names = read_header(file)
    sample_ids = names[1:]
    indices = {sample: index for index, sample in enumerate(annotations.pop("geo_accession", sample_ids))}
    columns = file.describe_columns(names, [0], range(1, len(names)), source.decimal)
    blocks = list(file.read_blocks(columns, "!series_matrix_table_end"))
    (gene_ids,) = concatenate_text(blocks, columns)
    if not gene_ids:
        raise InvalidInput(
            "the table of this GEO series is empty, as is usual for sequencing. Its values are in the "
            "supplementary files on the series' GEO page: read one of those, with this file as the sample sheet.",
            "EMPTY_GEO_TABLE",
        )
    lengths = {len(cells) for cells in annotations.values()}
    if indices.keys() != set(sample_ids) or lengths - {len(indices)}:
        raise InvalidInput(
            f"its '!Sample_' lines describe {max(lengths, default=len(indices)):,} samples, which are not the "
            f"{len(sample_ids):,} of its table. Download it again.",
            "SIZE_MISMATCH",
        )
    samples = Axis(list(indices), annotations).take([indices[sample] for sample in sample_ids])
    return Layout("GEO series matrix", Axis(gene_ids), samples, blocks, "genes-in-rows")


def read_sheets(source: Source) -> list[Sheet]:
    """Read only the sample descriptions."""
    return [Sheet(_read_sample_annotations(source.text))]


def read_preamble(file: TextFile, begin_marker: str) -> Iterator[str]:
    """Yield the lines of a GEO file before `begin_marker`, or raise InvalidInput if there is no such line."""
    file.delimiter = "\t"
    for line in file:
        if line.lstrip('"').lower().startswith(begin_marker):
            return
        yield line
    raise InvalidInput(
        f"it has no {begin_marker!r} line, so it is truncated. Download it again.", "TRUNCATED_FILE"
    )


def read_header(file: TextFile) -> list[str]:
    """Return the column names of a GEO table, or raise InvalidInput if the next row is not a header."""
    names = next((row.get_texts() for row in file.read_rows()), [])
    while names and not names[-1]:
        names.pop()
    if len(names) < 2:
        message = f"line {file.line} should be a tab-separated header of sample ids. Download the file again."
        raise InvalidInput(message, "NO_HEADER")
    return names


def _read_sample_annotations(file: TextFile) -> dict[str, Sequence[str]]:
    """Characteristics are read by key and not by row, since GEO shifts them up to fill gaps."""
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    first_spellings: dict[str, str] = {}
    sample_count = 0
    for line in read_preamble(file, "!series_matrix_table_begin"):
        tag, *cells = [
            format_cell(cell.strip().removeprefix('"').removesuffix('"')) for cell in line.split("\t")
        ]
        if not (match := _SAMPLE_TAG.fullmatch(tag)):
            continue
        field, channel = match.groups()
        for index, cell in enumerate(cells):
            for key, value in _parse_characteristics(cell) if field == "characteristics" else [(field, cell)]:
                if value:
                    key += " (characteristic)" if key != field and key.casefold() in _FIELDS else ""
                    key += "" if channel in (None, "1") else f" (channel {channel})"
                    column = columns[first_spellings.setdefault(key.casefold(), key)]
                    column[index] = f"{column[index]}; {value}" if index in column else value
                    sample_count = max(sample_count, index + 1)
    limits.check_size(sample_count * len(columns), limits.MAX_SHEET_CELLS, "annotations")
    return {key: [column.get(index, "") for index in range(sample_count)] for key, column in columns.items()}


def _parse_characteristics(cell: str) -> Iterator[tuple[str, str]]:
    """Parse "key: value", or several such pairs joined by semicolons, as in older series."""
    parts = [part for part in cell.split(";") if part.strip()]
    for part in parts if all(": " in part for part in parts) else [cell]:
        key, colon, value = part.partition(": " if ": " in part else ":")
        yield (key.strip(), value.strip()) if colon else ("characteristics", key)


FORMAT = FileFormat("GEO series matrix", matches, read_matrix, read_sheets)
