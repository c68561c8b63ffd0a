"""Which samples are one measurement under two ids. Taken for two, it would leak from training into testing.

A duplicate that was rounded, logged or rescaled no longer has the same values, but it still has its genes in the
same order. Two measurements, even of one specimen, swap many adjacent genes in that order.
"""

import hashlib
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from phenosift.core.matrix import Matrix
from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.preprocessing.alignment import (
    Alignment,
    align_genes,
    disambiguate_gene_ids,
    index_ids,
)
from phenosift_server.engine.preprocessing.scaling import MIN_GENES_FOR_SIZE_FACTORS, compute_probe_stride
from phenosift_server.engine.types import Flags, Floats, Indices, Record

Ranks = np.ndarray[tuple[int, ...], np.dtype[np.uint8]]

_MAX_RANKED_GENES = 255  # a rank fits a byte, with 0 for a missing value
_MAX_DUPLICATE_COUNT = 4
_SCREENING_PAIR_COUNT = 32  # of adjacent genes; they rule out nearly every other sample
_MIN_CONCORDANT_PAIRS = 20  # of adjacent genes, that a duplicate keeps strictly in order
# If a sample swaps fewer pairs than this and is no duplicate, the noise is too small for the order to be informative.
_MIN_DISCORDANT_PAIRS = 6


class SampleFingerprints(Record, frozen=True):
    """Recognises some samples in any other matrix. It is stored with a model."""

    sample_ids: tuple[str, ...]
    checksums: Indices
    ranks: Ranks  # ranked genes × samples

    @classmethod
    def from_matrix(cls, matrix: Matrix, rows: Indices, alignment: Alignment) -> "SampleFingerprints":
        """Return the fingerprints of these `rows`, over the genes of `alignment`."""
        checksums, ranked_values = _sketch_samples(matrix, rows, alignment)
        ranks = np.empty(ranked_values.shape[::-1], np.uint8)
        for column, values in zip(ranks.T, ranked_values, strict=True):
            column[:] = _rank_values(values)
        return cls(tuple(matrix.samples[row] for row in rows), checksums, ranks)

    def is_consistent(self, gene_count: int) -> bool:
        """Return whether the arrays have the shapes that a matrix of `gene_count` genes gives."""
        sample_count = len(self.sample_ids)
        expected_shapes = (sample_count,), (_count_ranked_genes(gene_count), sample_count)
        return (self.checksums.shape, self.ranks.shape) == expected_shapes

    def match_samples(self, matrix: Matrix, alignment: Alignment) -> Flags:
        """Return which samples of `matrix` are duplicates of these, going by their values."""
        checksums, ranked_values = _sketch_samples(matrix, np.arange(len(matrix.samples)), alignment)
        has_match = [
            len(matches) > 0 for matches in self.find_equal_orders(ranked_values, includes_self=False)
        ]
        return np.asarray(np.isin(checksums, self.checksums) | has_match)

    def find_equal_orders(self, ranked_values: Floats, *, includes_self: bool) -> Iterator[Indices]:
        """Yield for each row of values of the ranked genes the samples that order those genes alike."""
        # Where many samples share an order, it is that of their class and not of one measurement.
        max_match_count = max(1 + includes_self, min(_MAX_DUPLICATE_COUNT, len(self.sample_ids) // 4))
        samples_by_ranks = defaultdict(list)
        for sample, column in enumerate(self.ranks.T):
            samples_by_ranks[column.tobytes()].append(sample)
        for values in ranked_values:
            order = np.argsort(-values)[: np.count_nonzero(~np.isnan(values))]
            descents = np.flatnonzero(values[order[:-1]] > values[order[1:]])
            if len(descents) >= _MIN_CONCORDANT_PAIRS:
                matches = _find_concordant_samples(self.ranks, order[descents], order[descents + 1])
            else:  # sparse counts have too few distinct values, but a rescaled duplicate has the same ties
                ranks = _rank_values(values)
                detected_count = len(order) - np.bincount(ranks)[1:].max(initial=0)
                is_informative = detected_count >= _MIN_CONCORDANT_PAIRS
                matches = np.array(samples_by_ranks[ranks.tobytes()] if is_informative else [], np.int64)
            yield matches if len(matches) <= max_match_count else matches[:0]


def find_duplicates(matrix: Matrix, rows: Indices) -> list[list[int]]:
    """Return the sets of positions in `rows` that hold one measurement. They may overlap."""
    if matrix.values.shape[1] < MIN_GENES_FOR_SIZE_FACTORS:  # on a few genes, samples can agree by chance
        return []
    column_ids = disambiguate_gene_ids(matrix.genes)
    gene_ids = sorted(set(column_ids))
    alignment = align_genes(column_ids, index_ids(gene_ids[_get_ranked_genes(len(gene_ids))]))
    fingerprints = SampleFingerprints.from_matrix(matrix, rows, alignment)
    ranks = np.where(fingerprints.ranks > 0, fingerprints.ranks, np.nan).T
    equal_orders = [matches.tolist() for matches in fingerprints.find_equal_orders(ranks, includes_self=True)]
    checksum_counts = Counter(fingerprints.checksums.tolist())
    # Very sparse or discrete values have too little order to go by.
    equal_values: defaultdict[bytes, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if checksum_counts[fingerprints.checksums[index]] > 1:
            equal_values[hashlib.sha256(matrix.values[row].tobytes()).digest()].append(index)
    return [indices for indices in (*equal_orders, *equal_values.values()) if len(indices) > 1]


def share_samples(matrix: Matrix, other: Matrix) -> bool:
    """Return whether two matrices have a sample in common: by id, or by its values on the genes that both have."""
    if not set(matrix.samples).isdisjoint(other.samples):
        return True
    column_ids, other_ids = disambiguate_gene_ids(matrix.genes), disambiguate_gene_ids(other.genes)
    common_genes = index_ids(sorted(set(column_ids) & set(other_ids)))
    if not common_genes:
        return False
    rows = np.arange(len(matrix.samples))
    fingerprints = SampleFingerprints.from_matrix(matrix, rows, align_genes(column_ids, common_genes))
    return bool(fingerprints.match_samples(other, align_genes(other_ids, common_genes)).any())


def _rank_values(values: Floats) -> Ranks:
    return np.where(np.isnan(values), 0, np.searchsorted(np.sort(values), values) + 1).astype(np.uint8)


def _get_ranked_genes(gene_count: int) -> slice:
    return slice(None, None, math.ceil(gene_count / _MAX_RANKED_GENES))


def _count_ranked_genes(gene_count: int) -> int:
    return len(range(gene_count)[_get_ranked_genes(gene_count)])


def _sketch_samples(matrix: Matrix, rows: Indices, alignment: Alignment) -> tuple[Indices, Floats]:
    """For each sample, a checksum of its exact values, and its values of the ranked genes."""
    gene_count, checksums, ranked_values = len(alignment.columns), [], []
    for row in rows:
        values = alignment.gather_genes(matrix.values[row])
        probes = np.nan_to_num(values[:: compute_probe_stride(gene_count)], nan=-np.pi) + 0.0
        checksums.append(zlib.crc32(probes.data) << 31 ^ zlib.adler32(probes.data))
        ranked_values.append(values[_get_ranked_genes(gene_count)].copy())
    return np.array(checksums, np.int64), np.reshape(
        ranked_values, (len(rows), _count_ranked_genes(gene_count))
    )


@kernel
def _find_concordant_samples(ranks: Ranks, higher_genes: Indices, lower_genes: Indices) -> Indices:
    """The samples in which none of `higher_genes` is below its partner in `lower_genes`."""
    sample_count, pair_count = ranks.shape[1], len(higher_genes)
    screening_swaps, matches, match_count = (
        np.zeros(sample_count, np.uint8),
        np.empty(sample_count, np.int64),
        0,
    )
    for pair in range(0, pair_count, max(1, pair_count // _SCREENING_PAIR_COUNT)):
        high, low = ranks[higher_genes[pair]], ranks[lower_genes[pair]]
        for sample in range(sample_count):
            screening_swaps[sample] += (high[sample] > 0) & (high[sample] < low[sample])
    for sample in range(sample_count):
        if screening_swaps[sample] >= _MIN_DISCORDANT_PAIRS:
            continue
        discordant_count = concordant_count = 0
        for pair in range(pair_count):
            high_rank, low_rank = ranks[higher_genes[pair], sample], ranks[lower_genes[pair], sample]
            discordant_count += 0 < high_rank < low_rank
            concordant_count += 0 < low_rank < high_rank
        if concordant_count >= _MIN_CONCORDANT_PAIRS and 0 < discordant_count < _MIN_DISCORDANT_PAIRS:
            return matches[:0]
        if concordant_count >= _MIN_CONCORDANT_PAIRS and not discordant_count:
            matches[match_count] = sample
            match_count += 1
    return matches[:match_count]
