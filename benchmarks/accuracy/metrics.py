"""Performance metrics, computed identically for every method. A higher score means more like a case."""

from collections.abc import Collection, Hashable

import numpy as np

from benchmarks.accuracy.tasks import FOLDS, Flags, Floats


def penalise_declined(scores: Floats, is_case: Flags, declined: Flags) -> Floats:
    """Scores that put a declined case below every sample, and a declined control above."""
    return np.where(declined | np.isnan(scores), np.where(is_case, -np.inf, np.inf), scores)


def compute_auc(scores: Floats, is_case: Flags) -> float:
    """Return the fraction of case-control pairs in the right order. A tie or a missing score counts 1/2."""
    cases, controls = scores[is_case, None], scores[~is_case]
    return float(0.5 + ((cases > controls).mean() - (cases < controls).mean()) / 2)


def compute_best_error(scores: Floats, is_case: Flags) -> float:
    """False-positive plus false-negative rate at the best threshold. An infinite score is never crossed."""
    thresholds = np.append(scores[np.isfinite(scores)], np.finfo(float).min)[:, None]
    called = scores > thresholds
    return float((called[:, ~is_case].mean(axis=1) + 1 - called[:, is_case].mean(axis=1)).min())


def compute_recall_and_precision(
    selected: Collection[Hashable], expected: Collection[Hashable]
) -> tuple[float, float]:
    """Return the recall and precision of `selected`; the precision of an empty selection is 0."""
    hits = len(set(selected) & set(expected))
    return hits / len(set(expected)), hits / max(len(set(selected)), 1)


def compute_between_task_se(differences: Floats) -> float | None:
    """The standard error of the mean of paired differences (tasks × folds), tasks being the unit."""
    if len(differences) < 2:
        return None
    return float(differences.mean(axis=1).std(ddof=1) / np.sqrt(len(differences)))


def compute_within_task_se(differences: Floats) -> float:
    """The same for these very tasks, with Nadeau and Bengio's correction for folds that share samples."""
    tasks, folds = differences.shape
    variances = differences.var(axis=1, ddof=1) * (1 / folds + 1 / (FOLDS - 1))
    return float(np.sqrt(variances.sum()) / tasks)
