"""SPLASH (Califano, Stolovitzky and Tu, ISMB 2000): every maximal pattern, or the most significant ones.

Samples and genes form a pattern when each gene's range over those samples is at most δ. It is maximal when
no sample and no gene can be added. `values` is samples × genes; a NaN keeps its gene out of every pattern
that holds its sample.

A budget counts steps, the same on any machine and number of threads. A core takes about 10⁹ a second.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from phenosift.core.errors import InvalidInput, LimitExceeded
from phenosift.core.parameters import EnumerationParameters
from phenosift_server.engine.estimators.splash.search_kernels import Int32Indices
from phenosift_server.engine.estimators.splash.sharding import PatternBatch, ShardedSearch
from phenosift_server.engine.estimators.splash.significance import compute_log_p_table, find_required_genes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import Floats, Indices, Record

MAX_SAMPLES = 10_000
MAX_MASK_BYTES = 2**30
ENUMERATION_PARALLEL_STEPS, TOP_SEARCH_PARALLEL_STEPS = 6_000_000, 50_000_000  # steps


class TopPatterns(Record, frozen=True):
    """Patterns by ascending p-value; ties are ordered by their lists of samples."""

    patterns: PatternBatch  # if `truncated`, the best that were found, and better ones may exist
    log_p: Floats


def _check_size(sample_count: int, gene_count: int) -> None:
    """Raise LimitExceeded if the samples are too many, or their masks (a bit per gene and sample pair) too large."""
    if sample_count > MAX_SAMPLES:
        raise LimitExceeded(
            f"A pattern search takes at most {MAX_SAMPLES:,} samples, and this one has {sample_count:,}. "
            "Use fewer, and check that samples and genes are not swapped.",
            "SEARCH_TOO_LARGE",
        )
    bytes_per_gene = 8 * sample_count * -(-sample_count // 64)
    if bytes_per_gene * gene_count > MAX_MASK_BYTES:
        raise LimitExceeded(
            f"A pattern search of {sample_count:,} samples × {gene_count:,} genes would pass the limit of "
            f"{MAX_MASK_BYTES >> 30} GiB. Keep at most {MAX_MASK_BYTES // bytes_per_gene:,} genes, "
            "or use fewer samples.",
            "SEARCH_TOO_LARGE",
        )


def enumerate_patterns(
    values: Floats, parameters: EnumerationParameters, executor: TaskExecutor
) -> Iterator[PatternBatch]:
    """Enumerate every maximal pattern exactly once, in an arbitrary but deterministic order.

    Args:
        values: Shape (sample_count, gene_count), NaN where missing.
        parameters: δ, the minimum sizes and the budget.
        executor: Runs the shards.

    Returns:
        A lazy iterator over one or more batches.

    Raises:
        LimitExceeded: `values` is too large.
        Cancelled: The executor was stopped.
    """
    _check_size(*values.shape)
    bounds = _tabulate_min_genes(values, parameters.min_samples, parameters.min_genes)
    search = ShardedSearch(values, parameters.delta, None, lambda: bounds, parameters.budget, executor)
    batches = search.iterate_batches(ENUMERATION_PARALLEL_STEPS)
    return (batch for batch in batches if len(batch) or search.is_finished)


def find_top_patterns(
    values: Floats,
    *,
    delta: float,
    min_samples: int,
    min_genes: int,
    count: int,
    max_log_p: float,
    budget: int,
    executor: TaskExecutor,
    required_sample: int | None = None,
) -> TopPatterns:
    """Find the most significant maximal patterns by branch and bound.

    Args:
        values: Shape (sample_count, gene_count), NaN where missing.
        delta: The maximum range of a gene.
        min_samples: The minimum number of samples in a pattern.
        min_genes: The minimum number of genes in a pattern.
        count: The maximum number of patterns.
        max_log_p: The largest log p-value to report.
        budget: The maximum number of steps.
        executor: Runs the shards.
        required_sample: A row that every pattern must contain. P-values remain those of the whole matrix.

    Returns:
        The patterns and their log p-values.

    Raises:
        InvalidInput: `delta` is not positive.
        LimitExceeded: `values` is too large.
        Cancelled: The executor was stopped.
    """
    _check_size(*values.shape)
    if delta <= 0:
        raise InvalidInput(
            f"delta is {delta!r}; a pattern has a p only if it is above 0.", "PARAMETER_OUT_OF_RANGE"
        )
    table = compute_log_p_table(len(values), values.shape[1], delta, executor)
    bounds = _tabulate_min_genes(values, min_samples, min_genes)
    collector = _TopPatternCollector(table, bounds, count, max_log_p)
    search = ShardedSearch(values, delta, required_sample, lambda: collector.bounds, budget, executor)
    beam = search.run_beam_search(_choose_beam_width(len(values), values.shape[1], budget))
    for batch in search.iterate_batches(TOP_SEARCH_PARALLEL_STEPS):
        collector.add_batch(batch)
        # In a long search, a beam search tightens the threshold, and supplies good patterns in case of truncation.
        if not search.is_finished and search.spent_steps > min(TOP_SEARCH_PARALLEL_STEPS, budget // 4):
            for seeds in beam:  # exhausted after the first time
                collector.add_batch(seeds)
    return collector.build_result(batch.truncated)


def _tabulate_min_genes(values: Floats, min_samples: int, min_genes: int) -> Indices:
    """Return the minimum gene count for each sample count; above gene_count where that size is excluded."""
    required_genes = np.full(len(values) + 2, values.shape[1] + 1)
    required_genes[max(min_samples, 2) : -1] = max(min_genes, 1)
    return required_genes


def _choose_beam_width(sample_count: int, gene_count: int, budget: int) -> int:
    """Return a width that starts from each of up to a few hundred samples, if `budget` allows."""
    max_width = budget // (10 * sample_count * (sample_count + gene_count) + 1)
    return min(max(max_width, 4), max(sample_count, 100), 500)


class _TopPatternCollector:
    """Keeps the best `count` patterns, and the pruning threshold that they imply."""

    def __init__(self, table: Floats, required_genes: Indices, count: int, max_log_p: float) -> None:
        self._table, self.bounds, self._count = table, required_genes, count
        self._genes_by_key: dict[tuple[float, tuple[int, ...]], Int32Indices] = {}
        self._tighten_threshold(max_log_p)

    def add_batch(self, batch: PatternBatch) -> None:
        if not len(batch):
            return
        log_p = self._table[np.diff(batch.sample_offsets), np.diff(batch.gene_offsets)]
        cutoff = min(self._pruning_threshold, np.sort(log_p)[: self._count][-1])
        for i in np.flatnonzero(log_p <= cutoff).tolist():
            samples, genes = batch.get_pattern(i)
            self._genes_by_key[float(log_p[i]), tuple(samples.tolist())] = genes.copy()
        ranked = sorted(self._genes_by_key)[: self._count]
        self._genes_by_key = {key: self._genes_by_key[key] for key in ranked}
        if len(ranked) == self._count:
            self._tighten_threshold(ranked[-1][0])

    def build_result(self, truncated: bool) -> TopPatterns:
        samples, genes = [key[1] for key in self._genes_by_key], list(self._genes_by_key.values())
        patterns = PatternBatch(*_to_ragged_array(samples), *_to_ragged_array(genes), truncated)
        return TopPatterns(patterns, np.array([key[0] for key in self._genes_by_key]))

    def _tighten_threshold(self, log_p: float) -> None:
        self._pruning_threshold = log_p
        # Running tasks still read the old array, so it is replaced and not updated.
        self.bounds = np.maximum(self.bounds, np.append(find_required_genes(self._table, log_p), 0))


def _to_ragged_array(lists: Sequence[Sequence[int] | Int32Indices]) -> tuple[Int32Indices, Int32Indices]:
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return offsets, np.concatenate([np.empty(0, np.int32), *lists], dtype=np.int32)
