"""From each contrast's score to one call per sample, alike for held-out samples and new ones."""

import numpy as np
from scipy.special import expit

from phenosift_server.engine.decision.calibration import Calibration
from phenosift_server.engine.decision.novelty import NoveltyDetector
from phenosift_server.engine.outcomes.contrasts import ContrastSpec
from phenosift_server.engine.types import CASE, CONTROL, DECLINED, Flags, Floats, Indices, Record, Scores

MAX_MISSING_FRACTION = 0.5  # of the model's genes; beyond it a score would be mostly imputed
_BY_THRESHOLD = 2  # a vote beside CASE, CONTROL and DECLINED: the estimator has no rule of its own


class Decision(Record, frozen=True):
    """Some samples' calls."""

    calls: Indices  # a class, or DECLINED
    best_contrasts: Indices  # the contrast whose case fits best
    probabilities: Floats  # contrasts × samples; NaN for a rejected sample


def get_votes(scores: Scores) -> Indices:
    """Return each sample's call by the estimator's own rule, or the mark that the threshold decides."""
    return (
        np.where(np.isfinite(scores.score), _BY_THRESHOLD, DECLINED) if scores.call is None else scores.call
    )


class DecisionRule(Record, frozen=True):
    """All that stands between scores and calls. It can be replaced without fitting the models again."""

    spec: ContrastSpec
    calibrations: tuple[Calibration, ...]  # one for each contrast
    novelty: NoveltyDetector | None = None  # over the genes that any model uses, ascending

    def decide(self, scores: Floats, votes: Indices, is_rejected: Flags) -> Decision:
        """Call each sample, or decline it.

        Of the cases that claim a sample, the one with the strongest evidence wins. A sample that every case rejects
        is a control; where there is no control class, it goes to the case with the strongest evidence.

        Args:
            scores: Of shape (contrast_count, sample_count).
            votes: Their `get_votes`.
            is_rejected: The samples that a check has declined.
        """
        calibrations, spec = self.calibrations, self.spec
        pairs = zip(calibrations, scores, strict=True)
        evidence = np.array([calibration.compute_log_likelihood_ratios(row) for calibration, row in pairs])
        thresholds, priors = np.array([(fit.threshold, fit.prior_log_odds) for fit in calibrations]).T[
            :, :, None
        ]
        is_by_threshold = votes == _BY_THRESHOLD
        votes = np.where(is_by_threshold, scores > thresholds, votes)
        if len(calibrations) == 1 and spec.control is not None:
            calls = np.array([spec.control, spec.cases[0], DECLINED]).take(
                votes[0]
            )  # CONTROL, CASE, DECLINED
            best_contrasts, probabilities = np.zeros(len(calls), np.int64), expit(evidence + priors)
        else:
            is_claimed = (votes == CASE).any(axis=0)
            is_outvoted = np.isnan(evidence) | (is_claimed & (votes != CASE))
            best_contrasts = np.where(is_outvoted, -np.inf, evidence).argmax(axis=0)
            best_cases = np.array(spec.cases)[best_contrasts]
            if spec.control is None:
                unclaimed_calls = np.where(is_by_threshold.all(axis=0), best_cases, DECLINED)
            else:
                unclaimed_calls = np.where((votes == CONTROL).all(axis=0), spec.control, DECLINED)
            calls = np.where(is_claimed, best_cases, unclaimed_calls)
            probabilities = self._compute_exclusive_probabilities(evidence + priors)
        calls[is_rejected], probabilities[:, is_rejected] = DECLINED, np.nan
        return Decision(calls, best_contrasts, probabilities)

    def _compute_exclusive_probabilities(self, log_odds: Floats) -> Floats:
        """Several cases exclude each other, so their probabilities cannot add up to more than 1."""
        log_odds = np.clip(log_odds, -500, 500)
        weights = np.exp(log_odds) if self.spec.named_controls else expit(log_odds)
        total = sum(np.nan_to_num(weights))  # case after case, so that one sample sums as many do
        if self.spec.named_controls:
            return np.asarray(weights / (1 + total))
        return np.asarray(weights / np.maximum(total, 1e-300 if self.spec.control is None else 1))
