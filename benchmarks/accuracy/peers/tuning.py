"""Choosing a peer's main parameter by cross-validation inside the training part."""

from collections.abc import Callable

import numpy as np

from benchmarks.accuracy import metrics
from benchmarks.accuracy.tasks import Flags, Floats, make_folds

# (training, is_case, test) -> scores, test samples × values of the parameter.
Candidates = Callable[[Floats, Flags, Floats], Floats]


def tune_and_score(candidates: Candidates, training: Floats, is_case: Flags, test: Floats) -> Floats:
    """The test scores under the parameter with the best inner AUC; among equals, the middle one.

    AUC is what the peers are judged by, and tuning for it serves the logistic ones better than deviance.
    """
    aucs = []
    for inner_rows, held_out_rows in make_folds(is_case, repeats=1):
        scores = candidates(training[inner_rows], is_case[inner_rows], training[held_out_rows])
        aucs.append([metrics.compute_auc(column, is_case[held_out_rows]) for column in scores.T])
    means = np.mean(aucs, axis=0)
    best = np.flatnonzero(means >= means.max() - 1e-12)
    return candidates(training, is_case, test)[:, best[len(best) // 2]]
