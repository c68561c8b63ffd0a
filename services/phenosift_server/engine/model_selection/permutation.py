"""Label permutations that respect the design, and the sequential p-value of Besag and Clifford (1991)."""

from collections.abc import Iterable

import numpy as np

from phenosift_server.engine.types import Floats, Indices, Record

# The test ends once this many permutations have done as well as the real labels.
MAX_EXCEEDANCES = 10
_TIE_TOLERANCE = 1e-12


class PermutationScheme(Record, frozen=True):
    """Which samples may exchange labels. A unit is the samples of one subject and stratum."""

    units: Indices  # each sample's unit
    representatives: Indices  # a sample of each unit
    exchangeability_blocks: Indices  # each unit's block; labels move only within a block

    def draw_permutation(self, random: np.random.Generator) -> Indices:
        """Return for each sample the sample whose label it gets."""
        blocks, sources = self.exchangeability_blocks, np.empty_like(self.representatives)
        shuffled_units = np.lexsort((random.random(len(blocks)), blocks))
        sources[np.argsort(blocks, kind="stable")] = self.representatives[shuffled_units]
        return sources[self.units]


def build_permutation_scheme(strata: Indices, subjects: Indices, batches: Indices) -> PermutationScheme:
    """Subjects of one stratum exchange labels with each other, and one with several its own; never across batches."""
    pairs = np.stack([subjects, strata], axis=1)
    _, representatives, units = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    units, unit_subjects = units.ravel(), subjects[representatives]
    unit_batches: list[set[int]] = [set() for _ in representatives]
    for unit, batch in zip(units.tolist(), batches.tolist(), strict=True):
        unit_batches[unit].add(batch)
    is_paired = np.bincount(unit_subjects) > 1
    block_indices: dict[tuple[int, frozenset[int]], int] = {}
    blocks = [
        block_indices.setdefault(
            (subject if is_paired[subject] else -1, frozenset(batch_set)), len(block_indices)
        )
        for subject, batch_set in zip(unit_subjects.tolist(), unit_batches, strict=True)
    ]
    return PermutationScheme(units, representatives, np.array(blocks))


def run_sequential_test(observed: float, null_statistics: Iterable[float]) -> Floats:
    """Draw `null_statistics` (larger is better) in order, until MAX_EXCEEDANCES of them have reached `observed`."""
    drawn_statistics, exceedance_count = [], 0
    for statistic in null_statistics:
        drawn_statistics.append(statistic)
        exceedance_count += statistic >= observed - _TIE_TOLERANCE
        if exceedance_count == MAX_EXCEEDANCES:
            break
    return np.array(drawn_statistics, np.float64)


def compute_sequential_p(observed: float, null_statistics: Floats) -> float:
    """Return the p-value from the result of `run_sequential_test`; exact for any `observed` up to the one it had."""
    exceedances = np.flatnonzero(null_statistics >= observed - _TIE_TOLERANCE)
    if len(exceedances) >= MAX_EXCEEDANCES:
        return MAX_EXCEEDANCES / (int(exceedances[MAX_EXCEEDANCES - 1]) + 1)
    return (len(exceedances) + 1) / (len(null_statistics) + 1)
