"""The linear support vector machine."""

import numpy as np

from phenosift_server.engine.estimators.mdss.classifiers.linear import LinearClassifier
from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.types import Flags, Floats

_TOLERANCE = 1e-5
_MAX_ITERATIONS_PER_SAMPLE = 1000


def train_linear_svm(values: Floats, is_case: Flags, cost: float) -> LinearClassifier:
    """Minimize the hinge loss on standardized genes, with balanced class weights.

    Args:
        values: Training values of shape (sample_count, gene_count), without NaN.
        is_case: Labels of shape (sample_count,).
        cost: The penalty C. Samples are scaled to a mean squared norm of 1, so it is independent of gene_count.

    Returns:
        A classifier that scores the margins -1 and 1.
    """
    centre, scale = values.mean(axis=0), values.std(axis=0) * np.sqrt(values.shape[1])
    scale[scale == 0] = 1.0
    standardized = (values - centre) / scale
    bounds = cost * len(values) / 2 / np.where(is_case, is_case.sum(), -np.count_nonzero(~is_case))
    coefficients, bias = _solve_dual(standardized @ standardized.T, bounds)
    weights = coefficients @ standardized
    # Moving the centre onto the decision boundary absorbs the bias, so that the genes' terms sum to the score.
    return LinearClassifier(centre - bias * scale * weights / (weights @ weights or 1.0), weights / scale)


@kernel
def _solve_dual(gram: Floats, bounds: Floats) -> tuple[Floats, float]:
    """Return the dual coefficients and the bias, by SMO with second-order working set selection (Fan et al. 2005).

    A sample's coefficient lies between 0 and its bound, whose sign is its class. The coefficients sum to 0.
    """
    sample_count = len(bounds)
    coefficients, gradient = np.empty(sample_count), np.empty(sample_count)
    for k in range(sample_count):
        coefficients[k], gradient[k] = 0.0, 1.0 if bounds[k] > 0 else -1.0
    max_gradient = min_gradient = 0.0
    for _ in range(_MAX_ITERATIONS_PER_SAMPLE * sample_count):
        i, j, max_gradient, min_gradient, best_gain, step = 0, 0, -np.inf, np.inf, 0.0, 0.0
        for k in range(sample_count):
            if coefficients[k] < max(bounds[k], 0.0) and gradient[k] > max_gradient:
                i, max_gradient = k, gradient[k]
        for k in range(sample_count):
            if coefficients[k] > min(bounds[k], 0.0):
                min_gradient, violation = min(min_gradient, gradient[k]), max_gradient - gradient[k]
                newton_step = violation / max(gram[i, i] + gram[k, k] - 2 * gram[i, k], 1e-12)
                if violation > 0 and violation * newton_step > best_gain:
                    j, best_gain, step = k, violation * newton_step, newton_step
        if max_gradient - min_gradient < _TOLERANCE:
            break
        upper_bound, lower_bound = max(bounds[i], 0.0), min(bounds[j], 0.0)
        step = min(step, min(upper_bound - coefficients[i], coefficients[j] - lower_bound))
        coefficients[i] = min(coefficients[i] + step, upper_bound)
        coefficients[j] = max(coefficients[j] - step, lower_bound)
        for k in range(sample_count):
            gradient[k] -= step * (gram[i, k] - gram[j, k])
    return coefficients, (max_gradient + min_gradient) / 2
