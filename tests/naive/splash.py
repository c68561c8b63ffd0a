"""Patterns and their significance, straight from the definitions."""

from fractions import Fraction
from itertools import combinations
from math import comb, expm1, log

import numpy as np


def find_valid_genes(values, samples, delta):
    """The genes whose range over the samples is at most delta; a missing value makes the range NaN."""
    return tuple(np.flatnonzero(np.ptp(values[list(samples)], axis=0) <= delta).tolist())


def is_maximal(values, samples, genes, delta):
    block = values[:, list(genes)]
    low, high = block[list(samples)].min(axis=0), block[list(samples)].max(axis=0)
    is_addable = (np.maximum(high, block) - np.minimum(low, block) <= delta).all(axis=1)
    return is_addable.sum() == len(samples)


def find_maximal_patterns(values, delta, min_samples, min_genes):
    """Every (samples, genes), sorted, found by trying each set of samples."""
    patterns = []
    for size in range(min_samples, len(values) + 1):
        for samples in combinations(range(len(values)), size):
            genes = find_valid_genes(values, samples, delta)
            if len(genes) >= min_genes and is_maximal(values, samples, genes, delta):
                patterns.append((samples, genes))
    return sorted(patterns)


def compute_expected_count(sample_count, gene_count, delta, j, k):
    """N(j, k) as an exact fraction."""
    delta = Fraction(str(delta))
    zeta = j * delta ** (j - 1) - (j - 1) * delta**j
    unextended = (1 - ((1 + Fraction(1, j)) * delta) ** k) ** (sample_count - j)
    return comb(sample_count, j) * comb(gene_count, k) * zeta**k * (1 - zeta) ** (gene_count - k) * unextended


def compute_log_p(sample_count, gene_count, delta, j, k):
    total = sum(
        compute_expected_count(sample_count, gene_count, delta, j, size) for size in range(k, gene_count + 1)
    )
    if total < 1e-20:
        return log(total.numerator) - log(total.denominator)
    return log(-expm1(-total))
