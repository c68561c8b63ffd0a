"""Replicates that no annotation names, recognised by being far closer to each other than to any other sample."""

import math

import numpy as np

from phenosift.core.matrix import Matrix
from phenosift_server.engine.preprocessing.scaling import MIN_GENES_FOR_SIZE_FACTORS, compute_probe_stride
from phenosift_server.engine.statistics.midranks import compute_midranks
from phenosift_server.engine.types import Floats, Indices

_MAX_REPLICATE_COUNT = 12
_BLOCK_SIZE = 512
# The largest distance within a set of replicates, relative to the distance to the nearest other sample:
_CLEAR_RATIO = 0.55  # enough by itself
_DESIGN_RATIO = 0.9  # enough if such sets hold half of the samples, as in a replicated design
_MIN_SET_COUNT = 4  # in such a design
_MAX_RELATIVE_DISTANCE = 0.92  # within a set, relative to the median distance to all samples


def find_replicates(matrix: Matrix, rows: Indices, classes: Indices) -> list[list[int]]:
    """Return the sets of samples that are replicates of one subject, as positions in `rows`.

    A set that is a whole class is that class, and not a subject. Labels play no other part.
    """
    if len(matrix.genes) < MIN_GENES_FOR_SIZE_FACTORS or len(rows) < 4:
        return []
    profiles = _compute_profiles(matrix, rows)
    if profiles.shape[1] < MIN_GENES_FOR_SIZE_FACTORS // 2:
        return []
    class_sizes = np.bincount(classes)
    ratios = {
        members: ratio
        for members, ratio in _find_isolated_sets(profiles).items()
        if not (np.bincount(classes[list(members)], minlength=len(class_sizes)) == class_sizes).any()
    }
    # Independent genes leave each distance a relative standard error of 1 / (2 √gene_count).
    design_ratio = min(_DESIGN_RATIO, 1 - 1.5 / math.sqrt(profiles.shape[1]))
    replicates = {members for members, ratio in ratios.items() if ratio < _CLEAR_RATIO}
    isolated_sets = [members for members, ratio in ratios.items() if ratio < design_ratio]
    if _is_design(isolated_sets, 0.5 * len(rows)):
        replicates.update(isolated_sets)
    # Pairs of mutual nearest neighbours are common by chance, but many larger sets of one size are not.
    for size in range(3, _MAX_REPLICATE_COUNT + 1):
        if _is_design(equal_sets := [members for members in ratios if len(members) == size], 0.8 * len(rows)):
            replicates.update(equal_sets)
            break
    return [list(members) for members in sorted(replicates)]


def _is_design(sets: list[tuple[int, ...]], min_sample_count: float) -> bool:
    return len(sets) >= _MIN_SET_COUNT and len(set().union(*sets)) >= min_sample_count


def _compute_profiles(matrix: Matrix, rows: Indices) -> Floats:
    """Standardized within-sample ranks of the probe genes, which no size factor or logarithm changes."""
    columns_by_id = sorted(range(len(matrix.genes)), key=matrix.genes.__getitem__)
    values = matrix.values[rows[:, None], columns_by_id[:: compute_probe_stride(len(columns_by_id))]]
    # Genes at a shared floor, such as 0, all have one rank, and together would outweigh the others.
    values = values[:, (values == np.sort(values, axis=0)[len(rows) // 2]).mean(axis=0) <= 0.5]
    ranks = compute_midranks(values.T).T
    ranks /= np.maximum(np.count_nonzero(~np.isnan(ranks), axis=1, keepdims=True), 1)
    is_present = ~np.isnan(ranks)
    means = np.nansum(ranks, axis=0) / np.maximum(is_present.sum(axis=0), 1)
    centred = np.where(is_present, ranks - means, 0.0)
    # The least abundant genes are mostly technical noise, which replicates do not share.
    is_informative = (centred.std(axis=0) > 0) & (means > 0.3)
    centred = centred[:, is_informative]
    centred /= centred.std(axis=0)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300))


def _find_isolated_sets(profiles: Floats) -> dict[tuple[int, ...], float]:
    """Return each set whose members are all each other's nearest neighbours, with its distance ratio."""
    neighbour_count = min(_MAX_REPLICATE_COUNT, len(profiles) // 2) + 1
    member_ratios: dict[tuple[int, ...], list[float]] = {}
    for start in range(0, len(profiles), _BLOCK_SIZE):
        distances = np.sqrt(np.maximum(1 - profiles[start : start + _BLOCK_SIZE] @ profiles.T, 1e-12))
        neighbours = np.argsort(distances, axis=1)[:, :neighbour_count]
        nearest = np.take_along_axis(distances, neighbours, axis=1)
        ratios = nearest[:, 1:-1] / nearest[:, 2:]
        is_close = nearest[:, 1:-1] < _MAX_RELATIVE_DISTANCE * np.median(distances, axis=1, keepdims=True)
        for sample, position in np.argwhere(is_close).tolist():
            members = tuple(sorted(neighbours[sample, : position + 2].tolist()))
            member_ratios.setdefault(members, []).append(float(ratios[sample, position]))
    return {members: max(ratios) for members, ratios in member_ratios.items() if len(ratios) == len(members)}
