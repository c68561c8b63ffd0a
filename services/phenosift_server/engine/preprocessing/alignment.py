"""Genes by id: repeated ids are averaged, date-corrupted ids kept apart, and any column order made the same."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from phenosift.core.labels import is_spreadsheet_date
from phenosift_server.engine.types import Floats, Indices, Record


def disambiguate_gene_ids(gene_ids: Sequence[str]) -> Sequence[str]:
    """Return the ids, with each repeated date-corrupted id named after its position in the file.

    MARC1 and MARCH1 both become 1-Mar, so two such columns are two genes, and only their position says which.
    """
    if len(set(gene_ids)) == len(gene_ids):
        return gene_ids
    ambiguous_ids = {
        gene for gene, count in Counter(gene_ids).items() if count > 1 and is_spreadsheet_date(gene)
    }
    unique_ids, preceding_id = [], "the start"
    occurrences: Counter[str] = Counter()
    for gene in gene_ids:
        if gene in ambiguous_ids:
            occurrences[gene] += 1
            unique_ids.append(f"{gene} #{occurrences[gene]} after {preceding_id}")
        else:
            preceding_id = gene
            unique_ids.append(gene)
    return unique_ids


class Alignment(Record, frozen=True):
    """How a matrix's columns map to a list of genes."""

    columns: Indices  # a column for each gene; 0 for one that is absent
    absent_genes: Indices
    repeated_genes: tuple[tuple[Indices, Indices], ...]  # genes with equally many columns, and those columns

    def gather_genes(self, row: Floats) -> Floats:
        """Return one sample's value for each gene: NaN if absent, and the mean where its id is repeated."""
        values = row.take(self.columns)
        values[self.absent_genes] = np.nan
        for genes, columns in self.repeated_genes:
            # Sorted, so that the sum does not depend on the order of the columns.
            repeats = np.sort(row[columns], axis=1)
            with np.errstate(invalid="ignore", over="ignore"):
                values[genes] = np.nansum(repeats, axis=1) / (~np.isnan(repeats)).sum(axis=1)
        return values


def align_genes(column_ids: Sequence[str], gene_indices: Mapping[str, int]) -> Alignment:
    """Match the columns named `column_ids` to the genes of `gene_indices`. Other columns are ignored."""
    targets = np.fromiter((gene_indices.get(name, -1) for name in column_ids), np.int64, len(column_ids))
    matched_columns = np.flatnonzero(targets >= 0)
    column_counts = np.bincount(targets[matched_columns], minlength=len(gene_indices))
    columns = np.zeros(len(gene_indices), np.int64)
    columns[targets[matched_columns]] = matched_columns
    columns_by_gene: defaultdict[int, list[int]] = defaultdict(list)
    for column in matched_columns[column_counts[targets[matched_columns]] > 1].tolist():
        columns_by_gene[int(targets[column])].append(column)
    repeated_genes = []
    for count in np.unique(column_counts[column_counts > 1]):
        genes = np.flatnonzero(column_counts == count)
        repeated_genes.append((genes, np.array([columns_by_gene[gene] for gene in genes.tolist()])))
    return Alignment(columns, np.flatnonzero(column_counts == 0), tuple(repeated_genes))


def index_ids(ids: Sequence[str]) -> dict[str, int]:
    """Return each id's index in `ids`."""
    return {identifier: index for index, identifier in enumerate(ids)}
