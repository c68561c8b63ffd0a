"""New samples on their way into a model: aligned by id, transformed, and checked."""

import threading
from collections.abc import Iterable

import numpy as np

from phenosift.core.errors import format_list
from phenosift_server.engine.decision.rule import MAX_MISSING_FRACTION
from phenosift_server.engine.model.predictor import Predictor
from phenosift_server.engine.preprocessing.alignment import (
    Alignment,
    align_genes,
    disambiguate_gene_ids,
    index_ids,
)
from phenosift_server.engine.preprocessing.scaling import compute_probe_stride
from phenosift_server.engine.preprocessing.transformer import Sample, UnusableSample
from phenosift_server.engine.types import Flags, Floats, Indices, Record

_CACHED_LAYOUT_COUNT = 8


class Layout(Record, frozen=True):
    """What one list of gene ids means to the model."""

    column_ids: tuple[str, ...]
    alignment: Alignment
    rejection_reason: str  # for every sample with these columns


class PreprocessedSample(Record, frozen=True):
    """One sample, ready to be scored."""

    values: Floats  # of the input genes
    is_imputed: Flags  # for each of them; a non-detection is not imputed
    filled_zero_count: int  # how many of the imputed genes were 0
    rejection_reason: str  # why it is out of distribution, or ""


class SamplePreprocessor:
    """Handles each sample from its own values alone. Thread-safe."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._gene_indices = predictor, index_ids(predictor.gene_ids)
        self.input_genes, self.used_genes = predictor.get_input_genes(), predictor.get_used_genes()
        self._detection_genes = predictor.get_detection_genes()
        self.is_imputable = np.isin(self.input_genes, np.setdiff1d(self.used_genes, self._detection_genes))
        self._used_positions = np.searchsorted(self.input_genes, self.used_genes)
        gene_count = len(predictor.gene_ids)
        probes = np.arange(0, gene_count if predictor.rule.novelty else 0, compute_probe_stride(gene_count))
        self._output_genes = np.concatenate([self.input_genes, probes])
        steps = predictor.transformers
        boundary = max((index + 1 for index, step in enumerate(steps) if not step.is_elementwise), default=0)
        self._whole_sample_steps, self._elementwise_steps = steps[:boundary], steps[boundary:]
        self._layouts: list[Layout] = []
        self._lock = threading.Lock()

    def get_layout(self, column_ids: tuple[str, ...]) -> Layout:
        """Return the layout of a matrix with these columns. Recent ones are cached, since hashing the ids is slow."""
        for layout in (layouts := self._layouts):
            if layout.column_ids is column_ids:
                return layout
        cached = next((layout for layout in layouts if layout.column_ids == column_ids), None)
        alignment = (
            cached.alignment if cached else align_genes(disambiguate_gene_ids(column_ids), self._gene_indices)
        )
        layout = Layout(column_ids, alignment, self._check_absent_genes(column_ids, alignment.absent_genes))
        with self._lock:
            other_layouts = [other for other in self._layouts if other is not cached]
            self._layouts = [layout, *other_layouts[: _CACHED_LAYOUT_COUNT - 1]]
        return layout

    def preprocess_sample(self, layout: Layout, row: Floats) -> PreprocessedSample:
        """Preprocess one `row` of a matrix with this `layout`.

        Raises:
            UnusableSample: No score would mean anything.
        """
        if layout.rejection_reason:
            raise UnusableSample(layout.rejection_reason)
        sample = Sample(layout.alignment.gather_genes(row), self._predictor.gene_ids, self.used_genes)
        is_zero = sample.values.take(self.input_genes) == 0
        for transformer in self._whole_sample_steps:
            transformer.transform(sample)
        sample.values = sample.values.take(self._output_genes)
        for transformer in self._elementwise_steps:
            transformer.transform(sample)
        values, probes = sample.values[: len(self.input_genes)], sample.values[len(self.input_genes) :]
        is_imputed = np.isnan(values) & self.is_imputable
        filled_zero_count = int(np.count_nonzero(is_imputed & is_zero))
        if np.count_nonzero(is_imputed) > MAX_MISSING_FRACTION * len(self.used_genes):
            raise UnusableSample(self.describe_missing_genes(is_imputed, filled_zero_count))
        reason, novelty = sample.rejection_reason, self._predictor.rule.novelty
        if novelty and not reason:
            used_values = values.take(self._used_positions)
            reason = novelty.get_rejection_reason(used_values, probes, suspect_units=sample.suspect_units)
        return PreprocessedSample(values, is_imputed, filled_zero_count, reason)

    def describe_missing_genes(self, is_imputed: Flags, filled_zero_count: int) -> str:
        """Return a sentence that counts and names the model genes that a sample lacks."""
        zeros = (
            f" ({filled_zero_count} of them 0, which training makes implausible)" if filled_zero_count else ""
        )
        return (
            f"It lacks {np.count_nonzero(is_imputed)} of the model's {len(self.used_genes)} genes{zeros}: "
            f"{self._list_genes(self.input_genes[is_imputed])}."
        )

    def _check_absent_genes(self, column_ids: tuple[str, ...], absent_genes: Indices) -> str:
        if len(self.used_genes) and np.isin(self.used_genes, absent_genes).all():
            model_ids = self._list_genes(self.used_genes)
            return (
                f"It lacks all of the model's {len(self.used_genes)} genes: {model_ids}. Its gene "
                f"ids are {format_list(column_ids, 3)}; use the same kind of id as in training."
            )
        if len(unmeasured_genes := np.intersect1d(absent_genes, self._detection_genes)):
            return (
                f"It has no column for {self._list_genes(unmeasured_genes)}, which the model uses for being detected "
                "at all. Add the column, with a missing value where the gene was not detected."
            )
        return ""

    def _list_genes(self, genes: Iterable[int]) -> str:
        return format_list((self._predictor.gene_ids[gene] for gene in genes), 20)
