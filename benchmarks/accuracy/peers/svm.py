"""A linear support vector machine: libsvm on the Gram matrix, with C tuned."""

import numpy as np
from sklearn.svm import SVC

from benchmarks.accuracy.peers.preparation import standardise
from benchmarks.accuracy.peers.tuning import tune_and_score
from benchmarks.accuracy.tasks import Flags, Floats

# For a kernel divided by the number of genes: from nearly a difference of centroids to a hard margin.
COSTS = np.logspace(-2, 3, 6)


def compute_margins(training: Floats, is_case: Flags, test: Floats) -> Floats:
    genes = training.shape[1]
    gram, cross = training @ training.T / genes, test @ training.T / genes
    machines = (SVC(C=cost, kernel="precomputed", class_weight="balanced") for cost in COSTS)
    return np.column_stack([machine.fit(gram, is_case).decision_function(cross) for machine in machines])


def score_linear_svm(training: Floats, is_case: Flags, test: Floats) -> Floats:
    training, test = standardise(training, test)
    return tune_and_score(compute_margins, training, is_case, test)


def score_unscaled_linear_svm(training: Floats, is_case: Flags, test: Floats) -> Floats:
    """Genes keep their relative spread, as is also common on a log scale, and often better."""
    means, deviation = training.mean(axis=0), np.sqrt(training.var(axis=0).mean())
    return tune_and_score(
        compute_margins, (training - means) / deviation, is_case, (test - means) / deviation
    )
