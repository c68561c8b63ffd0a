"""A cohort's normalized and logged values, and those that a fold would compute from its own training samples.

Most folds arrive at the same values, or at ones shifted by a constant that no estimator depends on, so they share
one matrix. The original values are not kept: a fold that needs them inverts the transform.
"""

import math

import numpy as np
from msgspec.structs import replace

from phenosift.core.parameters import PreprocessingParameters
from phenosift.core.scale import detect_scale_from_tallies, tally_values
from phenosift_server.engine.preprocessing.reference_genes import (
    MIN_PANEL_SIZE,
    compute_offsets,
    differ_by_class,
    select_reference_genes,
    to_log_values,
)
from phenosift_server.engine.preprocessing.scaling import (
    MIN_GENES_FOR_SIZE_FACTORS,
    Scaling,
    compute_cofactor,
    compute_location_terms,
    compute_locations,
    compute_probe_stride,
    differ_in_offset,
    split_rows,
    sum_location_terms,
)
from phenosift_server.engine.types import Flags, Floats, Indices, Record, Scale

_MODELLED_AS: dict[str, Scale] = {"counts": "counts", "raw": "raw", "log": "log", "percent": "log"}
_IDENTITY = Scaling("log", False, False, 0.0, 0.0, math.inf, np.zeros(0, np.int64), np.zeros(0))
# Log values this high are Ct values or log intensities of proteins, which follow the amount that was loaded.
_MIN_ABSOLUTE_LOCATION = 15.0
_MAX_PLATE_SIZE = 384  # genes
_MAX_NEGATIVE_FRACTION = 0.05  # beyond it, log values are ratios or standardized
_GENE_BLOCK_SIZE = 1024
_ROUNDING_ERROR = 1e-11  # the largest relative change of a value by a transform and its inverse


class PreprocessedMatrix(Record, frozen=True):
    """Where a method takes `rows`, its result depends on those samples alone."""

    values: Floats  # samples × genes; every sample has a value
    scaling: Scaling
    locations: Floats  # of each original sample
    parameters: PreprocessingParameters
    strata: Indices
    named_references: Indices  # the columns of `parameters.reference_genes`
    incomplete_genes: Indices  # those with a missing value
    # Of each original sample:
    tallies: Floats  # what its scale is recognised by
    totals: Floats  # the sum of its absolute values
    log_sums: Floats  # over the complete genes, the terms of its location if the scale is log
    linear_sums: Floats  # and if it is not

    @classmethod
    def from_values(
        cls, values: Floats, parameters: PreprocessingParameters, strata: Indices, named_references: Indices
    ) -> "PreprocessedMatrix":
        """Wrap the user's `values`, without a copy and without transforming them yet."""
        is_complete = ~np.isnan(values.sum(axis=0))
        tallies, sums = [], []
        for rows in split_rows(values):
            complete_values = values[rows].compress(is_complete, axis=1)
            term_sums = (
                compute_location_terms(complete_values, scale).sum(axis=1) for scale in ("log", "raw")
            )
            tallies.append(tally_values(values[rows]))
            sums.append([np.nansum(np.abs(values[rows]), axis=1), *term_sums])
        locations, incomplete_genes = np.zeros(len(values)), np.flatnonzero(~is_complete)
        statistics = np.vstack(tallies), *np.hstack(sums)
        return cls(
            values, _IDENTITY, locations, parameters, strata, named_references, incomplete_genes, *statistics
        )

    def fit_scaling(self, rows: Indices) -> tuple[Scaling, Floats]:
        """Return the scaling that `rows` give, and every sample's location under it."""
        parameters = self.parameters
        scale_name = (
            detect_scale_from_tallies(self.tallies[rows]) if parameters.scale == "auto" else parameters.scale
        )
        scale, upper_bound = _MODELLED_AS[scale_name], math.inf
        if scale_name == "percent":
            upper_bound = 1.0 if self.tallies[rows, -1].max() <= 1 else 100.0
        locations = self._compute_locations(rows, scale)
        nonzero_rows = rows[locations[rows] > 0] if scale != "log" and locations[rows].any() else rows
        typical_location = float(np.median(locations[nonzero_rows])) or float(scale != "log")
        scaling = replace(
            _IDENTITY,
            scale=scale,
            is_applied=parameters.preprocess,
            typical_location=typical_location,
            cofactor=compute_cofactor(
                scale, typical_location, locations[nonzero_rows], self.totals[nonzero_rows]
            ),
            upper_bound=upper_bound,
        )
        if not parameters.preprocess or parameters.scale_samples == "never":
            return scaling, locations
        reference_genes = self._select_reference_genes(rows, scaling)
        if not len(reference_genes):
            return replace(
                scaling, is_normalized=self._needs_size_factors(rows, scaling, locations)
            ), locations
        reference_values = self._recover_values(np.arange(len(locations)), reference_genes)
        log_values = np.ma.masked_invalid(to_log_values(reference_values[rows], scale))
        means = log_values.mean(axis=0).filled(np.nan)
        scaling = replace(scaling, is_normalized=True, reference_genes=reference_genes, reference_means=means)
        return scaling, scaling.compute_reference_locations(reference_values)

    def matches_scaling(self, scaling: Scaling, locations: Floats) -> bool:
        """Return whether `apply_scaling` would leave the values as they are."""
        return self.scaling.is_equivalent_to(scaling) and not self._find_stale_rows(scaling, locations).any()

    def apply_scaling(
        self, scaling: Scaling, locations: Floats, *, in_place: bool = False
    ) -> "PreprocessedMatrix":
        """Return the matrix under another result of `fit_scaling`."""
        is_stale = self._find_stale_rows(scaling, locations)
        values = self.values if in_place else self.values.copy()
        if not is_stale.all() and self.scaling.changes_values:
            scaling = self.scaling  # it is equivalent, and the other rows keep its values
        for row in np.flatnonzero(is_stale):
            original_values = self.scaling.invert_transform(values[row], self.locations[row])
            values[row] = scaling.apply_transform(original_values, locations[row])
        return replace(self, values=values, scaling=scaling, locations=locations)

    def find_varying_genes(self, rows: Indices, genes: Indices) -> Indices:
        """Return the `genes` whose original values vary. Size factors make a constant gene vary too."""
        constant_indices, minimum, maximum = np.arange(len(genes)), np.nan, np.nan
        tolerance = _ROUNDING_ERROR * self.scaling.changes_values
        max_offset = np.abs(self.locations).max() if self.scaling.scale == "log" else 0
        start, block_size = 0, 2
        while start < len(rows) and len(constant_indices):  # two samples suffice for most genes
            block = self._recover_values(rows[start : start + block_size], genes[constant_indices])
            minimum, maximum = (
                np.fmin(minimum, np.fmin.reduce(block)),
                np.fmax(maximum, np.fmax.reduce(block)),
            )
            is_constant = ~(maximum - minimum > tolerance * (np.abs(maximum) + max_offset))
            constant_indices, minimum, maximum = (
                constant_indices[is_constant],
                minimum[is_constant],
                maximum[is_constant],
            )
            start, block_size = start + block_size, min(2 * block_size, 32)
        return np.delete(genes, constant_indices)

    def _find_stale_rows(self, scaling: Scaling, locations: Floats) -> Flags:
        if self.scaling.is_equivalent_to(scaling):
            return np.asarray((locations != self.locations) & scaling.is_normalized)
        return np.full(len(locations), scaling.changes_values or self.scaling.changes_values)

    def _recover_values(self, rows: Indices, genes: Indices) -> Floats:
        return self.scaling.invert_transform(self.values[rows[:, None], genes], self.locations[rows, None])

    def _compute_locations(self, rows: Indices, scale: Scale) -> Floats:
        own_totals = self.log_sums if scale == "log" else self.linear_sums
        sums = np.zeros((5, len(own_totals)))
        sums[0], sums[4] = own_totals, own_totals[rows].mean()
        sums[1] = self.values.shape[1] - len(self.incomplete_genes)
        for start in range(0, len(self.incomplete_genes), _GENE_BLOCK_SIZE):
            block = self.values.take(self.incomplete_genes[start : start + _GENE_BLOCK_SIZE], axis=1)
            original_values = self.scaling.invert_transform(block, self.locations[:, None])
            sums += sum_location_terms(compute_location_terms(original_values, scale), rows)
        return compute_locations(sums, scale == "log")

    def _select_reference_genes(self, rows: Indices, scaling: Scaling) -> Indices:
        """The named reference genes; or, for a panel whose values follow the RNA input, its most stable genes."""
        gene_count = self.values.shape[1]
        is_absolute = scaling.scale == "log" and scaling.typical_location > _MIN_ABSOLUTE_LOCATION
        max_panel_size = _MAX_PLATE_SIZE if is_absolute else MIN_GENES_FOR_SIZE_FACTORS - 1
        is_panel = MIN_PANEL_SIZE <= gene_count <= max_panel_size and scaling.scale_name != "percent"
        if len(self.named_references) or not is_panel or self.parameters.scale_samples != "auto":
            return self.named_references
        log_values = to_log_values(self._recover_values(rows, np.arange(gene_count)), scaling.scale)
        if scaling.scale == "log" and (log_values < 0).mean() > _MAX_NEGATIVE_FRACTION:
            return self.named_references
        genes = select_reference_genes(log_values)
        if not len(genes) or is_absolute or scaling.scale == "counts":
            return genes
        # Such values may be a slice of a normalized matrix. If all its genes are markers, none is a reference.
        offsets = compute_offsets(log_values[:, genes], log_values[:, genes].mean(axis=0))
        return genes[:0] if differ_by_class(offsets, self.strata[rows]) else genes

    def _needs_size_factors(self, rows: Indices, scaling: Scaling, locations: Floats) -> bool:
        gene_count = self.values.shape[1]
        if self.parameters.scale_samples == "always":
            return True
        if gene_count < MIN_GENES_FOR_SIZE_FACTORS or scaling.scale_name == "percent":
            return False
        if scaling.scale != "log" or scaling.typical_location > _MIN_ABSOLUTE_LOCATION:
            return True
        probes = self._recover_values(rows, np.arange(0, gene_count, compute_probe_stride(gene_count)))
        return differ_in_offset(probes, locations[rows])
