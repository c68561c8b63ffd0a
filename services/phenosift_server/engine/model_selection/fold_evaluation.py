"""The tasks that fit the pipeline without some samples, with the real labels or permuted ones."""

from collections.abc import Sequence

import numpy as np

from phenosift_server.engine.decision.novelty import fit_novelty_detector
from phenosift_server.engine.decision.rule import MAX_MISSING_FRACTION, get_votes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.model_selection.permutation import PermutationScheme
from phenosift_server.engine.model_selection.pipeline import Pipeline
from phenosift_server.engine.model_selection.splitters import MIN_SUBJECT_COUNT, assign_folds
from phenosift_server.engine.outcomes.base import Outcome
from phenosift_server.engine.preprocessing.scaling import compute_probe_stride
from phenosift_server.engine.types import DECLINED, Flags, Floats, Indices, Record, TrainingSet

_FOLD_STREAM, _PERMUTATION_STREAM = range(2)


class ValidationPlan(Record, frozen=True):
    """What every task is sent."""

    pipeline: Pipeline
    outcome: Outcome
    permutation_scheme: PermutationScheme
    fold_count: int

    def assign_folds(self, outcome: Outcome, repeat: int) -> Indices:
        """Return each sample's fold in this `repeat`, stratified by `outcome`."""
        random = np.random.default_rng([self.pipeline.config.validation.seed, _FOLD_STREAM, repeat])
        return assign_folds(outcome.strata, self.pipeline.subjects, self.fold_count, random)

    def permute_outcome(self, permutation_index: int) -> Outcome:
        """Return the outcome under one permutation of the labels."""
        random = np.random.default_rng(
            [self.pipeline.config.validation.seed, _PERMUTATION_STREAM, permutation_index]
        )
        return self.outcome.take(self.permutation_scheme.draw_permutation(random))


class Split(Record, frozen=True):
    """Samples to hold out."""

    rows: Indices
    check_novelty: bool = False
    # The permutation test keeps the values fixed, whatever the labels, so that it is exact and fast.
    is_for_test: bool = False


class FoldResult(Record, frozen=True):
    """How the models fitted without some samples see them."""

    scores: Floats  # contrasts × samples; NaN where a fold gave no model
    votes: Indices
    is_novel: Flags
    used_genes: tuple[Indices, ...]  # of each contrast's model


class NullStatistic(Record, frozen=True):
    """A permutation's result."""

    value: float


def evaluate_fold(plan: ValidationPlan, split: Split, executor: TaskExecutor) -> FoldResult:
    """Fit without the samples of `split`, and score them."""
    if split.is_for_test:
        return _fit_and_score(plan.pipeline, plan.outcome, split, executor)
    training_rows = np.delete(np.arange(len(plan.outcome.strata)), split.rows)
    with plan.pipeline.restrict_to_fold(training_rows, executor) as pipeline:
        return _fit_and_score(pipeline, plan.outcome, split, executor)


def build_test_splits(folds: Indices) -> list[Split]:
    """Return the splits of the permutation test's one round of `folds`."""
    return [Split(np.flatnonzero(folds == fold), is_for_test=True) for fold in range(folds.max() + 1)]


def compute_test_statistic(outcome: Outcome, folds: Indices, results: Sequence[FoldResult]) -> float:
    """Return the outcome's statistic of the `results` of `build_test_splits`, before calibration and novelty."""
    order = np.argsort(folds, kind="stable")
    scores = np.hstack([np.where(result.votes == DECLINED, np.nan, result.scores) for result in results])
    return outcome.take(order).compute_statistic(scores, folds[order])


def evaluate_permutation(
    plan: ValidationPlan, permutation_index: int, executor: TaskExecutor
) -> NullStatistic:
    """Return the test statistic under one permutation. Folds are resampled, as they would be for such labels."""
    outcome = plan.permute_outcome(permutation_index)
    folds = plan.assign_folds(outcome, 0)
    results = [_fit_and_score(plan.pipeline, outcome, split, executor) for split in build_test_splits(folds)]
    return NullStatistic(compute_test_statistic(outcome, folds, results))


def evaluate_permuted_findings(
    plan: ValidationPlan, task: tuple[int, int], executor: TaskExecutor
) -> NullStatistic:
    """Return the estimator's own statistic for `task`: the index of a contrast, and that of a permutation."""
    contrast, permutation_index = task
    pipeline = plan.pipeline
    training = list(pipeline.build_training_sets(plan.permute_outcome(permutation_index)))[contrast]
    return NullStatistic(
        pipeline.estimator.compute_test_statistic(pipeline.select_genes(training, executor), executor)
    )


def _fit_and_score(pipeline: Pipeline, outcome: Outcome, split: Split, executor: TaskExecutor) -> FoldResult:
    rows, values = split.rows, pipeline.values
    is_training = np.ones(len(values), np.bool_)
    is_training[rows] = False
    scores, votes, used_genes, detection_genes = [], [], [], []
    for training in pipeline.build_training_sets(outcome, is_training):
        executor.raise_if_cancelled()
        detection_genes.append(training.detection.genes)
        if _has_enough_subjects(training):
            model = pipeline.fit(training, executor, "order" if split.is_for_test else "scores")
            output = model.score(training.values[rows[:, None], model.genes])
            scores.append(output.score)
            votes.append(get_votes(output))
            used_genes.append(model.get_used_genes())
        else:
            scores.append(np.full(len(rows), np.nan))
            votes.append(np.full(len(rows), DECLINED))
            used_genes.append(rows[:0])
    result = FoldResult(np.array(scores), np.array(votes), np.zeros(len(rows), np.bool_), tuple(used_genes))
    if not len(pipeline.matrix.incomplete_genes) and not split.check_novelty:
        return result
    model_genes = np.unique(np.concatenate(used_genes))
    held_out_values = values[rows[:, None], model_genes]
    is_imputed = np.isnan(held_out_values) & ~np.isin(model_genes, np.concatenate(detection_genes))
    is_unscorable = is_imputed.sum(axis=1) > MAX_MISSING_FRACTION * len(model_genes)
    result.scores[:, is_unscorable], result.votes[:, is_unscorable] = np.nan, DECLINED
    if split.check_novelty:
        detector = fit_novelty_detector(values, np.flatnonzero(is_training), outcome.strata, model_genes)
        samples = zip(held_out_values, values[rows, :: compute_probe_stride(values.shape[1])], strict=True)
        result.is_novel[:] = [bool(detector.get_rejection_reason(*sample)) for sample in samples]
    return result


def _has_enough_subjects(training: TrainingSet) -> bool:
    classes = training.subjects[training.is_case], training.subjects[~training.is_case]
    return all(len(set(subjects.tolist())) >= MIN_SUBJECT_COUNT for subjects in classes)
