"""Order statistics by partial sorting. Ties are broken by index."""

import numpy as np

from phenosift_server.engine.types import Floats, Indices


def find_smallest_indices(sort_keys: Floats, index_count: int) -> Indices:
    """Return `np.argsort(sort_keys, kind="stable")[:index_count]` by partial sorting.

    Args:
        sort_keys: Values to rank, of shape (key_count,).
        index_count: Maximum number of indices to return.
    """
    indices = _select_smallest_indices(sort_keys, index_count)
    return indices[sort_keys[indices].argsort(kind="stable")]


def select_largest_indices(sort_keys: Floats, index_count: int) -> Indices:
    """Return the indices of the largest keys in ascending index order, which is the fastest to gather.

    Args:
        sort_keys: Values to rank, of shape (key_count,).
        index_count: Maximum number of indices to return.
    """
    return _select_smallest_indices(-sort_keys, index_count)


def compute_median(values: Floats) -> float:
    """Return the median of a non-empty vector without NaN, several times faster than `np.median`."""
    middle = len(values) // 2
    partition = np.partition(values, middle)
    return float(partition[middle] if len(values) % 2 else (partition[:middle].max() + partition[middle]) / 2)


def _select_smallest_indices(sort_keys: Floats, index_count: int) -> Indices:
    if not 0 < index_count < len(sort_keys):
        return np.arange(min(index_count, len(sort_keys)))
    threshold = np.partition(sort_keys, index_count - 1)[index_count - 1]
    indices: Indices = (sort_keys <= threshold).nonzero()[0]
    if excess_count := len(indices) - index_count:
        return np.delete(indices, np.flatnonzero(sort_keys[indices] == threshold)[-excess_count:])
    return indices
