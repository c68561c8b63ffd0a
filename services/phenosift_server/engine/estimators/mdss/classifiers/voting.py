"""Weighted voting (Golub et al., Science 1999)."""

from phenosift_server.engine.estimators.mdss.classifiers.linear import LinearClassifier, normalize_weights
from phenosift_server.engine.statistics.gene_tests import SIGNAL_TO_NOISE, GeneTest
from phenosift_server.engine.statistics.moments import compute_moments
from phenosift_server.engine.types import Flags, Floats


def train_weighted_voting(values: Floats, is_case: Flags) -> LinearClassifier:
    """Weight each gene's deviation from the midpoint of the class means by its signal-to-noise ratio.

    Args:
        values: Training values of shape (sample_count, gene_count), without NaN.
        is_case: Labels of shape (sample_count,).

    Returns:
        A classifier that scores the class means -1 and 1.
    """
    moments = compute_moments(values, is_case)
    weights = GeneTest(SIGNAL_TO_NOISE).compute_statistics(moments.table).value
    return LinearClassifier(moments.midpoint, normalize_weights(weights, moments.difference))
