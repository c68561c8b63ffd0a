"""Cross-validation, with calibration nested inside it.

A held-out sample's threshold and probability must come from fits that never saw it. So the folds of a round form
up to five blocks, and each pair of blocks is held out once: the fits without block b and one other give scores for
everything outside b. That is a full inner cross-validation at half its usual cost.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from phenosift_server.engine.decision.rule import DecisionRule
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.metrics.performance import Predictions
from phenosift_server.engine.model_selection.fold_evaluation import (
    FoldResult,
    Split,
    ValidationPlan,
    build_test_splits,
    compute_test_statistic,
    evaluate_fold,
)
from phenosift_server.engine.outcomes.base import Outcome
from phenosift_server.engine.types import Flags, Floats, Indices, Record

_BLOCK_COUNT = 5

FoldResults = dict[bytes, FoldResult]  # by the mask of the held-out samples


class Round(Record, frozen=True):
    """Every sample held out once. A fold lies within one block."""

    folds: Indices
    blocks: Indices


class CrossValidation(Record, frozen=True):
    """The predictions of all rounds, each round in sample order."""

    predictions: Predictions
    outcome: Outcome  # with an entry for each prediction
    probabilities: Floats  # contrasts × predictions
    repeats: Indices  # of each prediction
    folds: Indices  # of each prediction, within its round
    selection_frequency: Floats  # contrasts × genes: the fraction of folds whose model used the gene
    empty_fraction: float  # of the fits that gave no model
    test_statistic: float  # what the permutation test compares


def calibrate_and_validate(
    plan: ValidationPlan, executor: TaskExecutor
) -> tuple[DecisionRule, CrossValidation | None]:
    """Return the final model's rule, which rests on the first round alone, and its validation if that is on."""
    parameters = plan.pipeline.config.validation
    first_folds = plan.assign_folds(plan.outcome, 0)
    rounds = _plan_rounds(plan) if parameters.validate else []
    splits = {mask.tobytes(): Split(np.flatnonzero(mask)) for mask in _iterate_masks(first_folds)}
    for validation_round in rounds:
        for mask in _iterate_masks(validation_round.folds):
            splits[mask.tobytes()] = Split(np.flatnonzero(mask), parameters.decline_novel)
    for validation_round in rounds:
        for block, other_block in combinations(_iterate_masks(validation_round.blocks), 2):
            splits.setdefault((block | other_block).tobytes(), Split(np.flatnonzero(block | other_block)))
    test_splits = build_test_splits(first_folds) if rounds and parameters.permutations else []
    stage = "cross-validation" if rounds else "calibration"
    results = list(executor.map(evaluate_fold, plan, [*splits.values(), *test_splits], stage=stage))
    fold_results = dict(zip(splits, results, strict=False))
    rule = _fit_rule(plan, fold_results, first_folds, np.zeros(len(first_folds), np.bool_))
    if not rounds:
        return rule, None
    test_results = results[len(splits) :]
    statistic = compute_test_statistic(plan.outcome, first_folds, test_results) if test_results else np.nan
    return rule, _summarize_rounds(plan, fold_results, rounds, statistic)


def _plan_rounds(plan: ValidationPlan) -> list[Round]:
    parameters = plan.pipeline.config.validation
    if parameters.leave_one_out:
        return [Round(plan.pipeline.subjects, plan.assign_folds(plan.outcome, 0) % _BLOCK_COUNT)]
    assignments = (plan.assign_folds(plan.outcome, repeat) for repeat in range(parameters.repeats))
    return [Round(folds, folds % _BLOCK_COUNT) for folds in assignments]


def _iterate_masks(partition: Indices) -> Iterator[Flags]:
    return (partition == part for part in range(partition.max() + 1))


def _fit_rule(
    plan: ValidationPlan, results: FoldResults, partition: Indices, is_unseen: Flags
) -> DecisionRule:
    """The rule from fits and scores that involve none of the samples `is_unseen`."""
    scores = np.full((len(plan.outcome.get_contrasts()), len(partition)), np.nan)
    for mask in _iterate_masks(partition):
        if not is_unseen[mask].any():
            is_held_out = mask | is_unseen
            scores[:, mask] = results[is_held_out.tobytes()].scores[:, mask[is_held_out]]
    return plan.outcome.fit_decision_rule(scores, ~is_unseen, plan.pipeline.config.validation)


def _predict_round(
    plan: ValidationPlan, results: FoldResults, validation_round: Round
) -> tuple[Floats, Floats, Indices]:
    """One round's scores, probabilities and calls."""
    sample_count = len(validation_round.folds)
    scores, probabilities = np.empty((2, len(plan.outcome.get_contrasts()), sample_count))
    votes, calls = np.empty(scores.shape, np.int64), np.empty(sample_count, np.int64)
    is_novel = np.empty(sample_count, np.bool_)
    for mask in _iterate_masks(validation_round.folds):
        result = results[mask.tobytes()]
        scores[:, mask], votes[:, mask], is_novel[mask] = result.scores, result.votes, result.is_novel
    for block in _iterate_masks(validation_round.blocks):
        rule = _fit_rule(plan, results, validation_round.blocks, block)
        decision = rule.decide(scores[:, block], votes[:, block], is_novel[block])
        probabilities[:, block], calls[block] = decision.probabilities, decision.calls
    return scores, probabilities, calls


def _compute_variance_inflation(subject_count: int) -> float:
    """How much more a cross-validated AUC varies than an independent cohort's.

    Each sample helps to train the model that scores another, and the reverse, which doubles the variance near
    chance. The factor is lower for a few subjects, whose AUC has too few possible values to vary that much.
    """
    return max(1.0, 2 - 5 / subject_count)


def _summarize_rounds(
    plan: ValidationPlan, results: FoldResults, rounds: list[Round], statistic: float
) -> CrossValidation:
    pipeline, sample_count = plan.pipeline, len(plan.outcome.strata)
    round_predictions = (_predict_round(plan, results, validation_round) for validation_round in rounds)
    scores, probabilities, calls = map(np.hstack, zip(*round_predictions, strict=True))
    repeats, rows = np.divmod(np.arange(len(calls)), sample_count)
    folds = np.concatenate([validation_round.folds for validation_round in rounds])
    masks = (mask for validation_round in rounds for mask in _iterate_masks(validation_round.folds))
    outer_results = [results[mask.tobytes()] for mask in masks]
    selection_counts = np.zeros((len(scores), pipeline.values.shape[1]))
    for result in outer_results:
        for counts, genes in zip(selection_counts, result.used_genes, strict=True):
            counts[genes] += 1
    predictions = Predictions(
        pipeline.subjects[rows],
        scores,
        calls,
        None if pipeline.config.validation.leave_one_out else repeats * plan.fold_count + folds,
        sample_count,
        _compute_variance_inflation(pipeline.subjects.max() + 1),
        penalize_unscored=True,
    )
    empty_fraction = float(
        np.mean([not len(genes) for result in outer_results for genes in result.used_genes])
    )
    frequencies = selection_counts / len(outer_results)
    return CrossValidation(
        predictions,
        plan.outcome.take(rows),
        probabilities,
        repeats,
        folds,
        frequencies,
        empty_fraction,
        statistic,
    )
