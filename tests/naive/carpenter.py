"""Maximal patterns by way of pyfim's Carpenter, an independent miner of closed item sets."""

from functools import reduce
from operator import and_

import fim
import numpy as np


def build_transactions(values, delta, min_samples):
    """A transaction per sample, with an item per maximal δ-window of a gene; and the gene of each item."""
    rows, item_genes = [[] for _ in values], []
    for gene, column in enumerate(values.T):
        order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
        ends = (column[order] - column[order, None] <= delta).sum(axis=1)
        for first in np.flatnonzero(np.diff(ends, prepend=0)):
            if ends[first] - first >= min_samples:
                for sample in order[first : ends[first]]:
                    rows[sample].append(len(item_genes))
                item_genes.append(gene)
    return rows, item_genes


def mine_closed_sets(rows, min_samples, min_genes):
    return fim.carpenter(rows, target="c", supp=-min_samples, zmin=min_genes, report="a")


def filter_maximal(closed, rows, item_genes, min_genes):
    """The closed sets that are maximal patterns, as sorted (samples, genes).

    A sample can join on a gene if it lies in any of that gene's windows that hold the whole set.
    """
    item_samples = [0] * len(item_genes)
    for sample, items in enumerate(rows):
        for item in items:
            item_samples[item] |= 1 << sample
    # Carpenter does not report the closed set that every transaction holds.
    universal = set(rows[0]).intersection(*rows)
    patterns = set()
    for items, support in [*closed, (universal, len(rows))] if universal else closed:
        joinable = {}
        for item in items:
            joinable[item_genes[item]] = joinable.get(item_genes[item], 0) | item_samples[item]
        samples = reduce(and_, joinable.values())
        if len(joinable) >= min_genes and samples.bit_count() == support:
            patterns.add((tuple(s for s in range(len(rows)) if samples >> s & 1), tuple(sorted(joinable))))
    return sorted(patterns)


def find_maximal_patterns(values, delta, min_samples, min_genes):
    rows, item_genes = build_transactions(values, delta, min_samples)
    return filter_maximal(mine_closed_sets(rows, min_samples, min_genes), rows, item_genes, min_genes)
