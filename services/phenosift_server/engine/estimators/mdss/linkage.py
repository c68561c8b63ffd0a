"""Incremental hierarchical clustering of the training samples on growing gene sets, with early termination.

The samples' Gram matrix gains one outer product per gene, and distances follow from it. Trees are built by
the nearest-neighbour chain, whose merges are all merges of the final tree, in whatever order it meets them.
A merge that mixes the classes therefore proves some samples misclassified, and the tree can be abandoned. Rows
of both matrices are computed only when the chain reaches them, and each chain starts where the last one
failed, so a set of genes that does not separate usually costs a few rows.
"""

import math

import numpy as np

from phenosift_server.engine.executor import StopFlag
from phenosift_server.engine.kernel import kernel, subroutine
from phenosift_server.engine.types import Flags, Floats, Indices

LINKAGES = ("average", "complete", "single")
_AVERAGE, _COMPLETE = 0, 1
_INFINITE_DISTANCE = 1e300  # the distance to oneself and to a cluster that no longer exists
# The chain grows only by a neighbour that is closer beyond rounding error, so it never meets itself.
_TIE_MARGIN = 1 - 1e-10
_INDEX_MASK = (1 << 16) - 1  # enough for more samples than a distance matrix can hold

# The rows of `state`. A cluster is stored at the index of one of its samples.
_SIZE, _CASE_COUNT = 0, 1  # of each cluster
_APPLIED_GENES = 2  # how many genes of `values` each row of the Gram matrix holds
_IS_COMPUTED, _ACTIVE_ROWS = 3, 4  # whether each row of distances is filled; the list of those that are
_CHAIN = 5
# The rows of `scales`: two terms of each sample's distances, and _INFINITE_DISTANCE once it is merged.
_OFFSET, _INVERSE_NORM, _FLOOR = range(3)


@kernel
def count_root_split_errors(
    values: Floats,
    gram: Floats,
    sums: Floats,
    sizes: Indices,
    is_case: Flags,
    settings: tuple[bool, int, int],
    stop: StopFlag,
) -> Indices:
    """Count the samples on the wrong branch of the dendrogram's root, for each gene set size.

    Args:
        values: The genes after the first `sizes[0]`, of shape (gene_count, sample_count).
        gram: The samples' Gram matrix over the first `sizes[0]` genes; overwritten.
        sums: Each sample's sum over those genes; overwritten.
        sizes: Ascending gene set sizes.
        is_case: Labels of shape (sample_count,).
        settings: Whether the distance is Pearson's, the index in LINKAGES, and the maximum error count.
        stop: The cancellation flag.

    Returns:
        Error counts in the shape of `sizes`. A count above the maximum is only a lower bound.
    """
    n, is_pearson = len(is_case), settings[0]
    error_counts = np.empty(len(sizes), np.int64)
    distance, scales = np.empty((n, n)), np.empty((3, n))
    state = np.empty((6, n), np.int64)
    squares = np.empty(n)
    for i in range(n):
        state[_APPLIED_GENES, i], squares[i] = 0, gram[i, i]
    added_count = state[_CHAIN, 0] = 0
    for index in range(len(sizes)):
        if stop[0]:
            break
        while sizes[0] + added_count < sizes[index]:
            for i in range(n):
                sums[i] += values[added_count, i]
                squares[i] += values[added_count, i] * values[added_count, i]
            added_count += 1
        _set_scales(sums, squares, sizes[index], is_pearson, scales)
        added = values[:added_count]
        error_counts[index] = _run_nn_chain(added, gram, scales, is_case, settings, distance, state)
    return error_counts


@subroutine
def _set_scales(sums: Floats, squares: Floats, size: int, is_pearson: bool, scales: Floats) -> None:
    """Set each sample's terms that convert inner products to distances. A constant profile has correlation 0."""
    sqrt_size = math.sqrt(size)
    for i in range(len(sums)):
        centre = sums[i] / sqrt_size
        centred_squares = squares[i] - centre * centre
        scales[_OFFSET, i] = centre if is_pearson else squares[i]
        scales[_INVERSE_NORM, i] = 1 / math.sqrt(centred_squares) if centred_squares > 0 else 0.0


@subroutine
def _run_nn_chain(
    values: Floats,
    gram: Floats,
    scales: Floats,
    is_case: Flags,
    settings: tuple[bool, int, int],
    distance: Floats,
    state: Indices,
) -> int:
    """Return the error count, merging until two clusters remain or it must exceed `max_errors`."""
    is_pearson, linkage, max_errors = settings
    n, chain, sizes, case_counts = len(is_case), state[_CHAIN], state[_SIZE], state[_CASE_COUNT]
    for i in range(n):
        sizes[i], case_counts[i], state[_IS_COMPUTED, i], scales[_FLOOR, i] = 1, is_case[i], 0, 0.0
    length, row_count, cluster_count, min_errors = 1, 0, n, 0
    while True:
        a = chain[length - 1]
        if not state[_IS_COMPUTED, a]:
            new_values = values[state[_APPLIED_GENES, a] :]
            _compute_distance_row(a, new_values, gram[a], scales, is_pearson, distance[a])
            for r in range(row_count):  # distances to merged clusters are already in their rows
                distance[a, state[_ACTIVE_ROWS, r]] = distance[state[_ACTIVE_ROWS, r], a]
            state[_APPLIED_GENES, a], state[_IS_COMPUTED, a] = len(values), 1
            state[_ACTIVE_ROWS, row_count] = a
            row_count += 1
        b = _find_nearest(distance[a])
        if length == 1 or distance[a, b] < _TIE_MARGIN * distance[a, chain[length - 2]]:
            chain[length], length = b, length + 1
            continue
        b = chain[length - 2]
        if cluster_count == 2:
            errors = sizes[a] - case_counts[a] + case_counts[b]
            return int(min(errors, n - errors))
        _merge_distance_rows(distance[a], distance[b], sizes[a], sizes[b], linkage)
        # Whichever branch a cluster ends on, its cases or its controls are misclassified.
        min_errors -= min(case_counts[a], sizes[a] - case_counts[a])
        min_errors -= min(case_counts[b], sizes[b] - case_counts[b])
        sizes[a], case_counts[a] = sizes[a] + sizes[b], case_counts[a] + case_counts[b]
        min_errors += min(case_counts[a], sizes[a] - case_counts[a])
        if min_errors > max_errors:
            chain[0] = a
            return int(min_errors)
        scales[_FLOOR, b] = _INFINITE_DISTANCE
        _propagate_merge(a, b, distance, state[_ACTIVE_ROWS], row_count)
        row_count, cluster_count, length = row_count - 1, cluster_count - 1, length - 2
        if length == 0:
            chain[0], length = a, 1


@subroutine
def _propagate_merge(a: int, b: int, distance: Floats, active_rows: Indices, row_count: int) -> None:
    """Record in the first `row_count` of `active_rows` that b has merged into a, and remove b from them."""
    distance[a, a], kept_count = _INFINITE_DISTANCE, 0
    for r in range(row_count):
        row = active_rows[r]
        distance[row, a], distance[row, b] = distance[a, row], _INFINITE_DISTANCE
        active_rows[kept_count] = row
        kept_count += row != b


@subroutine
def _compute_distance_row(
    a: int, new_values: Floats, products: Floats, scales: Floats, is_pearson: bool, row: Floats
) -> None:
    """Add the `new_values` genes to sample a's row of the Gram matrix, and fill its row of distances."""
    for gene in range(len(new_values)):
        x = new_values[gene, a]
        for j in range(len(row)):
            products[j] += x * new_values[gene, j]
    offset, inverse = scales[_OFFSET, a], scales[_INVERSE_NORM, a]
    for j in range(len(row)):
        if is_pearson:
            d = 1 - (products[j] - offset * scales[_OFFSET, j]) * (inverse * scales[_INVERSE_NORM, j])
        else:
            d = math.sqrt(max(offset + scales[_OFFSET, j] - 2 * products[j], 0.0))
        row[j] = max(d if d < _INFINITE_DISTANCE / 2 else _INFINITE_DISTANCE / 2, scales[_FLOOR, j])
    row[a] = _INFINITE_DISTANCE


@subroutine
def _find_nearest(row: Floats) -> int:
    """Distances are not negative, so their bits order as integers, whose minimum vectorises.

    The last bits, which are within the _TIE_MARGIN, carry the index.
    """
    min_bits = 0x7FFF_FFFF_FFFF_FFFF
    for j in range(len(row)):
        min_bits = min(min_bits, int(np.float64(row[j]).view(np.int64)) & ~_INDEX_MASK | j)
    return min_bits & _INDEX_MASK


@subroutine
def _merge_distance_rows(row: Floats, other_row: Floats, size: int, other_size: int, linkage: int) -> None:
    """Apply the Lance-Williams update to `row`."""
    weight = size / (size + other_size)
    for j in range(len(row)):
        if linkage == _AVERAGE:
            row[j] = other_row[j] + weight * (row[j] - other_row[j])
        else:
            row[j] = max(row[j], other_row[j]) if linkage == _COMPLETE else min(row[j], other_row[j])
