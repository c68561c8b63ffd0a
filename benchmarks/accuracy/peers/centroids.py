"""The classic microarray classifiers that weigh each gene by itself."""

import numpy as np

from benchmarks.accuracy.peers.preparation import standardise
from benchmarks.accuracy.peers.tuning import tune_and_score
from benchmarks.accuracy.tasks import Flags, Floats

# Fractions of the threshold that would remove the last gene.
SHRINKAGES = np.linspace(0, 1, 30, endpoint=False)
VOTING_GENE_COUNTS = (4, 10, 20, 50, 100, 200, 500)
LDA_GENES = 50


def _compute_class_statistics(training: Floats, is_case: Flags) -> tuple[Floats, Floats, Floats]:
    """Each gene's mean in cases, mean in controls, and pooled standard deviation."""
    case, control = training[is_case].mean(axis=0), training[~is_case].mean(axis=0)
    residuals = training - np.where(is_case[:, None], case, control)
    return case, control, np.sqrt((residuals**2).sum(axis=0) / (len(training) - 2))


def _divide_safely(signal: Floats, noise: Floats) -> Floats:
    """A gene may be constant in an inner fold, and then counts for nothing."""
    return signal / np.maximum(noise, 1e-6)


def compute_shrunken_scores(training: Floats, is_case: Flags, test: Floats) -> Floats:
    """Tibshirani et al. 2002. With two classes, both centroids shrink by the same factor in each gene."""
    case, control, deviation = _compute_class_statistics(training, is_case)
    deviation += np.median(deviation)
    distance = _divide_safely(case - control, deviation)
    size = np.abs(distance)
    shrunk = np.sign(distance) * np.maximum(size - size.max() * SHRINKAGES[:, None], 0)
    centred = _divide_safely(test - training.mean(axis=0), deviation)
    return centred @ shrunk.T - (0.5 - is_case.mean()) * (shrunk**2).sum(axis=1)


def score_shrunken_centroids(training: Floats, is_case: Flags, test: Floats) -> Floats:
    return tune_and_score(compute_shrunken_scores, training, is_case, test)


def compute_votes(training: Floats, is_case: Flags, test: Floats) -> Floats:
    """Golub et al. 1999: the net vote of the genes with the best signal-to-noise, half each way."""
    cases, controls = training[is_case], training[~is_case]
    case, control = cases.mean(axis=0), controls.mean(axis=0)
    weight = _divide_safely(case - control, cases.std(axis=0, ddof=1) + controls.std(axis=0, ddof=1))
    gene_votes = (weight * (test - (case + control) / 2))[:, np.argsort(weight)]
    halves = [min(count, len(weight)) // 2 for count in VOTING_GENE_COUNTS]
    return np.column_stack([(gene_votes[:, :half] + gene_votes[:, -half:]).sum(axis=1) for half in halves])


def score_weighted_voting(training: Floats, is_case: Flags, test: Floats) -> Floats:
    training, test = standardise(training, test)
    return tune_and_score(compute_votes, training, is_case, test)


def score_diagonal_lda(training: Floats, is_case: Flags, test: Floats) -> Floats:
    """Dudoit et al. 2002, on the genes with the largest pooled t. Their number defines the method."""
    case, control, deviation = _compute_class_statistics(training, is_case)
    effect = _divide_safely(case - control, deviation)
    top = np.argsort(-np.abs(effect))[:LDA_GENES]
    return _divide_safely(test - (case + control) / 2, deviation)[:, top] @ effect[top]
