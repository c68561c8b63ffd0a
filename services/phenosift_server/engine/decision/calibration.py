"""From a score to a probability and a threshold: Platt scaling, fitted on held-out scores."""

import math

import numpy as np
from scipy.special import expit, ndtr

from phenosift_server.engine.types import Flags, Floats, Record

_MIN_SLOPE = 1e-3  # a higher score never means less like the case
# Of the normal priors on slope and intercept. The second holds the threshold near the estimator's own.
_PRIOR_PRECISIONS = np.array([0.01, 2.0])
_MAX_ADDED_ERROR = 0.015  # the increase of the error rate that imputation may cause
_SCORE_ERRORS = np.linspace(0.15, 0.5, 15)  # the candidates for `max_score_error`


class Calibration(Record, frozen=True):
    """The log-likelihood ratio of a score is slope · arcsinh(score / score_scale) + intercept.

    The arcsinh keeps a few extreme scores, which pattern likelihoods do produce, from flattening the curve.
    """

    score_scale: float
    slope: float
    intercept: float
    prior_log_odds: float  # of a case among the training samples
    threshold: float
    max_score_error: float  # the root mean square error of compressed scores that adds _MAX_ADDED_ERROR

    def compress_scores(self, scores: Floats) -> Floats:
        """Return `scores` on the scale where the log-likelihood ratio is linear."""
        return np.arcsinh(scores / self.score_scale)

    def compute_log_likelihood_ratios(self, scores: Floats) -> Floats:
        """Return the evidence of each score for the case."""
        return self.slope * self.compress_scores(scores) + self.intercept


def fit_calibration(scores: Floats, is_case: Flags, tune_threshold: bool) -> Calibration:
    """Fit a Calibration.

    Args:
        scores: Held-out scores, NaN where there is none.
        is_case: Each sample's class.
        tune_threshold: Put the threshold where case and control are equally likely to give the score, which
            minimizes the sum of the false-positive and false-negative rates. Otherwise it is 0.
    """
    prior_log_odds = math.log((is_case.sum() + 1) / ((~is_case).sum() + 1))
    scores, is_case = scores[~np.isnan(scores)], is_case[~np.isnan(scores)]
    case_count, control_count = int(is_case.sum()), int((~is_case).sum())
    score_scale, slope, intercept = 1.0, 0.0, 0.0
    if min(case_count, control_count) >= 2:
        score_scale = float(np.median(np.abs(scores))) or 1.0
        compressed = np.arcsinh(scores / score_scale)
        # Platt's targets: n samples cannot support odds beyond n + 1 to 1.
        targets = np.where(is_case, (case_count + 1) / (case_count + 2), 1 / (control_count + 2))
        slope, intercept = _fit_logistic(compressed, targets, math.log(targets.mean() / (1 - targets.mean())))
    if slope <= _MIN_SLOPE:
        return Calibration(score_scale, _MIN_SLOPE, 0.0, prior_log_odds, 0.0, float(_SCORE_ERRORS[-1]))
    boundary = np.clip(-intercept / slope, compressed.min(), compressed.max()) if tune_threshold else 0.0
    # Noise flips a call with a probability that its margin gives, and the flip costs what the call was worth.
    margins = np.abs(compressed - boundary)
    added_errors = (ndtr(-margins / _SCORE_ERRORS[:, None]) * np.tanh(slope * margins / 2)).mean(axis=1)
    max_score_error = float(_SCORE_ERRORS[added_errors <= _MAX_ADDED_ERROR].max(initial=_SCORE_ERRORS[0]))
    return Calibration(
        score_scale, slope, intercept, prior_log_odds, score_scale * math.sinh(boundary), max_score_error
    )


def _fit_logistic(predictor: Floats, targets: Floats, offset: float) -> tuple[float, float]:
    """Newton's method with steps of bounded size, which cannot overshoot into the flat tails."""
    design = np.stack([predictor, np.ones(len(predictor))])
    weights = np.zeros(2)
    for _ in range(100):
        probabilities = expit(weights @ design + offset)
        gradient = design @ (targets - probabilities) - _PRIOR_PRECISIONS * weights
        hessian = (design * (probabilities * (1 - probabilities))) @ design.T + np.diag(_PRIOR_PRECISIONS)
        step = np.linalg.solve(hessian, gradient)
        step_size = np.abs(step).max()
        weights += step / max(1.0, step_size)
        if step_size < 1e-6:
            break
    return float(weights[0]), float(weights[1])
