"""Size factors, and the variance-stabilizing transform of each scale.

A sample's location is the mean of one term per gene: the value itself on a log scale, and √|value| on a linear
one. Its offset is its location minus the typical one; its size factor is the square of their ratio. The root
keeps a few abundant genes from dominating, as they dominate a library size. Unlike a median, a mean can be
estimated without bias from part of the genes.
"""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from phenosift.core.scale import ScaleName
from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.preprocessing.reference_genes import compute_offsets, to_log_values
from phenosift_server.engine.preprocessing.transformer import Sample, Transformer
from phenosift_server.engine.types import Floats, Indices, Record, Scale

# In a smaller matrix, the markers would bias the size factor.
MIN_GENES_FOR_SIZE_FACTORS = 50
SCALE_DESCRIPTIONS = {
    "counts": "counts",
    "raw": "raw intensities",
    "log": "log values",
    "percent": "percentages",
}
_MAX_PROBE_COUNT = 1024
_BLOCK_VALUE_COUNT = 1 << 17


class LogTransform(Transformer, frozen=True):
    """log2(x / cofactor + 1) for counts, arcsinh(x / cofactor) for intensities, and the identity for log values."""

    is_elementwise: ClassVar[bool] = True

    scale: Scale
    cofactor: float

    def transform(self, sample: Sample) -> None:
        sample.values = self.transform_values(sample.values)

    def transform_values(self, values: Floats) -> Floats:
        """Return the transform of an array of any shape."""
        if self.scale == "log":
            return values
        if self.scale == "raw":
            return np.arcsinh(values / self.cofactor)
        return np.log2(np.maximum(values, 0) / self.cofactor + 1)

    def inverse_transform(self, values: Floats) -> Floats:
        if self.scale == "log":
            return values
        return self.cofactor * (np.sinh(values) if self.scale == "raw" else np.exp2(values) - 1)

    def check_consistency(self, gene_count: int) -> None:
        if self.scale != "log" and not 0 < self.cofactor < math.inf:
            raise ValueError("the cofactor is not positive")


class Scaling(Record, frozen=True):
    """What training learned of the scale of the user's values."""

    scale: Scale
    is_applied: bool  # False: values are modelled as given
    is_normalized: bool  # every sample is brought to `typical_location`
    typical_location: float
    cofactor: float  # on a linear scale, the value at which the transform turns from linear to logarithmic
    upper_bound: float  # 100 or 1 for percentages, which are modelled like log values; otherwise infinite
    reference_genes: Indices  # if there are any, they alone determine a sample's location
    reference_means: Floats  # their mean log values

    @property
    def scale_name(self) -> ScaleName:
        return "percent" if math.isfinite(self.upper_bound) else self.scale

    @property
    def output_scale(self) -> Scale:
        return "log" if self.is_applied else self.scale

    @property
    def log_transform(self) -> LogTransform:
        return LogTransform(self.scale if self.is_applied else "log", self.cofactor)

    @property
    def changes_values(self) -> bool:
        return self.is_normalized or (self.is_applied and self.scale != "log")

    def is_equivalent_to(self, other: "Scaling") -> bool:
        """Return whether both give a sample the same values, but for a constant added to all log values."""
        if (self.scale, self.is_applied, self.is_normalized) != (
            other.scale,
            other.is_applied,
            other.is_normalized,
        ):
            return False
        if self.scale == "log" or not self.is_applied:
            return True
        if self.is_normalized:  # each cofactor is its location squared times a power of two, so this is exact
            return self.cofactor * other.typical_location**2 == other.cofactor * self.typical_location**2
        return self.cofactor == other.cofactor

    def apply_transform(self, values: Floats, location: float | Floats) -> Floats:
        """Return the preprocessed values of samples at this `location`."""
        normalized = self.normalize(values, location) if self.is_normalized else values
        return self.log_transform.transform_values(normalized)

    def invert_transform(self, preprocessed: Floats, location: float | Floats) -> Floats:
        """Return the original values of samples at this `location`."""
        values = self.log_transform.inverse_transform(preprocessed)
        if not self.is_normalized:
            return values
        if self.scale == "log":
            return values + (location - self.typical_location)
        return values * (location / self.typical_location) ** 2

    def normalize(self, values: Floats, location: float | Floats) -> Floats:
        """Return the values without the offset or size factor of samples at this `location`."""
        if self.scale == "log":
            return values - (location - self.typical_location)
        return values * (self.typical_location / (location + (location == 0))) ** 2  # at 0, all values are 0

    def compute_reference_locations(self, reference_values: Floats) -> Floats:
        """Return each sample's location from its values of `reference_genes`, of which it may lack some."""
        offsets = compute_offsets(to_log_values(reference_values, self.scale), self.reference_means)
        if self.scale == "log":
            return np.asarray(self.typical_location + offsets)
        return np.asarray(self.typical_location * np.exp(offsets / 2))


def compute_location_terms(values: Floats, scale: Scale) -> Floats:
    """Return each value's term of its sample's location."""
    return values if scale == "log" else np.sqrt(np.abs(values))


def split_rows(values: Floats) -> Iterator[slice]:
    """Yield blocks of rows that are small enough for temporaries to stay in the cache."""
    row_count = max(1, _BLOCK_VALUE_COUNT // max(1, values.shape[1]))
    return (slice(start, start + row_count) for start in range(0, len(values), row_count))


def compute_probe_stride(gene_count: int) -> int:
    """Return the stride of the probe genes, a systematic sample that stands for the whole profile."""
    return max(1, math.ceil(gene_count / _MAX_PROBE_COUNT))


def compute_locations(sums: Floats, is_log: bool) -> Floats:
    """Return each sample's location from its `sum_location_terms`, corrected for the genes that it lacks."""
    own_total, present_count, missing_total, missing_count, present_total = sums
    own_mean = own_total / np.maximum(present_count, 1)
    overall_mean = (present_total + missing_total) / (present_count + missing_count)
    present_mean = present_total / np.maximum(present_count, 1)
    if is_log:
        corrected = own_mean + overall_mean - present_mean
    else:
        corrected = own_mean * overall_mean / (present_mean + (present_mean == 0))
    return np.asarray(np.where(missing_count > 0, corrected, own_mean))


@kernel
def sum_location_terms(terms: Floats, training_rows: Indices) -> Floats:
    """Return five sums for each sample, over the genes that have a mean term in `training_rows`.

    They are its own terms and their count, the mean terms of the genes that it lacks and their count, and the
    mean terms of the genes that it has.
    """
    sample_count, gene_count = terms.shape
    means, counts, sums = np.zeros(gene_count), np.zeros(gene_count), np.zeros((5, sample_count))
    for row in training_rows:
        for gene in range(gene_count):
            term = terms[row, gene]
            means[gene] += term if term == term else 0.0
            counts[gene] += 1.0 if term == term else 0.0
    for gene in range(gene_count):
        means[gene] /= counts[gene]
    for row in range(sample_count):
        own_total = present_count = missing_total = missing_count = present_total = 0.0
        for gene in range(gene_count):
            if not counts[gene]:
                continue
            if math.isnan(terms[row, gene]):
                missing_total += means[gene]
                missing_count += 1
            else:
                own_total += terms[row, gene]
                present_count += 1
                present_total += means[gene]
        sums[0, row], sums[1, row], sums[2, row] = own_total, present_count, missing_total
        sums[3, row], sums[4, row] = missing_count, present_total
    return sums


def compute_cofactor(scale: Scale, typical_location: float, locations: Floats, totals: Floats) -> float:
    """For counts, return one per million to within a factor of √2; so rounded, it is the same in most folds."""
    if scale != "counts" or not locations.all():
        return typical_location**2 / 2
    return float(typical_location**2 * 2 ** np.rint(np.log2(np.median(totals / locations**2) / 1e6)))


def differ_in_offset(probes: Floats, locations: Floats) -> bool:
    """Return whether log values differ by an offset that is large beside a gene's spread and shared by most genes."""
    is_present = ~np.isnan(probes)
    means = np.nansum(probes, axis=0) / np.maximum(is_present.sum(axis=0), 1)
    centred = np.where(is_present, probes - means, 0.0)
    centred = centred[:, centred.std(axis=0) > 1e-9]
    offsets = locations - locations.mean()
    if not centred.size or offsets.std() <= 0.25 * np.median(centred.std(axis=0)):
        return False
    slopes = (centred * offsets[:, None]).mean(axis=0) / offsets.var()
    return bool(np.quantile(slopes, 0.25) > 0.3)
