"""Step 3: the leave-one-subject-out jackknife of the gene statistics."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from phenosift_server.engine.estimators.mdss.ranking import Ranking
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.kernel import kernel, subroutine
from phenosift_server.engine.statistics.blocks import split_into_blocks
from phenosift_server.engine.statistics.gene_tests import GeneStatistics
from phenosift_server.engine.statistics.moments import COUNT, MEAN, SUM_SQUARES, compute_moments
from phenosift_server.engine.types import Flags, Floats, Indices, TrainingSet


def compute_max_ranking_keys(
    training: TrainingSet, ranking: Ranking, positions: Indices, executor: TaskExecutor
) -> Floats:
    """Return each gene's largest ranking key over the jackknife replicates, of shape (len(positions),).

    Args:
        training: The training samples.
        ranking: The ranked genes.
        positions: Indices into `ranking.gene_count`.
        executor: Polled for cancellation.
    """
    max_keys = np.empty(len(positions))
    for block, statistics in iterate_jackknife_blocks(training, ranking, positions, executor):
        min_magnitudes = np.abs(statistics.value).min(axis=0)
        df = None if statistics.df is None else statistics.df[0]
        max_keys[block] = GeneStatistics(min_magnitudes, df).compute_ranking_keys()
        if statistics.df is not None:  # the least |t| has the largest p only if df is the same throughout
            has_varying_df = (statistics.df != statistics.df[0]).any(axis=0)
            varying = statistics.take((slice(None), has_varying_df))
            max_keys[block][has_varying_df] = varying.compute_ranking_keys().max(axis=0)
    return max_keys


def compute_jackknife_index(
    training: TrainingSet, ranking: Ranking, positions: Indices, threshold: float, executor: TaskExecutor
) -> Floats:
    """Return the percentage of jackknife replicates in which each gene passes, of shape (len(positions),).

    Args:
        training: The training samples.
        ranking: The ranked genes.
        positions: Indices into `ranking.gene_count`.
        threshold: The largest passing ranking key.
        executor: Polled for cancellation.
    """
    index = np.empty(len(positions))
    for block, statistics in iterate_jackknife_blocks(training, ranking, positions, executor):
        index[block] = 100 * _check_threshold(statistics, threshold).mean(axis=0)
    return index


def iterate_jackknife_blocks(
    training: TrainingSet, ranking: Ranking, positions: Indices, executor: TaskExecutor
) -> Iterator[tuple[slice, GeneStatistics]]:
    """Yield slices of `positions`, each with its statistics of shape (subject_count, block_width).

    What the test estimated from all genes together (variance prior, weights, latent factors) is held fixed.

    Args:
        training: The training samples.
        ranking: The ranked genes.
        positions: Indices into `ranking.gene_count`.
        executor: Polled for cancellation.

    Raises:
        Cancelled: The executor was stopped.
    """
    subjects = np.unique(training.subjects, return_inverse=True)[1]
    is_case = np.array(training.is_case)
    for block in split_into_blocks(training, len(positions), copy_count=8):
        executor.raise_if_cancelled()
        values = ranking.gather_test_inputs(training, positions[block])
        tables = np.empty((3, 2, subjects.max() + 1, values.shape[1]))
        _remove_subjects(values, is_case, subjects, compute_moments(values, is_case).table, tables)
        for subject in range(tables.shape[2] if ranking.uses_ranks else 0):
            _rerank_tables(values, is_case, subjects, subject, tables)
        statistics = ranking.test.compute_statistics(tables)
        if ranking.weights is not None:
            statistics = GeneStatistics(statistics.value * ranking.weights[positions[block]])
        yield block, statistics


def _check_threshold(statistics: GeneStatistics, threshold: float) -> Flags:
    """Return whether ranking keys are at most `threshold`, computing p only between the extreme critical values."""
    magnitudes = np.abs(statistics.value)
    if statistics.df is None or threshold <= 0:
        return magnitudes >= -threshold
    min_critical, max_critical = -special.stdtrit([statistics.df.max(), statistics.df.min()], threshold / 2)
    is_passing = magnitudes >= min_critical * (1 - 1e-6)
    is_borderline = is_passing & (magnitudes <= max_critical * (1 + 1e-6))
    is_passing[is_borderline] = statistics.take(is_borderline).compute_ranking_keys() <= threshold
    return np.asarray(is_passing)


@kernel
def _remove_subjects(
    values: Floats, is_case: Flags, subjects: Indices, full_table: Floats, tables: Floats
) -> None:
    """Fill tables[moment, class, subject, gene] from `full_table` by reversing Welford's update."""
    for moment in range(3):
        for label in range(2):
            for subject in range(tables.shape[2]):
                for g in range(tables.shape[3]):
                    tables[moment, label, subject, g] = full_table[moment, label, g]
    for i in range(len(values)):
        sample, label, subject = values[i], int(is_case[i]), subjects[i]
        count, mean = tables[COUNT, label, subject], tables[MEAN, label, subject]
        squares = tables[SUM_SQUARES, label, subject]
        for g in range(len(sample)):
            is_present = sample[g] == sample[g]
            deviation = sample[g] - mean[g] if is_present else 0.0
            count[g] -= 1.0 if is_present else 0.0
            shift = deviation / max(count[g], 1.0)
            mean[g] -= shift
            # Where only rounding error is left of the squares, the means differ by rounding error too. The
            # floor keeps their ratio from indicating perfect separation.
            squares[g] = max(squares[g] - deviation * (deviation + shift), 1e-15 * squares[g])


@kernel
def _rerank_tables(ranks: Floats, is_case: Flags, subjects: Indices, subject: int, tables: Floats) -> None:
    """Correct a subject's table to the ranks that the others have among themselves. Sums of ranks are exact."""
    gene_count = ranks.shape[1]
    new_ranks = np.empty(gene_count)
    for label in range(2):
        mean, squares = tables[MEAN, label, subject], tables[SUM_SQUARES, label, subject]
        for g in range(gene_count):
            mean[g] = squares[g] = 0.0
        for i in range(len(ranks)):
            if subjects[i] != subject and is_case[i] == label:
                _rerank_sample(ranks, i, subjects, subject, new_ranks)
                for g in range(gene_count):
                    mean[g] += new_ranks[g]
                    squares[g] += new_ranks[g] * new_ranks[g]
        for g in range(gene_count):
            total, count = mean[g], max(tables[COUNT, label, subject, g], 1.0)
            mean[g], squares[g] = total / count, squares[g] - total * total / count


@subroutine
def _rerank_sample(ranks: Floats, i: int, subjects: Indices, subject: int, new_ranks: Floats) -> None:
    """Subtract from sample i's ranks 1 per smaller value of `subject`, and 1/2 per tie. 0 if missing."""
    for g in range(len(new_ranks)):
        new_ranks[g] = ranks[i, g] if ranks[i, g] == ranks[i, g] else 0.0
    for j in range(len(ranks)):
        if subjects[j] == subject:
            for g in range(len(new_ranks)):
                new_ranks[g] -= 0.5 * (ranks[i, g] > ranks[j, g]) + 0.5 * (ranks[i, g] >= ranks[j, g])
