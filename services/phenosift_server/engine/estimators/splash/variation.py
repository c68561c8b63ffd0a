"""The variation filter, which selects the genes to search."""

from functools import partial

import numpy as np

from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.estimators.splash.normalization import to_log_intensity
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.sorting import compute_median, select_largest_indices
from phenosift_server.engine.statistics.moments import Moments, compute_blockwise_moments
from phenosift_server.engine.types import Flags, Floats, Indices, TrainingSet

PRIOR_WEIGHT = 0.25  # of the median variance in each moderated variance
BIN_COUNT, WINDOW_BIN_COUNT = 20, 3


class WindowEnrichment:
    """The excess of cases over controls in each gene's most enriched window of v.

    Args:
        cases: Normalized values of shape (case_count, gene_count).
        controls: Normalized values of shape (control_count, gene_count).
        pseudocount: The controls' histogram is smoothed with control_count plus this many uniform observations.
    """

    def __init__(self, cases: Floats, controls: Floats, pseudocount: float) -> None:
        self._cases = cases
        prior_count = len(controls) + pseudocount
        observed = _count_in_windows(controls, np.ones(len(controls), bool))
        smoothed = observed + prior_count * WINDOW_BIN_COUNT / BIN_COUNT
        self._control_fraction = smoothed / (len(controls) + prior_count)

    def compute_z_scores(self, cases: Flags) -> Floats:
        """Return each gene's largest Poisson z-score among the cases that the mask `cases` selects."""
        expected = cases.sum() * self._control_fraction
        z_scores = (_count_in_windows(self._cases, cases) - expected) / np.sqrt(expected)
        return np.asarray(z_scores.max(axis=0))


def select_search_genes(
    training: TrainingSet, moments: Moments, parameters: PatternParameters, executor: TaskExecutor
) -> Indices:
    """Select the most variable genes, and those that differ most between the classes.

    Args:
        training: The training samples.
        moments: The moments of `training.genes`.
        parameters: Supplies the counts `variable_genes` and `contrast_genes`.
        executor: Polled for cancellation.

    Returns:
        Ascending positions in `training.genes`.
    """
    variance = moments.total_variance
    if training.scale != "log":
        transform = partial(to_log_intensity, scale=training.scale)
        variance = compute_blockwise_moments(training, training.genes, transform, executor).total_variance
    variable_genes = select_largest_indices(variance, parameters.variable_genes)
    effect_sizes = compute_effect_sizes(moments)[1]
    return np.union1d(variable_genes, select_largest_indices(effect_sizes, parameters.contrast_genes))


def compute_effect_sizes(moments: Moments) -> tuple[Floats, Floats]:
    """Return each gene's moderated within-class sd, and its absolute effect size in such sds (0 if untestable).

    Variances are shrunk towards the median, so that a low variance alone does not rank a gene first.
    """
    variance, is_testable = moments.pooled_variance, moments.is_testable
    median_variance = compute_median(variance[is_testable]) if is_testable.any() else 0.0
    sd = np.sqrt((1 - PRIOR_WEIGHT) * variance + PRIOR_WEIGHT * (median_variance or 1.0))
    return sd, np.abs(moments.difference) / sd * is_testable


@kernel
def _fill_window_counts(v: Floats, is_counted: Flags, counts: Floats) -> None:
    """Add to `counts[bin, gene]` the number of selected samples in the window that starts at that bin."""
    for i in range(len(v)):
        if is_counted[i]:
            for g in range(v.shape[1]):
                if v[i, g] == v[i, g]:
                    counts[min(int(v[i, g] * BIN_COUNT), BIN_COUNT - 1), g] += 1
    for first in range(BIN_COUNT):
        for later in range(first + 1, min(first + WINDOW_BIN_COUNT, BIN_COUNT)):
            for g in range(v.shape[1]):
                counts[first, g] += counts[later, g]


def _count_in_windows(v: Floats, is_counted: Flags) -> Floats:
    counts = np.zeros((BIN_COUNT, v.shape[1]))
    _fill_window_counts(v, is_counted, counts)
    return counts[: BIN_COUNT - WINDOW_BIN_COUNT + 1]
