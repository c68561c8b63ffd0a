"""Step 1: test every gene and sort by significance."""

import numpy as np
from msgspec.structs import replace

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.sorting import compute_median, find_smallest_indices, select_largest_indices
from phenosift_server.engine.statistics.blocks import gather_values
from phenosift_server.engine.statistics.gene_tests import RANK_TESTS, GeneStatistics, GeneTest, fit_gene_test
from phenosift_server.engine.statistics.latent_factors import fit_latent_factors, regress_out
from phenosift_server.engine.statistics.midranks import compute_midranks
from phenosift_server.engine.statistics.moments import (
    Moments,
    compute_blockwise_moments,
    compute_moments,
    compute_training_moments,
)
from phenosift_server.engine.types import Floats, Indices, Record, TrainingSet

# With a limit on the signature's size, only this many times as many genes, and at least 400, are ranked.
_SHORTLIST_FACTOR, _MIN_SHORTLIST_SIZE = 8, 400
_ZERO_VARIANCE_WEIGHT = 1e6  # for a gene that is constant within each class, which moderation would rank low


class Ranking(Record, frozen=True):
    """The leading genes, best first, and what is needed to test them again without some samples."""

    genes: Indices  # columns of the training matrix
    fill_values: Floats  # replace missing values wherever samples are compared
    statistics: GeneStatistics  # what the genes are ranked by
    all_statistics: GeneStatistics  # of every testable gene: the source of p-values and FDR
    positions: Indices  # of `genes` in `all_statistics`
    test: GeneTest
    uses_ranks: bool = False
    adjusted_values: Floats | None = None  # samples × genes: the input of `test` in place of the matrix
    weights: Floats | None = None  # multiply the test's statistics

    def gather_test_inputs(self, training: TrainingSet, positions: Indices) -> Floats:
        """Return the test's input for the genes at `positions`, of shape (sample_count, len(positions))."""
        if self.adjusted_values is not None:
            return np.take(self.adjusted_values, positions, axis=1)
        values = gather_values(training, self.genes[positions])
        return compute_midranks(values) if self.uses_ranks else values


def rank_genes(training: TrainingSet, parameters: SelectionParameters, executor: TaskExecutor) -> Ranking:
    """Rank the testable genes. Ties are broken by column index.

    Args:
        training: The training samples.
        parameters: Names the test; `max_genes` bounds the length of the ranking.
        executor: Polled for cancellation.

    Raises:
        Cancelled: The executor was stopped.
    """
    genes, moments = training.genes, compute_training_moments(training)
    if not moments.is_testable.all():
        genes, moments = genes[moments.is_testable], moments.take(np.flatnonzero(moments.is_testable))
    limit = max(_SHORTLIST_FACTOR * parameters.max_genes, _MIN_SHORTLIST_SIZE)
    shortlist_size = limit if parameters.max_genes else len(genes)
    test, uses_ranks = fit_gene_test(parameters.test, moments), parameters.test in RANK_TESTS
    if parameters.test == "adjusted_t" and len(genes):
        return _rank_adjusted(training, genes, moments, test, shortlist_size)
    fill_values = moments.midpoint
    if uses_ranks:
        moments = compute_blockwise_moments(training, genes, compute_midranks, executor)
    all_statistics = test.compute_statistics(moments.table)
    # Where the genes share their degrees of freedom, |t| gives the order of p without computing it.
    has_common_df = all_statistics.df is None or (all_statistics.df == all_statistics.df[:1]).all()
    sort_keys = -np.abs(all_statistics.value) if has_common_df else all_statistics.compute_ranking_keys()
    order = find_smallest_indices(sort_keys, shortlist_size)
    statistics = all_statistics.take(order)
    return Ranking(genes[order], fill_values[order], statistics, all_statistics, order, test, uses_ranks)


def _rank_adjusted(
    training: TrainingSet, genes: Indices, moments: Moments, test: GeneTest, shortlist_size: int
) -> Ranking:
    """Shortlist by variance-weighted t, then rank the shortlist after regressing out latent factors.

    With few samples, the largest plain t values belong mostly to low-variance genes, hence the weights. Shortlisting
    precedes the adjustment, so that a real class difference along a factor is not lost.
    """
    all_statistics = test.compute_statistics(moments.table)
    weights = np.sqrt(np.sqrt(moments.total_variance / compute_median(moments.total_variance)))
    weights[moments.pooled_variance == 0] = _ZERO_VARIANCE_WEIGHT
    factors = fit_latent_factors(training, genes, moments, test)
    shortlist = select_largest_indices(np.abs(all_statistics.value) * weights, shortlist_size)
    moments, weights = moments.take(shortlist), weights[shortlist]
    adjusted_values = regress_out(factors, training, genes[shortlist], moments)
    test = GeneTest(test.formula, test.prior_sum_squares, test.prior_df - factors.basis.shape[1])
    value = test.compute_statistics(compute_moments(adjusted_values, training.is_case).table).value
    weights[value * moments.difference <= 0] = 0.0  # the factors explain all of the gene's difference
    value *= weights
    order = find_smallest_indices(-np.abs(value), shortlist_size)
    positions, statistics = shortlist[order], GeneStatistics(value[order])
    ranking = Ranking(genes[positions], moments.midpoint[order], statistics, all_statistics, positions, test)
    return replace(ranking, adjusted_values=np.take(adjusted_values, order, axis=1), weights=weights[order])
