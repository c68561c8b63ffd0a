"""GEO DataSet SOFT files: sample subsets, followed by a table."""

import re
from collections import defaultdict
from collections.abc import Sequence

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.text_normalization import format_cell, normalize_name
from phenosift.readers import column_names
from phenosift.readers.cells import concatenate_text
from phenosift.readers.file_format import FileFormat
from phenosift.readers.geo_series import read_header, read_preamble
from phenosift.readers.layout import Annotations, Axis, Layout, build_annotations
from phenosift.readers.source import Source

_ENTITY_LINE = re.compile(r'\s*"?\^(DATABASE|DATASET|SERIES|PLATFORM|SAMPLE) *=')
_GENE_COLUMNS = column_names.SYMBOL | column_names.DESCRIPTION


def matches(source: Source) -> bool:
    """Return whether the file starts with a SOFT entity."""
    return _ENTITY_LINE.match("".join(source.text.peek_lines()[:3])) is not None


def read_matrix(source: Source) -> Layout:
    """Read the table. Each subset's description labels its samples, in a column named after its type."""
    file = source.text
    subsets: list[dict[str, str]] = [{}]
    for line in read_preamble(file, "!dataset_table_begin"):
        key, _, value = map(format_cell, line.strip().strip('"').partition("="))
        if key in ("^SERIES", "^PLATFORM", "^SAMPLE"):
            message = "it is a SOFT file, but not of a DataSet. Download the series matrix file instead."
            raise InvalidInput(message, "UNKNOWN_FORMAT")
        if key == "^SUBSET":
            subsets.append({})
        elif key.startswith("!subset_"):
            subsets[-1][key.removeprefix("!subset_")] = value
    names = read_header(file)
    value_indices = [index for index, name in enumerate(names) if index and name.startswith("GSM")]
    if not value_indices:
        raise InvalidInput(
            f"its table has no GSM column: {format_list(names)}. Download it again.", "NO_VALUES"
        )
    other_indices = sorted(set(range(1, len(names))) - set(value_indices))
    # Reversed, so that a full file's symbol column precedes IDENTIFIER, which may hold accessions.
    gene_indices = [
        index for index in reversed(other_indices) if normalize_name(names[index]) in _GENE_COLUMNS
    ]
    columns = file.describe_columns(names, [0, *gene_indices], value_indices, source.decimal)
    blocks = list(file.read_blocks(columns, "!dataset_table_end"))
    gene_ids, *gene_fields = concatenate_text(blocks, columns)
    genes = Axis(gene_ids, build_annotations([names[index] for index in gene_indices], gene_fields))
    sample_ids = [names[index] for index in value_indices]
    samples = Axis(sample_ids, _label_samples(subsets, sample_ids))
    set_aside = tuple(names[index] for index in other_indices)
    return Layout("GEO DataSet SOFT", genes, samples, blocks, "genes-in-rows", set_aside)


def _label_samples(subsets: Sequence[dict[str, str]], sample_ids: Sequence[str]) -> Annotations:
    labels: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for subset in subsets:
        for sample in re.findall(r"GSM\d+", subset.get("sample_id", "")):
            labels[subset.get("type", "subset")][sample].append(subset.get("description", ""))
    return {name: ["; ".join(column[sample]) for sample in sample_ids] for name, column in labels.items()}


FORMAT = FileFormat("GEO DataSet SOFT", matches, read_matrix)
