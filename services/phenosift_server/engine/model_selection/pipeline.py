"""Everything that is learned from data, as one fit. The final model, each fold and each permutation run it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from msgspec.structs import replace

from phenosift_server.engine.config import PipelineConfig
from phenosift_server.engine.estimators.base import Estimator, FitPurpose, FittedModel
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.outcomes.base import Outcome
from phenosift_server.engine.preprocessing.detection import find_differential_detection, fit_detection
from phenosift_server.engine.preprocessing.preprocessed_matrix import PreprocessedMatrix
from phenosift_server.engine.preprocessing.scaling import compute_probe_stride
from phenosift_server.engine.preprocessing.transformer import FoldTransformer, Sample
from phenosift_server.engine.statistics.moments import compute_moments
from phenosift_server.engine.types import Flags, Floats, Indices, Record, TrainingSet

# A run's memory budget has one copy of a large matrix, however many threads there are.
_LARGE_MATRIX_BYTES = 64 << 20
_large_copy_lock = threading.Lock()


class Pipeline(Record, frozen=True):
    """What all fits of a run share: the training values and the steps to fit, but not the labels."""

    config: PipelineConfig
    estimator: Estimator
    matrix: PreprocessedMatrix
    values: Floats  # `matrix.values` after the transformers
    transformer_classes: tuple[type[FoldTransformer], ...]
    subjects: Indices
    varying_genes: Indices
    missing_counts: Indices  # of each gene
    detection_candidates: Indices  # the genes with both detections and non-detections
    is_undetected: Flags  # samples × those genes
    fixed_genes: Indices | None  # of the signature that a catalog is built on
    selector: Estimator | None  # selects the estimator's genes in every fit that may not use `fixed_genes`
    selector_matrix: PreprocessedMatrix | None = None  # if the selector preprocesses otherwise

    def fit_transformers(self, rows: Indices) -> tuple["Pipeline", list[FoldTransformer]]:
        """Return the pipeline with `values` computed by transformers that learn from `rows`, and those."""
        values, transformers = self.matrix.values, []
        for transformer_class in self.transformer_classes:
            if transformer := transformer_class.fit(values, rows, self.config.preprocessing):
                transformers.append(transformer)
                values = values.copy()
                for row in values:
                    transformer.transform(sample := Sample(row, (), rows[:0]))
                    row[:] = sample.values
        return replace(self, values=values), transformers

    @contextmanager
    def restrict_to_fold(self, rows: Indices, executor: TaskExecutor) -> Iterator["Pipeline"]:
        """Provide the pipeline whose preprocessing and gene filter have learned from `rows` alone."""
        changes = {}
        for name, matrix in (("matrix", self.matrix), ("selector_matrix", self.selector_matrix)):
            if matrix and not matrix.matches_scaling(*(scaling := matrix.fit_scaling(rows))):
                changes[name] = matrix, scaling
        varying_genes = self.matrix.find_varying_genes(rows, self.varying_genes)
        needs_large_copy = (changes or self.transformer_classes) and self.values.nbytes > _LARGE_MATRIX_BYTES
        with _large_copy_lock if needs_large_copy else nullcontext():
            executor.raise_if_cancelled()
            matrices = {name: matrix.apply_scaling(*scaling) for name, (matrix, scaling) in changes.items()}
            yield replace(self, varying_genes=varying_genes, **matrices).fit_transformers(rows)[0]

    def build_training_sets(
        self, outcome: Outcome, is_training: Flags | bool = True
    ) -> Iterator[TrainingSet]:
        """Yield for each contrast of `outcome` what may be learned from the samples `is_training`."""
        for contrast in outcome.get_contrasts():
            is_used = contrast.is_member & is_training
            rows = np.flatnonzero(is_used)
            training = TrainingSet(
                self.values,
                self.matrix.scaling.output_scale,
                rows,
                contrast.is_case[rows],
                self.subjects[rows],
                self._find_usable_genes(is_used),
                self.config.validation.seed,
            )
            yield self._add_detection_genes(training) if len(self.detection_candidates) else training

    def select_genes(
        self, training: TrainingSet, executor: TaskExecutor, *, is_final: bool = False
    ) -> TrainingSet:
        """Return `training` with only the genes that the estimator may use.

        A given signature may have seen a fold's held-out samples, so all but the final fit select their own.
        """
        if self.fixed_genes is not None and (is_final or self.selector is None):
            return replace(training, genes=np.intersect1d(training.genes, self.fixed_genes))
        if self.selector is None:
            return training
        selector_training = training
        if matrix := self.selector_matrix:
            selector_training = replace(training, values=matrix.values, scale=matrix.scaling.output_scale)
        return replace(
            training, genes=np.sort(self.selector.fit(selector_training, executor, "scores").genes)
        )

    def fit(self, training: TrainingSet, executor: TaskExecutor, purpose: FitPurpose) -> FittedModel:
        """Select genes if that is a step, and fit the estimator."""
        training = self.select_genes(training, executor, is_final=purpose == "model")
        return self.estimator.fit(training, executor, purpose)

    def _add_detection_genes(self, training: TrainingSet) -> TrainingSet:
        """Make the genes whose detection differs by class usable, by encoding their non-detections in a copy."""
        units = np.unique(2 * training.subjects + training.is_case, return_index=True)[1]
        columns = find_differential_detection(
            self.is_undetected[training.rows[units]], training.is_case[units]
        )
        if not len(columns):
            return training
        genes = self.detection_candidates[columns]
        probes = training.values[training.rows, :: compute_probe_stride(training.values.shape[1])]
        typical_deviation = float(
            np.sqrt(np.median(compute_moments(probes, training.is_case).pooled_variance))
        )
        detection = fit_detection(
            genes, training.values[training.rows[:, None], genes], typical_deviation or 1.0
        )
        usable_genes = np.union1d(training.genes, genes)
        return replace(
            training, values=detection.encode(training.values), genes=usable_genes, detection=detection
        )

    def _find_usable_genes(self, is_used: Flags) -> Indices:
        max_missing_count = self.config.preprocessing.max_missing * np.count_nonzero(is_used)
        incomplete_genes = self.matrix.incomplete_genes
        genes = incomplete_genes[self.missing_counts[incomplete_genes] > max_missing_count]
        if not len(genes):
            return self.varying_genes
        missing_counts = self.missing_counts[genes]
        for row in np.flatnonzero(~is_used):
            missing_counts -= np.isnan(self.matrix.values[row, genes])
        return np.setdiff1d(self.varying_genes, genes[missing_counts > max_missing_count], assume_unique=True)
