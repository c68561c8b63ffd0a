"""A matrix as its file stores it, and its conversion to a Dataset."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from phenosift.core.dataset import Dataset, Orientation
from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.label_validation import is_placeholder
from phenosift.core.labels import is_spreadsheet_date
from phenosift.core.sample_annotations import find_sample_annotations
from phenosift.core.text_normalization import (
    MISSING_VALUES,
    describe_non_detections,
    format_cells,
    normalize_name,
    number_repeated_names,
)
from phenosift.genes.control_probes import is_read_counter
from phenosift.readers import column_names
from phenosift.readers.cells import Block, Floats

Annotations = Mapping[str, Sequence[str]]

_TOTAL_NAMES = ("total", "totals", "grandtotal", "sum")


@dataclass(frozen=True)
class Axis:
    """The ids along one axis of a matrix, and their text annotations."""

    ids: Sequence[str]
    annotations: Annotations = field(default_factory=dict)

    def take(self, indices: Sequence[int]) -> "Axis":
        """Return the entries at `indices`."""
        annotations = {name: [cells[index] for index in indices] for name, cells in self.annotations.items()}
        return Axis([self.ids[index] for index in indices], annotations)


@dataclass(frozen=True)
class Layout:
    """A matrix in the row and column order of its file.

    Attributes:
        format: The format's name, for `Dataset.format`.
        rows: The row ids and annotations.
        columns: The column ids and annotations.
        blocks: The values, in consecutive blocks of rows.
        orientation: None until it is inferred, unless the format defines it.
        set_aside: The names of the columns that are not values.
        notes: What was assumed or skipped.
    """

    format: str
    rows: Axis
    columns: Axis
    blocks: Sequence[Block]
    orientation: Orientation | None = None
    set_aside: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def build_annotations(names: Sequence[str], columns: Iterable[Sequence[str]]) -> Annotations:
    """Return `columns` by name. Repeated names are all numbered, so that none is selected by accident."""
    return dict(zip(number_repeated_names(names), columns, strict=True))


def build_frame(annotations: Annotations, index: pd.Index) -> pd.DataFrame:
    """Convert `annotations` to a DataFrame, with None for missing values and for TCGA's "[Unknown]" and its like."""
    columns = {
        name: [
            None if cell in MISSING_VALUES or (cell[0] == "[" and is_placeholder(cell)) else cell
            for cell in cells
        ]
        for name, cells in annotations.items()
    }
    return pd.DataFrame(columns, index=index, dtype=object)


def select_gene_annotations(annotations: Annotations) -> Annotations:
    """Return the first non-empty column of symbols as "symbol", and of descriptions as "description"."""
    selected: dict[str, Sequence[str]] = {}
    for name, cells in annotations.items():
        for kind, group_spellings in (
            ("symbol", column_names.SYMBOL),
            ("description", column_names.DESCRIPTION),
        ):
            if normalize_name(name) in group_spellings and not MISSING_VALUES.issuperset(cells):
                selected.setdefault(kind, cells)
    return selected


def build_dataset(layout: Layout, known_genes: Collection[str] = ()) -> Dataset:
    """Convert a layout to samples × genes, without the rows and columns that are neither.

    Args:
        layout: The matrix, with its orientation. Its blocks may be overwritten.
        known_genes: Ids that are genes, even if they look like sample annotations.

    Returns:
        The dataset.

    Raises:
        InvalidInput: The matrix is empty or has no gene ids, or a sample id is empty or repeated.
    """
    has_genes_in_rows = layout.orientation == "genes-in-rows"
    samples, genes = (layout.columns, layout.rows) if has_genes_in_rows else (layout.rows, layout.columns)
    if not (samples.ids and genes.ids):
        raise InvalidInput("it has a header but no values. Check that the export finished.", "EMPTY_TABLE")
    _check_sample_ids(samples.ids)
    arrays = [block.values.T if has_genes_in_rows else block.values for block in layout.blocks]
    if len(arrays) == 1 and arrays[0].flags.carray:
        values = arrays[0]
    else:
        values = np.empty((len(samples.ids), len(genes.ids)))
        np.concatenate(arrays, axis=int(has_genes_in_rows), out=values)
    values, samples, genes, notes = _remove_non_genes(values, samples, genes, known_genes)
    if len(values) > 1 and normalize_name(samples.ids[-1]) in _TOTAL_NAMES:
        notes.append(f"Excluded as a summary, not a sample: {format_list(samples.ids[-1:])}.")
        values, samples = values[:-1], samples.take(range(len(values) - 1))
    if dates := list(filter(is_spreadsheet_date, genes.ids)):
        notes.append(
            f"Gene ids that a spreadsheet converted to dates are kept unchanged: {format_list(dates)}."
        )
    notes += describe_non_detections(sum(block.non_detection_count for block in layout.blocks))
    index, columns = pd.Index(samples.ids, name="sample"), pd.Index(genes.ids, name="gene")
    return Dataset(
        pd.DataFrame(values, index, columns, copy=False),
        build_frame(samples.annotations, index),
        build_frame(select_gene_annotations(genes.annotations), columns),
        (*layout.notes, *notes),
        layout.format,
        layout.orientation or "samples-in-rows",
        layout.set_aside,
    )


def _check_sample_ids(ids: Sequence[str]) -> None:
    if "" in ids:
        raise InvalidInput(f"sample {ids.index('') + 1} has no id. Name or remove it.", "MISSING_SAMPLE_ID")
    if repeated_ids := [sample for sample, count in Counter(ids).items() if count > 1]:
        raise InvalidInput(
            f"these sample ids occur more than once: {format_list(repeated_ids)}. Give each sample its own id, or if "
            "they are genes, set the orientation.",
            "DUPLICATE_SAMPLE",
        )


def _remove_non_genes(
    values: Floats, samples: Axis, genes: Axis, known_genes: Collection[str]
) -> tuple[Floats, Axis, Axis, list[str]]:
    """Remove sample annotations, summary counters, totals and genes without an id."""
    ids, known_ids = genes.ids, set(known_genes)
    candidates = find_sample_annotations(
        ids, lambda index: values[:, index], follows_annotations=bool(samples.annotations)
    )
    annotation_indices = [index for index in sorted(candidates) if ids[index] not in known_ids]
    summary_indices = [index for index, gene in enumerate(ids) if is_read_counter(gene)]
    if normalize_name(ids[-1]) in _TOTAL_NAMES:
        summary_indices.append(len(ids) - 1)
    unnamed_indices = [index for index, gene in enumerate(ids) if not gene]
    removed = {*annotation_indices, *summary_indices, *unnamed_indices}
    if not removed:
        return values, samples, genes, []
    if len(removed) == len(ids):
        raise InvalidInput(
            f"none of {format_list(ids)} is a gene id. Put the ids in the first column.", "NO_IDS"
        )
    notes = []
    if annotations := {ids[index]: format_cells(values[:, index]) for index in annotation_indices}:
        samples = replace(samples, annotations={**samples.annotations, **annotations})
        notes.append(f"Read as sample annotations, not as genes: {format_list(annotations)}.")
    if summary_indices:
        notes.append(
            f"Excluded as summaries, not genes: {format_list(ids[index] for index in summary_indices)}."
        )
    if unnamed_indices:
        notes.append(f"Genes excluded for having no id: {len(unnamed_indices):,}.")
    kept = [index for index in range(len(ids)) if index not in removed]
    return _take_columns_in_place(values, kept), samples, genes.take(kept), notes


def _take_columns_in_place(values: Floats, kept: Sequence[int]) -> Floats:
    """Reuse the array's memory. In row order, no write reaches a row that is still to be read."""
    result = values.reshape(-1)[: len(values) * len(kept)].reshape(len(values), len(kept))
    indices = np.array(kept)
    for target, source in zip(result, values, strict=True):
        target[:] = source[indices]
    return result
