"""Summarize how a dataset was read, so that it can be checked before a run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenosift.core.dataset import Dataset
from phenosift.core.errors import format_list
from phenosift.core.escaping import escape_control_characters
from phenosift.core.labels import group_spellings, normalize_label
from phenosift.core.scale import detect_scale

_MAX_CLASS_COUNT = 20


@dataclass(frozen=True)
class Label:
    """A column that could be the label. `counts` has the size of each class, largest first."""

    column: str
    counts: dict[str, int]
    unlabelled: int


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`. Printing it gives the output of `phenosift inspect`.

    `repeated_genes` has the number of occurrences of each repeated id. `other_columns` cannot be the label.
    """

    format: str
    samples: int
    genes: int
    orientation: str
    scale: str
    minimum: float | None
    maximum: float | None
    missing_values: int
    infinite_values: int
    empty_samples: tuple[str, ...]
    constant_genes: int
    first_samples: tuple[str, ...]
    first_genes: tuple[str, ...]
    repeated_genes: dict[str, int]
    gene_annotations: tuple[str, ...]
    set_aside: tuple[str, ...]
    labels: tuple[Label, ...]
    other_columns: tuple[str, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(
            f"{name:<16}{escape_control_characters(text)}" for name, text in self._format_fields() if text
        )

    def _format_fields(self) -> Iterator[tuple[str, str]]:
        value_range = "" if self.minimum is None else f", from {self.minimum:,.7g} to {self.maximum:,.7g}"
        missing_fraction = self.missing_values / max(self.samples * self.genes, 1)
        yield "Format", self.format
        yield "Shape", f"{self.samples:,} samples × {self.genes:,} genes"
        yield "Orientation", self.orientation
        yield "Samples", format_list(self.first_samples) + ", …" * (self.samples > len(self.first_samples))
        yield "Genes", format_list(self.first_genes) + ", …" * (self.genes > len(self.first_genes))
        yield "Scale", self.scale + value_range
        yield (
            "Missing values",
            f"{self.missing_values:,} ({missing_fraction:.2%})" if self.missing_values else "none",
        )
        yield "Infinite values", f"{self.infinite_values:,}" if self.infinite_values else ""
        yield "Empty samples", format_list(self.empty_samples)
        yield "Constant genes", f"{self.constant_genes:,}" if self.constant_genes else ""
        yield "Repeated genes", format_list(self.repeated_genes) or "none"
        yield "Genes have", ", ".join(self.gene_annotations)
        yield "Set aside", format_list(self.set_aside, 12) or "none"
        yield "Labels", "" if self.labels else "none; give a sample sheet with a column of classes"
        for label in self.labels:
            counts = [f"{format_list([name])} {count:,}" for name, count in label.counts.items()]
            counts += [f"unlabelled {label.unlabelled:,}"] if label.unlabelled else []
            yield "Label", f"{format_list([label.column])}: {', '.join(counts)}"
        yield "Other columns", format_list(self.other_columns, 20)
        yield from (("Note", note) for note in self.notes)


def inspect(dataset: Dataset) -> Inspection:
    """Summarize a dataset.

    Args:
        dataset: The result of `phenosift.read`.

    Returns:
        Its shape, scale, missing values, candidate labels and notes.
    """
    values = dataset.expression.to_numpy(dtype=np.float64)
    samples, genes = ([str(name) for name in ids] for ids in dataset.expression.axes)
    gene_minima, gene_maxima = np.full(len(genes), np.inf), np.full(len(genes), -np.inf)
    missing_counts, infinite_count = [], 0
    # Row by row, so that no mask is as large as the matrix.
    for row in values:
        is_finite = np.isfinite(row)
        missing_counts.append(int(np.count_nonzero(np.isnan(row))))
        infinite_count += len(row) - int(np.count_nonzero(is_finite)) - missing_counts[-1]
        np.minimum(gene_minima, row, out=gene_minima, where=is_finite)
        np.maximum(gene_maxima, row, out=gene_maxima, where=is_finite)
    has_values = bool((gene_minima <= gene_maxima).any())
    labels = {str(column): _summarize_label(str(column), cells) for column, cells in dataset.samples.items()}
    return Inspection(
        format=dataset.format,
        samples=len(samples),
        genes=len(genes),
        orientation=dataset.orientation,
        scale=detect_scale(values),
        minimum=float(gene_minima.min()) if has_values else None,
        maximum=float(gene_maxima.max()) if has_values else None,
        missing_values=sum(missing_counts),
        infinite_values=infinite_count,
        empty_samples=tuple(
            name for name, count in zip(samples, missing_counts, strict=True) if count == len(genes)
        ),
        constant_genes=int(np.count_nonzero(gene_minima == gene_maxima)) if len(samples) > 1 else 0,
        first_samples=tuple(samples[:3]),
        first_genes=tuple(genes[:3]),
        repeated_genes={gene: count for gene, count in Counter(genes).items() if count > 1},
        gene_annotations=tuple(map(str, dataset.genes.columns)),
        set_aside=dataset.set_aside,
        labels=tuple(label for label in labels.values() if label),
        other_columns=tuple(column for column, label in labels.items() if not label),
        notes=dataset.notes,
    )


def _summarize_label(column: str, cells: "pd.Series[str]") -> Label | None:
    """Return None unless the column has a few classes and is not an id. Classes are spelled as in a run."""
    texts = [str(cell) for cell in cells.dropna()]
    class_spellings = group_spellings(texts)
    class_sizes = Counter(key for text in texts if (key := normalize_label(text)))
    if not 2 <= len(class_sizes) <= _MAX_CLASS_COUNT or len(class_sizes) == class_sizes.total() > 2:
        return None
    counts = {class_spellings[key][0]: size for key, size in class_sizes.most_common()}
    return Label(column, counts, len(cells) - class_sizes.total())
