"""Reads the shared training matrix in cache-sized blocks of genes, without copying all of it."""

from collections.abc import Iterator

import numpy as np

from phenosift_server.engine.kernel import kernel, to_read_only
from phenosift_server.engine.types import Floats, Indices, TrainingSet

_BLOCK_VALUE_COUNT = 1 << 17  # a block of this size fits in the CPU cache


def gather_values(
    training: TrainingSet, genes: Indices, fill_values: Floats | None = None, rows: Indices | None = None
) -> Floats:
    """Copy a submatrix of `training.values`.

    Args:
        training: The source of the values.
        genes: Columns to copy, in any order.
        fill_values: Each gene's replacement for missing values, of shape (gene_count,); NaN by default.
        rows: Rows to copy; `training.rows` by default.

    Returns:
        A new array of shape (row_count, gene_count).
    """
    rows = np.array(training.rows if rows is None else rows)
    output = np.empty((len(rows), len(genes)))
    fill_values = np.full(len(genes), np.nan) if fill_values is None else fill_values
    order = np.argsort(genes)  # ascending addresses let the CPU prefetch
    _gather(to_read_only(training.values, np.float64), rows, genes[order], fill_values[order], order, output)
    return output


def split_into_blocks(training: TrainingSet, gene_count: int, copy_count: int = 1) -> Iterator[slice]:
    """Yield slices of `range(gene_count)` such that `copy_count` copies of a block's values fit in cache."""
    width = max(64, _BLOCK_VALUE_COUNT // (copy_count * len(training.rows)))
    return (slice(start, min(start + width, gene_count)) for start in range(0, gene_count, width))


@kernel
def _gather(
    values: Floats, rows: Indices, genes: Indices, fill_values: Floats, destinations: Indices, output: Floats
) -> None:
    for i in range(len(rows)):
        sample = values[rows[i]]
        for g in range(len(genes)):
            value = sample[np.uint64(genes[g])]  # unsigned, to skip the check for a negative index
            output[i, np.uint64(destinations[g])] = value if value == value else fill_values[g]
