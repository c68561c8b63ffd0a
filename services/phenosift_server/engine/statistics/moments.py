"""Per-class moments of each gene: the sufficient statistics of every gene test."""

from collections.abc import Callable

import numpy as np

from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.kernel import kernel, subroutine, to_read_only
from phenosift_server.engine.statistics.blocks import gather_values, split_into_blocks
from phenosift_server.engine.types import CASE, CONTROL, Flags, Floats, Indices, Record, TrainingSet

COUNT, MEAN, SUM_SQUARES = range(3)


class Moments(Record, frozen=True):
    """Moments of the non-missing values. Arrays have shape (gene_count,) unless stated otherwise."""

    table: Floats  # [COUNT, MEAN or SUM_SQUARES; CONTROL or CASE; gene], in C order
    count: Floats  # table[COUNT]
    mean: Floats  # table[MEAN]; 0 where a class has no values
    sum_squares: Floats  # table[SUM_SQUARES], about the class mean; exactly 0 for a constant
    df: Floats
    pooled_variance: Floats  # within the classes
    total_variance: Floats  # over both classes together
    is_testable: Flags  # the gene is not constant, and has at least two values in each class

    @classmethod
    def from_table(cls, table: Floats) -> "Moments":
        """Return the moments derived from a `table` of shape (3, 2, gene_count)."""
        df, pooled_variance, total_variance = np.empty((3, table.shape[2]))
        is_testable = np.empty(table.shape[2], bool)
        _pool_classes(table, df, pooled_variance, total_variance, is_testable)
        count, mean, sum_squares = table
        return cls(table, count, mean, sum_squares, df, pooled_variance, total_variance, is_testable)

    @property
    def difference(self) -> Floats:
        """The case mean minus the control mean."""
        return np.asarray(self.mean[CASE] - self.mean[CONTROL])

    @property
    def midpoint(self) -> Floats:
        """The average of the two class means."""
        return np.asarray((self.mean[CASE] + self.mean[CONTROL]) / 2)

    def take(self, positions: Indices) -> "Moments":
        """Return the moments of the genes at `positions`."""
        return Moments.from_table(np.take(self.table, positions, axis=2))


def compute_training_moments(training: TrainingSet) -> Moments:
    """Return the moments of `training.genes` over `training.rows`, in one pass over the shared matrix."""
    column_count = training.values.shape[1]
    if len(training.genes) < column_count // 8:
        return compute_moments(gather_values(training, training.genes), training.is_case)
    moments = compute_moments(training.values, training.is_case, training.rows)
    return moments if len(training.genes) == column_count else moments.take(training.genes)


def compute_blockwise_moments(
    training: TrainingSet,
    genes: Indices,
    transform: Callable[[Floats], Floats],
    executor: TaskExecutor,
    is_case: Flags | None = None,
) -> Moments:
    """Return the moments of transformed training values, holding one block of genes in memory at a time.

    Args:
        training: The source of the values.
        genes: The columns to read.
        transform: Maps (sample_count, block_width) to (row_count, block_width), each gene independently.
        executor: Polled for cancellation between blocks.
        is_case: The class of each transformed row, of shape (row_count,); `training.is_case` by default.

    Raises:
        Cancelled: The executor was stopped.
    """
    table, is_case = np.empty((3, 2, len(genes))), training.is_case if is_case is None else is_case
    for block in split_into_blocks(training, len(genes)):
        executor.raise_if_cancelled()
        table[:, :, block] = compute_moments(transform(gather_values(training, genes[block])), is_case).table
    return Moments.from_table(table)


def compute_moments(values: Floats, is_case: Flags, rows: Indices | None = None) -> Moments:
    """Return the per-class moments of every column.

    Args:
        values: An array of shape (sample_count, gene_count), NaN where missing.
        is_case: The class of each of `rows`.
        rows: The rows to include; all by default.
    """
    table, values = np.zeros((3, 2, values.shape[1])), to_read_only(values, np.float64)
    rows = np.arange(len(values)) if rows is None else rows
    _accumulate_moments(values, rows[~is_case], *table[:, CONTROL])
    _accumulate_moments(values, rows[is_case], *table[:, CASE])
    return Moments.from_table(table)


@kernel
def _accumulate_moments(values: Floats, rows: Indices, count: Floats, mean: Floats, squares: Floats) -> None:
    """Sum deviations from each gene's first value, which avoids cancellation and gives a constant exactly 0."""
    origin, last = np.empty(len(mean)), len(rows) - 1
    for g in range(len(origin)):
        origin[g] = np.nan
        for row in rows:
            if not np.isnan(values[row, g]):
                origin[g] = values[row, g]
                break
    # The loop is bound by memory traffic to the sums, which unrolling over four samples divides by four.
    for i in range(0, len(rows), 4):
        a, b = values[rows[i]], values[rows[min(i + 1, last)]]
        c, d = values[rows[min(i + 2, last)]], values[rows[min(i + 3, last)]]
        for g in range(len(origin)):
            sums = _add_to_sums((count[g], mean[g], squares[g]), a[g] - origin[g], i <= last)
            sums = _add_to_sums(sums, b[g] - origin[g], i + 1 <= last)
            sums = _add_to_sums(sums, c[g] - origin[g], i + 2 <= last)
            count[g], mean[g], squares[g] = _add_to_sums(sums, d[g] - origin[g], i + 3 <= last)
    for g in range(len(origin)):
        shift = mean[g] / count[g]
        squares[g] = max(squares[g] - shift * mean[g], 0.0) if count[g] else 0.0
        mean[g] = origin[g] + shift if count[g] else 0.0


@subroutine
def _add_to_sums(
    sums: tuple[float, float, float], value: float, in_bounds: bool
) -> tuple[float, float, float]:
    is_present = in_bounds & (value == value)
    value = value if is_present else 0.0
    return sums[0] + (1.0 if is_present else 0.0), sums[1] + value, sums[2] + value * value


@kernel
def _pool_classes(table: Floats, df: Floats, pooled: Floats, total: Floats, is_testable: Flags) -> None:
    """Fill each gene's degrees of freedom, `pooled` variance, `total` variance and testability."""
    for g in range(table.shape[2]):
        n1, n0 = table[COUNT, CASE, g], table[COUNT, CONTROL, g]
        difference = table[MEAN, CASE, g] - table[MEAN, CONTROL, g]
        within_squares = table[SUM_SQUARES, CASE, g] + table[SUM_SQUARES, CONTROL, g]
        total_squares = within_squares + difference * difference * n1 * n0 / max(n1 + n0, 1.0)
        df[g] = max(n1 + n0 - 2, 1.0)
        pooled[g] = within_squares / max(n1 + n0 - 2, 1.0)
        total[g] = total_squares / max(n1 + n0 - 1, 1.0)
        is_testable[g] = (min(n1, n0) >= 2) & (total_squares > 0)
