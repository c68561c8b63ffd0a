"""The permutation tests, and whether a model may be called validated."""

import math
from collections.abc import Sequence

from phenosift.core.subgroups import SIGNIFICANCE_LEVEL
from phenosift.v1 import results_pb2
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.model_selection.cross_validation import CrossValidation
from phenosift_server.engine.model_selection.fold_evaluation import (
    ValidationPlan,
    evaluate_permutation,
    evaluate_permuted_findings,
)
from phenosift_server.engine.model_selection.permutation import compute_sequential_p, run_sequential_test
from phenosift_server.engine.types import Floats


def run_permutation_test(plan: ValidationPlan, observed_statistic: float, executor: TaskExecutor) -> Floats:
    """Return the held-out statistic under each permutation that the sequential test needs."""
    indices = range(plan.pipeline.config.validation.permutations)
    results = executor.map(evaluate_permutation, plan, indices, stage="permutations")
    return run_sequential_test(observed_statistic, (result.value for result in results))


def compute_finding_p_values(
    plan: ValidationPlan, contrast: int, executor: TaskExecutor, statistics: list[float]
) -> list[float | None]:
    """Return for each finding's statistic the chance that permuted labels give any as large; None if untested."""
    parameters = plan.pipeline.config.validation
    if not (statistics and parameters.validate and parameters.permutations):
        return [None] * len(statistics)
    tasks = [(contrast, index) for index in range(parameters.permutations)]
    stage = "pattern permutations" + (f" {contrast + 1}" if len(plan.outcome.get_contrasts()) > 1 else "")
    results = executor.map(evaluate_permuted_findings, plan, tasks, stage=stage)
    null_statistics = run_sequential_test(max(statistics), (result.value for result in results))
    return [compute_sequential_p(statistic, null_statistics) for statistic in statistics]


def decide_verdict(
    plan: ValidationPlan,
    cross_validation: CrossValidation,
    null_statistics: Floats,
    rejection_reasons: Sequence[str],
) -> results_pb2.Validation:
    """Return the summary of a validation.

    Args:
        plan: What was validated.
        cross_validation: The held-out predictions.
        null_statistics: The result of `run_permutation_test`.
        rejection_reasons: Sentences on whatever rules out `validated` regardless of the metrics.
    """
    performance = cross_validation.outcome.measure_performance(cross_validation.predictions)
    validation = results_pb2.Validation(
        scheme=_describe_scheme(plan), performance=performance, permutations=len(null_statistics)
    )
    interval = f"95% interval {performance.auc_low:.2f} to {performance.auc_high:.2f}"
    summary = f"Held-out AUC is {performance.auc:.2f} ({interval})"
    if len(null_statistics):
        validation.p_value = compute_sequential_p(cross_validation.test_statistic, null_statistics)
        validation.permutation_auc = cross_validation.test_statistic
        summary += f", with p = {validation.p_value:.2g} against permuted labels"
    can_reach_level = plan.pipeline.config.validation.permutations + 1 >= 1 / SIGNIFICANCE_LEVEL
    failures = {
        "Most held-out samples were not called.": performance.declined > 0.5,
        "The interval does not rule out chance.": performance.auc_low <= 0.5,
        "Permuted labels do as well too often.": can_reach_level and validation.p_value > SIGNIFICANCE_LEVEL,
        f"Too few permutations were requested to reach p ≤ {SIGNIFICANCE_LEVEL}.": not can_reach_level,
    }
    rejection_reasons = [*rejection_reasons, *(sentence for sentence, applies in failures.items() if applies)]
    sentences = [f"{summary}.", *rejection_reasons]
    if performance.declined >= 0.005:
        sentences.append(f"{performance.declined:.0%} of held-out samples were declined.")
    if cross_validation.empty_fraction:
        sentences.append(f"{math.ceil(100 * cross_validation.empty_fraction)}% of the folds gave no model.")
    validation.verdict, validation.reason = (
        "not_validated" if rejection_reasons else "validated",
        " ".join(sentences),
    )
    return validation


def _describe_scheme(plan: ValidationPlan) -> str:
    parameters, subjects = plan.pipeline.config.validation, plan.pipeline.subjects
    is_grouped = subjects.max() + 1 < len(subjects)
    if parameters.leave_one_out:
        return "leave-one-subject-out" if is_grouped else "leave-one-out"
    return f"stratified {plan.fold_count}-fold × {parameters.repeats}" + (
        ", subjects kept whole" if is_grouped else ""
    )
