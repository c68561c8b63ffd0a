"""Midranks, for the rank tests."""

import numpy as np

from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.types import Floats, Indices


def compute_midranks(values: Floats) -> Floats:
    """Rank each column from 1, giving ties their mean rank.

    Args:
        values: An array of shape (row_count, column_count), NaN where missing.

    Returns:
        Ranks of the same shape, NaN where missing.
    """
    columns = np.ascontiguousarray(values.T)
    ranks = np.full(values.shape, np.nan)
    _assign_ranks(columns, np.argsort(columns), ranks)
    return ranks


@kernel
def _assign_ranks(columns: Floats, sort_orders: Indices, ranks: Floats) -> None:
    for g in range(len(columns)):
        values, order = columns[g], sort_orders[g]
        start = 0
        while start < len(order) and values[order[start]] == values[order[start]]:  # NaN sorts last
            stop = start + 1
            while stop < len(order) and values[order[stop]] == values[order[start]]:
                stop += 1
            for tied in range(start, stop):
                ranks[order[tied], g] = (start + stop + 1) / 2
            start = stop
