"""Penalised logistic regression along a warm-started path (Friedman, Hastie and Tibshirani 2010).

It minimises the same objective as scikit-learn's saga solver, which takes hours on this panel.
"""

from functools import partial

import numba
import numpy as np
from scipy.special import expit, logit

from benchmarks.accuracy.peers.preparation import standardise
from benchmarks.accuracy.peers.tuning import tune_and_score
from benchmarks.accuracy.tasks import Flags, Floats

# Fractions of the penalty that would remove the last gene, over glmnet's range for wide data.
PENALTIES = np.geomspace(0.95, 0.01, 25)
# A step this small in the objective ends the descent.
TOLERANCE = 1e-7


@numba.njit(nogil=True, cache=True)
def _run_coordinate_descent(
    genes: Floats, y: Floats, weights: Floats, intercept: float, l1: float, l2: float
) -> float:
    """Proximal Newton steps by coordinate descent. Updates `weights` and returns the intercept."""
    for _ in range(100):
        probability = 1 / (1 + np.exp(-(weights @ genes + intercept)))
        curvature = np.maximum(probability * (1 - probability), 1e-5) / len(y)
        residual = (y - probability) / len(y)
        weighted = genes * curvature
        diagonal = (weighted * genes).sum(axis=1)
        sweeps, max_change = 0, np.inf
        while max_change > TOLERANCE:
            shift = residual.sum() / curvature.sum()
            intercept += shift
            residual -= shift * curvature
            sweeps, max_change = sweeps + 1, curvature.sum() * shift**2
            for gene in range(len(genes)):
                correlation = genes[gene] @ residual + diagonal[gene] * weights[gene]
                thresholded = np.sign(correlation) * max(abs(correlation) - l1, 0.0)
                step = thresholded / (diagonal[gene] + l2) - weights[gene]
                if step != 0:
                    weights[gene] += step
                    for sample in range(len(y)):
                        residual[sample] -= step * weighted[gene, sample]
                    max_change = max(max_change, diagonal[gene] * step**2)
        if sweeps == 1:
            return intercept
    raise ArithmeticError("logistic regression did not converge")


def compute_path_log_odds(l1_ratio: float, training: Floats, is_case: Flags, test: Floats) -> Floats:
    """The test samples' log odds at each penalty."""
    genes, y = np.ascontiguousarray(training.T), is_case.astype(float)
    weights, intercept = np.zeros(len(genes)), float(logit(y.mean()))
    gradient = np.abs(genes @ (y - y.mean())) / len(y)
    columns = []
    for l1 in gradient.max() * PENALTIES:
        active, entering = weights != 0, gradient > l1
        # Genes join the working set until none outside it breaks the optimality conditions.
        while entering.any():
            active |= entering
            active_weights = weights[active]
            l2 = l1 * (1 / l1_ratio - 1)
            intercept = _run_coordinate_descent(genes[active], y, active_weights, intercept, l1, l2)
            weights[active] = active_weights
            gradient = np.abs(genes @ (y - expit(active_weights @ genes[active] + intercept))) / len(y)
            entering = (gradient > l1) & ~active
        columns.append(test[:, active] @ weights[active] + intercept)
    return np.column_stack(columns)


def _score_penalised(l1_ratio: float, training: Floats, is_case: Flags, test: Floats) -> Floats:
    training, test = standardise(training, test)
    return tune_and_score(partial(compute_path_log_odds, l1_ratio), training, is_case, test)


def score_lasso(training: Floats, is_case: Flags, test: Floats) -> Floats:
    return _score_penalised(1.0, training, is_case, test)


def score_elastic_net(training: Floats, is_case: Flags, test: Floats) -> Floats:
    return _score_penalised(0.5, training, is_case, test)
