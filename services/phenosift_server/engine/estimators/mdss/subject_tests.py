"""Gene p-values where a subject has several samples, which are not independent observations."""

import numpy as np

from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.statistics.gene_tests import RANK_TESTS, compute_gene_p_values
from phenosift_server.engine.statistics.midranks import compute_midranks
from phenosift_server.engine.statistics.moments import compute_blockwise_moments
from phenosift_server.engine.types import Floats, TrainingSet


def has_replicates(training: TrainingSet) -> bool:
    """Return whether some subject has several samples in one class."""
    return len(np.unique(2 * training.subjects + training.is_case)) < len(training.rows)


def compute_subject_p_values(training: TrainingSet, test_name: str, executor: TaskExecutor) -> Floats:
    """Test each of `training.genes`, with a subject's mean in a class as one observation.

    Args:
        training: The samples and their subjects.
        test_name: A value of `SelectionParameters.test`.
        executor: Polled for cancellation.

    Returns:
        P-values of shape (gene_count,): 1 for a gene that is not testable on those means, and otherwise NaN if
        the test defines no p-value.
    """
    units = 2 * training.subjects + training.is_case
    order = np.argsort(units, kind="stable")
    starts = np.unique(units[order], return_index=True)[1]

    def average_units(values: Floats) -> Floats:
        present_counts = np.add.reduceat(~np.isnan(values[order]), starts, dtype=np.int64)
        sums = np.add.reduceat(np.nan_to_num(values[order]), starts)
        means: Floats = sums / np.where(present_counts, present_counts, np.nan)
        return compute_midranks(means) if test_name in RANK_TESTS else means

    is_case = training.is_case[order][starts]
    moments = compute_blockwise_moments(training, training.genes, average_units, executor, is_case)
    testable = np.flatnonzero(moments.is_testable)
    moments, p_values = moments.take(testable), np.ones(len(training.genes))
    p_values[testable] = compute_gene_p_values(test_name, moments)
    return p_values
