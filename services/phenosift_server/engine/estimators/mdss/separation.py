"""Step 2: the resubstitution error of the top k genes, for many k.

Separation is not monotone in k, so no size can be inferred from its neighbours.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.classifiers import train_classifier
from phenosift_server.engine.estimators.mdss.classifiers.neighbours import KnnClassifier
from phenosift_server.engine.estimators.mdss.linkage import LINKAGES, count_root_split_errors
from phenosift_server.engine.estimators.mdss.ranking import Ranking, rank_genes
from phenosift_server.engine.executor import Item, TaskExecutor
from phenosift_server.engine.statistics.blocks import gather_values
from phenosift_server.engine.types import Floats, Indices, TrainingSet

_MAX_DENSE_SIZE, _SIZE_GROWTH = 100, 1.05
_MIN_BLOCK_WIDTH, _MAX_INCREMENTAL_GAP = 1024, 16


@dataclass(frozen=True)
class SizeScan:
    """Evaluates the prefixes of a gene order with the configured classifier."""

    training: TrainingSet
    ranking: Ranking
    order: Indices  # positions in the ranking
    parameters: SelectionParameters

    def count_errors(
        self, sizes: Indices, max_errors: int, executor: TaskExecutor
    ) -> Iterator[tuple[Indices, Indices]]:
        """Lazily count the misclassified training samples for each prefix length.

        Args:
            sizes: Ascending prefix lengths.
            max_errors: A count above this is only a lower bound.
            executor: Runs the batches.

        Returns:
            Batches of `sizes` with their error counts, the batch of the largest sizes first.
        """
        if self.parameters.classifier != "clustering":
            singletons = [sizes[index : index + 1] for index in reversed(range(len(sizes)))]
            counts = self._map_lazily(_count_refit_errors, singletons, executor)
            return zip(singletons, counts, strict=True)
        batches = _split_into_batches(self, sizes, max_errors, executor)[::-1]
        counts = self._map_lazily(_count_clustering_errors, batches, executor)
        return zip((batch.sizes for batch in batches), counts, strict=True)

    def _map_lazily(
        self,
        task: "Callable[[SizeScan, Item, TaskExecutor], Indices]",
        items: list[Item],
        executor: TaskExecutor,
    ) -> Iterator[Indices]:
        """Defer all but the first task until its result is consumed, since it often ends the search."""
        yield from TaskExecutor(executor.stop).map(task, self, items[:1])
        yield from (executor if len(items) > 2 else TaskExecutor(executor.stop)).map(task, self, items[1:])

    def gather_ordered_values(self, start: int, stop: int) -> Floats:
        """Return the genes `order[start:stop]` with missing values filled, of shape (sample_count, stop - start)."""
        ranking, positions = self.ranking, self.order[start:stop]
        return gather_values(self.training, ranking.genes[positions], ranking.fill_values[positions])


def compute_resubstitution_curve(
    training: TrainingSet, parameters: SelectionParameters, executor: TaskExecutor
) -> tuple[Indices, Indices]:
    """Classify the training samples on their own top genes. This is not an estimate of performance.

    Args:
        training: The training samples.
        parameters: The gene test and the classifier.
        executor: Runs the scan.

    Returns:
        Ascending gene set sizes, and the number of correctly classified samples at each.
    """
    ranking, sample_count = rank_genes(training, parameters, executor), len(training.rows)
    sizes = get_scan_sizes(parameters.min_genes, len(ranking.genes))
    scan = SizeScan(training, ranking, np.arange(len(ranking.genes)), parameters)
    correct_counts = np.empty(len(sizes), np.int64)
    for batch, error_counts in scan.count_errors(sizes, sample_count, executor):
        correct_counts[np.searchsorted(sizes, batch)] = sample_count - error_counts
    return sizes, correct_counts


def get_scan_sizes(min_size: int, max_size: int) -> Indices:
    """Return ascending sizes from `min_size` to `max_size` inclusive: each up to 100, then in steps of 5%."""
    exponents = np.arange(np.log(max(max_size / _MAX_DENSE_SIZE, 1)) / np.log(_SIZE_GROWTH))
    sparse_sizes = (_MAX_DENSE_SIZE * _SIZE_GROWTH**exponents).astype(np.int64)
    sizes = np.unique(np.concatenate([np.arange(_MAX_DENSE_SIZE), sparse_sizes, [min_size, max_size]]))
    return np.asarray(sizes[(min_size <= sizes) & (sizes <= max_size)])


def _count_refit_errors(scan: SizeScan, sizes: Indices, _executor: TaskExecutor) -> Indices:
    values, is_case = scan.gather_ordered_values(0, sizes[0]), scan.training.is_case
    statistic = scan.ranking.statistics.value[scan.order[: sizes[0]]]
    model = train_classifier(values, is_case, statistic, scan.parameters)
    scores = model.score_training_samples() if isinstance(model, KnnClassifier) else model.score(values).score
    return np.array([np.count_nonzero((scores > 0) != is_case)])


@dataclass(frozen=True)
class _SizeBatch:
    """Sizes to be clustered in one task, and the samples' products and sums over the genes before `start`."""

    sizes: Indices
    max_errors: int
    start: int
    gram: Floats
    sums: Floats


def _split_into_batches(
    scan: SizeScan, sizes: Indices, max_errors: int, executor: TaskExecutor
) -> list[_SizeBatch]:
    """Partition `sizes` independently of the thread count, so that results are reproducible.

    The largest size is a batch of its own: if it separates the classes, no other batch is computed.
    """
    sample_count = len(scan.training.rows)
    width = max(_MIN_BLOCK_WIDTH, 4 * sample_count)  # bounds all Gram matrices by a quarter of the data
    gram, sums, batches = np.zeros((sample_count, sample_count)), np.zeros(sample_count), []
    for start in range(0, sizes.max(initial=0), width):
        executor.raise_if_cancelled()
        block_sizes = sizes[:-1][(start < sizes[:-1]) & (sizes[:-1] <= start + width)]
        if len(block_sizes):
            batches.append(_SizeBatch(block_sizes, max_errors, start, gram, sums))
        values = _gather_shifted_values(scan, start, min(start + width, sizes[-1]))
        gram, sums = gram + values @ values.T, sums + values.sum(axis=1)
    return [*batches, _SizeBatch(sizes[-1:], max_errors, int(sizes[-1]), gram, sums)] if len(sizes) else []


def _gather_shifted_values(scan: SizeScan, start: int, stop: int) -> Floats:
    """Subtract an offset that leaves distances unchanged and would cause cancellation in the Gram matrix."""
    values = scan.gather_ordered_values(start, stop)
    values -= scan.gather_ordered_values(0, 1) if scan.parameters.distance == "pearson" else values[0].copy()
    return values


def _count_clustering_errors(scan: SizeScan, batch: _SizeBatch, executor: TaskExecutor) -> Indices:
    """Add genes one by one in the kernel between nearby sizes, and by a matrix product across larger gaps."""
    values = np.ascontiguousarray(_gather_shifted_values(scan, batch.start, batch.sizes[-1]).T)
    parameters, is_case = scan.parameters, np.array(scan.training.is_case)
    settings = (parameters.distance == "pearson", LINKAGES.index(parameters.linkage), batch.max_errors)
    gram, sums, applied_count, counts = batch.gram, batch.sums, 0, []
    for offsets in np.split(
        batch.sizes - batch.start, np.flatnonzero(np.diff(batch.sizes) > _MAX_INCREMENTAL_GAP) + 1
    ):
        executor.raise_if_cancelled()
        skipped_values, applied_count = values[applied_count : offsets[0]], offsets[0]
        gram, sums = gram + skipped_values.T @ skipped_values, sums + skipped_values.sum(axis=0)
        sizes = offsets + batch.start
        state = (values[applied_count:], gram.copy(), sums.copy())
        counts.append(count_root_split_errors(*state, sizes, is_case, settings, executor.stop))
    return np.concatenate(counts)
