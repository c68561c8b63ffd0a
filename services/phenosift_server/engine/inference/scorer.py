"""Applies a trained model: classifies new samples, explains one, or evaluates a labelled cohort."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from phenosift.core.design import join_labels
from phenosift.core.errors import InvalidInput, NotFound, format_list
from phenosift.core.labels import format_unmatched_ids
from phenosift.core.matrix import Matrix
from phenosift.core.schemas import EXPLANATION
from phenosift.v1 import results_pb2
from phenosift_server.engine.decision.imputation_cost import ImputationCost
from phenosift_server.engine.decision.rule import get_votes
from phenosift_server.engine.inference.inference_preprocessing import SamplePreprocessor
from phenosift_server.engine.metrics.performance import Predictions
from phenosift_server.engine.model.predictor import Predictor
from phenosift_server.engine.model.tables import concatenate_parts
from phenosift_server.engine.outcomes.classes import ClassOutcome
from phenosift_server.engine.preprocessing.transformer import UnusableSample, invert_transformers
from phenosift_server.engine.types import DECLINED, Columns, Flags, Floats, Indices, Record


class Calls(Record, frozen=True):
    """An entry per sample, in the matrix's order. With several cases, score and probability are the best case's."""

    sample: list[str]
    call: list[str | None]
    score: list[float | None]
    probability: list[float | None]
    reason: list[str | None]
    pattern: list[int | None]  # numbered from 1, as in the patterns table
    case_scores: dict[str, list[float | None]]  # empty for one case
    case_probabilities: dict[str, list[float | None]]  # likewise
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evaluation:
    """A model's performance on a cohort."""

    performance: results_pb2.Performance
    calls: Calls
    notes: tuple[str, ...]


class _Batch(Record, frozen=True):
    """The preprocessed samples of one request."""

    values: Floats  # samples × input genes
    is_usable: Flags
    is_rejected: Flags
    reasons: list[str]  # why a sample is rejected, or else which genes it lacks
    notes: tuple[str, ...]


class ModelScorer:
    """Build one for each loaded model. Thread-safe.

    Raises:
        ValueError: The parts of `predictor` do not fit together.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, models = predictor, [contrast.model for contrast in predictor.contrasts]
        self._empty_reason = next((model.empty_reason for model in models if model.empty_reason), "")
        try:
            predictor.check_consistency()
            self._preprocessor = preprocessor = SamplePreprocessor(predictor)
            self._model_columns = [np.searchsorted(preprocessor.input_genes, model.genes) for model in models]
            self._imputation_cost = ImputationCost(
                predictor.probe_samples,
                preprocessor.is_imputable,
                lambda values: self._score_samples(values)[0],
                predictor.rule.calibrations,
            )
            self._run_self_check()
        except (IndexError, TypeError, ArithmeticError) as error:
            raise ValueError(str(error)) from error

    def classify(self, matrix: Matrix) -> Calls:
        """Call or decline each sample of `matrix`."""
        return self._classify_matrix(matrix)[0]

    def explain(self, matrix: Matrix, sample_id: str) -> pa.Table:
        """Return what each gene adds to one sample's score, largest first, as `schemas.EXPLANATION`.

        Raises:
            NotFound: `matrix` has no such sample.
            InvalidInput: The sample has no score.
        """
        if sample_id not in matrix.samples:
            raise NotFound(
                f"The matrix has no sample {format_unmatched_ids([sample_id], matrix.samples)}.",
                "UNKNOWN_SAMPLE",
            )
        row = matrix.values[matrix.samples.index(sample_id)]
        try:
            sample = self._preprocessor.preprocess_sample(self._preprocessor.get_layout(matrix.genes), row)
        except UnusableSample as error:
            raise InvalidInput(
                f"Sample {format_list([sample_id])} has no score. {error}", "SAMPLE_NOT_SCORED"
            ) from None
        parts = self._explain_values(sample.values)
        magnitudes = np.abs(np.concatenate([part["contribution"] for part in parts]))
        return concatenate_parts(EXPLANATION, parts).take(np.argsort(-magnitudes, kind="stable"))

    def evaluate(self, matrix: Matrix, labels: Mapping[str, str]) -> Evaluation:
        """Measure the model on a cohort with `labels` by sample id, fitting nothing.

        The AUC is that of the scores. In the other metrics a declined sample is an error.

        Raises:
            InvalidInput: The labels are not the model's, or no labelled sample has a score.
        """
        notes: list[str] = []
        spec = self._predictor.rule.spec
        labels = join_labels(matrix.samples, labels, "the label", notes)
        class_by_label = spec.match_labels(labels, notes)
        classes = np.array([class_by_label.get(labels.get(sample, ""), -1) for sample in matrix.samples])
        rows = self._exclude_training_samples(matrix, np.flatnonzero(classes >= 0), notes)
        calls, scores, called_classes = self._classify_matrix(matrix)
        if unscored_rows := rows[np.isnan(scores[:, rows]).all(axis=0)].tolist():
            cause = Counter(calls.reason[row] for row in unscored_rows).most_common(1)[0][0]
            if len(unscored_rows) == len(rows):
                raise InvalidInput(
                    f"None of the {len(rows):,} labelled samples has a score. {cause}", "NOTHING_SCORED"
                )
            notes.append(
                f"Samples without a score, left out of the AUC ({len(unscored_rows):,}). For example: {cause}"
            )
        predictions = Predictions(
            rows, scores[:, rows], called_classes[rows], None, len(rows), 1.0, penalize_unscored=False
        )
        performance = ClassOutcome(classes[rows], spec.class_names, spec).measure_performance(predictions)
        return Evaluation(performance, calls, (*notes, *calls.notes))

    def match_training_samples(self, matrix: Matrix) -> tuple[Flags, Flags]:
        """Return which samples of `matrix` have the values of a training sample, and which have the id of one."""
        fingerprints, alignment = (
            self._predictor.fingerprints,
            self._preprocessor.get_layout(matrix.genes).alignment,
        )
        training_ids = set(fingerprints.sample_ids)
        has_training_id = np.array([sample in training_ids for sample in matrix.samples], np.bool_)
        return fingerprints.match_samples(matrix, alignment), has_training_id

    def _exclude_training_samples(self, matrix: Matrix, rows: Indices, notes: list[str]) -> Indices:
        is_duplicate, has_training_id = (flags[rows] for flags in self.match_training_samples(matrix))
        is_empty = np.array([np.isnan(matrix.values[row]).all() for row in rows], np.bool_)
        if is_duplicate.any() and (is_duplicate | is_empty).all():
            count = is_duplicate.sum()
            notes.append(
                f"The model was trained on all {count:,} samples, so this is resubstitution, not validation."
            )
            return rows
        if duplicate_ids := [matrix.samples[row] for row in rows[is_duplicate]]:
            notes.append(
                f"Training samples, left out of the metrics ({len(duplicate_ids):,}): {format_list(duplicate_ids)}."
            )
        # An array's sample ids are its row numbers.
        are_row_numbers = all(sample == str(row) for row, sample in enumerate(matrix.samples))
        if not are_row_numbers and (
            shared_ids := [matrix.samples[row] for row in rows[has_training_id & ~is_duplicate]]
        ):
            notes.append(
                f"{len(shared_ids):,} of these samples have the id of a training sample, but other values. If they are "
                f"the same specimens, the metrics are optimistic: {format_list(shared_ids)}."
            )
        return rows[~is_duplicate]

    def _classify_matrix(self, matrix: Matrix) -> tuple[Calls, Floats, Indices]:
        """The calls; and for metrics, the scores (contrasts × samples) and the classes called."""
        spec, batch = self._predictor.rule.spec, self._preprocess_matrix(matrix)
        scores, votes, patterns = self._score_samples(batch.values)
        scores[:, ~batch.is_usable], patterns[:, ~batch.is_usable] = np.nan, -1
        decision = self._predictor.rule.decide(scores, votes, batch.is_rejected)
        best = decision.best_contrasts, np.arange(len(matrix.samples))
        for index in np.flatnonzero((decision.calls == DECLINED) & ~batch.is_rejected):
            batch.reasons[index] = self._empty_reason or "It does not fall clearly within one class."
        case_names = spec.get_case_names() if len(spec.cases) > 1 else []
        calls = Calls(
            list(matrix.samples),
            [None if call == DECLINED else spec.class_names[call] for call in decision.calls.tolist()],
            _to_optional(scores[best]),
            _to_optional(decision.probabilities[best]),
            [reason or None for reason in batch.reasons],
            [pattern + 1 if pattern >= 0 else None for pattern in patterns[best].tolist()],
            {name: _to_optional(scores[index]) for index, name in enumerate(case_names)},
            {name: _to_optional(decision.probabilities[index]) for index, name in enumerate(case_names)},
            batch.notes,
        )
        return calls, scores, decision.calls

    def _preprocess_matrix(self, matrix: Matrix) -> _Batch:
        preprocessor, sample_count = self._preprocessor, len(matrix.samples)
        layout, values = (
            preprocessor.get_layout(matrix.genes),
            np.zeros((sample_count, len(preprocessor.input_genes))),
        )
        (is_usable, is_rejected), reasons = np.ones((2, sample_count), np.bool_), [""] * sample_count
        imputed_total = zero_total = 0
        for index, row in enumerate(matrix.values):
            try:
                sample = preprocessor.preprocess_sample(layout, row)
            except UnusableSample as error:
                is_usable[index], reasons[index] = False, str(error)
                continue
            reason, remark = sample.rejection_reason, ""
            if imputed_count := int(np.count_nonzero(sample.is_imputed)):
                imputed_total, zero_total = (
                    imputed_total + imputed_count,
                    zero_total + sample.filled_zero_count,
                )
                missing_genes = preprocessor.describe_missing_genes(
                    sample.is_imputed, sample.filled_zero_count
                )
                remark = f"Scored on {len(preprocessor.used_genes) - imputed_count} genes. {missing_genes}"
                if not reason and not self._imputation_cost.is_tolerable(sample.is_imputed):
                    reason = f"{missing_genes} Imputing them would change too many calls."
            values[index], is_rejected[index], reasons[index] = sample.values, bool(reason), reason or remark
        counts = {
            "Missing values of the model's genes, imputed from training": imputed_total,
            "Zeros among them, which training makes implausible as measurements": zero_total,
        }
        notes = tuple(f"{description}: {count:,}." for description, count in counts.items() if count)
        return _Batch(values, is_usable, is_rejected, reasons, notes)

    def _score_samples(self, values: Floats) -> tuple[Floats, Indices, Indices]:
        """Scores, votes and patterns, each contrasts × samples."""
        shape = len(self._model_columns), len(values)
        scores, votes, patterns = np.empty(shape), np.empty(shape, np.int64), np.full(shape, -1)
        for index, contrast in enumerate(self._predictor.contrasts):
            output = contrast.model.score(
                contrast.detection.encode(values.take(self._model_columns[index], axis=1))
            )
            scores[index], votes[index] = output.score, get_votes(output)
            if output.pattern is not None:
                patterns[index] = output.pattern
        return scores, votes, patterns

    def _explain_values(self, values: Floats) -> list[Columns]:
        predictor, parts = self._predictor, []
        to_user_units = partial(invert_transformers, predictor.transformers)
        case_names = predictor.rule.spec.get_case_names()
        for case_name, contrast, columns in zip(
            case_names, predictor.contrasts, self._model_columns, strict=True
        ):
            model, measured = contrast.model, values.take(columns)
            positions, encoded = model.get_used_positions(), contrast.detection.encode(measured)
            part = {
                "case": case_name,
                "gene": [predictor.gene_ids[gene] for gene in model.get_used_genes()],
                "value": to_user_units(measured[positions]),
                "contribution": model.compute_contributions(encoded[None])[0, positions],
                "mean_case": contrast.mean_case[positions],
                "mean_control": contrast.mean_control[positions],
            }
            parts.append(part | model.describe_sample(encoded, to_user_units))
        return parts

    def _run_self_check(self) -> None:
        """Score and explain once, so that a model whose arrays disagree fails now and not in a request."""
        values = np.zeros((2, len(self._preprocessor.input_genes)))
        self._predictor.rule.decide(*self._score_samples(values)[:2], np.zeros(2, np.bool_))
        self._explain_values(values[0])


def _to_optional(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]
