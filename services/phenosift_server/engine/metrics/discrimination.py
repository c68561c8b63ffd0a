"""How well scores separate cases from controls. A NaN score always counts as an error."""

import numpy as np

from phenosift_server.engine.types import Flags, Floats, Indices

_NORMAL_QUANTILE = 1.959964  # of 97.5%
_AUC_GRID = np.linspace(0, 1, 2001)


def compute_auc(scores: Floats, is_case: Flags, folds: Indices | None = None) -> float:
    """Return the fraction of case-control pairs in the right order, a tie counting half; 0.5 if there is no pair.

    With `folds`, only samples of one fold are paired. Pairs across folds would compare the scores of different
    models, each of which is biased against the samples that it lacks.
    """
    if folds is None:
        folds = np.zeros(len(scores), np.int64)
    penalized = np.where(np.isnan(scores), np.where(is_case, -np.inf, np.inf), scores)
    # One key orders by fold, then by score, so one search counts the controls below each case in its fold.
    fold_starts = folds * len(scores)
    keys = fold_starts + np.searchsorted(np.sort(penalized), penalized)
    case_keys, case_starts = keys[is_case], fold_starts[is_case]
    bounds = case_starts, case_keys, case_keys + 1, case_starts + len(scores)
    before_fold, below, not_above, through_fold = np.searchsorted(np.sort(keys[~is_case]), bounds).sum(axis=1)
    pair_count = through_fold - before_fold
    return float(((below + not_above) / 2 - before_fold) / pair_count) if pair_count else 0.5


def compute_auc_interval(
    auc: float, case_count: int, control_count: int, inflation: float = 1.0
) -> tuple[float, float]:
    """Return Newcombe's 95% score interval (Statistics in Medicine 2006, method 5), which has width at 0 and 1 too.

    `inflation` multiplies the variance, for scores that are not independent.
    """
    grid, other_count = _AUC_GRID, (case_count + control_count) / 2 - 1
    dependence = 1 + other_count * ((1 - grid) / (2 - grid) + grid / (1 + grid))
    variances = inflation * grid * (1 - grid) * dependence / (case_count * control_count)
    plausible_aucs = grid[(grid - auc) ** 2 <= _NORMAL_QUANTILE**2 * variances]
    return float(plausible_aucs.min(initial=auc)), float(plausible_aucs.max(initial=auc))


def compute_error_curve(scores: Floats, is_case: Flags) -> tuple[Floats, Floats, Floats]:
    """Return ascending thresholds, and the false-positive and false-negative rates if scores above each are cases."""
    is_scored = ~np.isnan(scores)
    distinct_scores = np.unique(scores[is_scored])
    lowest_threshold = np.nextafter(distinct_scores[:1], -np.inf) if len(distinct_scores) else np.zeros(1)
    thresholds = np.append(lowest_threshold, distinct_scores)
    case_scores, control_scores = np.sort(scores[is_scored & is_case]), np.sort(scores[is_scored & ~is_case])
    true_positives = len(case_scores) - np.searchsorted(case_scores, thresholds, "right")
    true_negatives = np.searchsorted(control_scores, thresholds, "right")
    return thresholds, 1 - true_negatives / (~is_case).sum(), 1 - true_positives / is_case.sum()
