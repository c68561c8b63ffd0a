"""Linear discriminant analysis with a shrunken covariance matrix."""

import numpy as np

from phenosift_server.engine.estimators.mdss.classifiers.linear import LinearClassifier, normalize_weights
from phenosift_server.engine.sorting import compute_median
from phenosift_server.engine.statistics.moments import compute_moments
from phenosift_server.engine.statistics.ridge import solve_ridge_system
from phenosift_server.engine.types import Flags, Floats

_PRIOR_DF = 3.0  # the weight of the median variance in each gene's moderated variance
_MIN_RELATIVE_SD = 0.05  # relative to the class difference; bounds each gene's weight
_CLIP_SDS = 1.5  # standard deviations beyond a class mean at which an outlier is clipped
_SELECTION_BIAS = 0.7  # the fraction of the weakest selected statistic that is attributed to selection


def train_shrinkage_lda(
    values: Floats, is_case: Flags, statistic: Floats, shrinkage: float
) -> LinearClassifier:
    """Train Fisher's discriminant, with the genes' correlation matrix shrunk towards a diagonal one.

    Args:
        values: Training values of shape (sample_count, gene_count), without NaN.
        is_case: Labels of shape (sample_count,).
        statistic: Test statistics of shape (gene_count,). Genes near the weakest one are shrunk more.
        shrinkage: The weight of the diagonal target, in (0, 1].

    Returns:
        A classifier that scores the class means -1 and 1.
    """
    moments = compute_moments(values, is_case)
    df, difference, variance = max(len(values) - 2, 1), moments.difference, moments.pooled_variance
    sd = np.sqrt((df * variance + _PRIOR_DF * compute_median(variance)) / (df + _PRIOR_DF))
    sd = np.maximum(sd, _MIN_RELATIVE_SD * np.abs(difference) + 1e-150)
    magnitude = np.abs(statistic) + 1e-150
    reliability = 1 - _SELECTION_BIAS * magnitude.min() / magnitude
    # In units of `scale`, the shrunken covariance is I + residualsᵀ · residuals.
    scale = sd * np.sqrt(shrinkage * (reliability.mean() / reliability))
    residuals = (values - moments.mean[is_case.astype(np.int64)]) * (np.sqrt((1 - shrinkage) / df) / scale)
    weights = solve_ridge_system(residuals, difference / scale) / scale
    clip_radius = np.abs(difference) / 2 + _CLIP_SDS * sd
    return LinearClassifier(moments.midpoint, normalize_weights(weights, difference), clip_radius)
