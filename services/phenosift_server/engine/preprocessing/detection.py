"""Genes that tell the classes apart by being detected at all, such as a protein seen only in cases."""

import numpy as np
from scipy.special import gammaln

from phenosift_server.engine.types import Detection, Flags, Floats, Indices

MIN_COUNT = 3  # of detections, and of non-detections
_MIN_RATE_DIFFERENCE = 0.5
_MAX_P = 0.03
_MAX_FALSE_POSITIVES = 10  # expected among all candidates; they still have to win their rank
_MARGIN = 3.0  # standard deviations between a gene's lowest detected value and its non-detections


def find_differential_detection(is_missing: Flags, is_case: Flags) -> Indices:
    """Return the columns of `is_missing` whose detection rate differs by class, by Fisher's exact test.

    Args:
        is_missing: Of shape (sample_count, candidate_count), with one sample per subject and class.
        is_case: Each sample's class.
    """
    case_count, control_count = int(is_case.sum()), int((~is_case).sum())
    if min(case_count, control_count) < MIN_COUNT:
        return np.zeros(0, np.int64)
    in_cases, in_controls = is_missing[is_case].sum(axis=0), is_missing[~is_case].sum(axis=0)
    rate_differences = in_cases / case_count - in_controls / control_count
    columns = np.flatnonzero(np.abs(rate_differences) >= _MIN_RATE_DIFFERENCE)
    total, observed = (in_cases + in_controls)[columns], in_cases[columns]
    possible = np.arange(case_count + 1)[:, None]
    probabilities = np.exp(
        _log_choose(case_count, possible)
        + _log_choose(control_count, total - possible)
        - _log_choose(len(is_case), total)
    )
    is_as_extreme = probabilities <= probabilities[observed, np.arange(len(columns))] * (1 + 1e-9)
    p_values = (probabilities * is_as_extreme).sum(axis=0)
    return np.asarray(columns[p_values <= min(_MAX_P, _MAX_FALSE_POSITIVES / is_missing.shape[1])])


def fit_detection(genes: Indices, values: Floats, typical_deviation: float) -> Detection:
    """Encode non-detections well below each gene's detected range.

    Args:
        genes: The genes' columns in the training matrix.
        values: Their training values, of shape (sample_count, len(genes)).
        typical_deviation: The median standard deviation of a gene, which bounds the margin from below.
    """
    detection_limits = np.nanmin(values, axis=0)
    deviations = np.maximum(np.nanstd(values, axis=0), typical_deviation)
    return Detection(genes, detection_limits, detection_limits - _MARGIN * deviations)


def _log_choose(total: int, chosen: Indices) -> Floats:
    """Is minus infinity where `chosen` is outside 0 to `total`."""
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))
