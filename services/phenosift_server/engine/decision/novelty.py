"""All checks of whether a preprocessed sample is out of distribution."""

import numpy as np

from phenosift_server.engine.decision.centroids import Centroids, fit_centroids
from phenosift_server.engine.decision.open_set import OpenSetCheck, fit_open_set_check
from phenosift_server.engine.decision.profile import ProfileCheck, fit_profile_check
from phenosift_server.engine.decision.residuals import DistortionCheck, fit_distortion_check
from phenosift_server.engine.preprocessing.scaling import compute_probe_stride
from phenosift_server.engine.types import Floats, Indices, Record

_RANGE_MARGIN = 2.0  # standard deviations beyond a gene's training range
_MAX_OUTLIER_FRACTION = 0.3
_MAX_FALSE_DISCOVERY_RATE = 0.05


class RangeCheck(Record, frozen=True):
    """How far each of the model's genes may lie from the training samples."""

    low: Floats
    high: Floats

    def get_rejection_reason(self, values: Floats) -> str:
        """Return why the sample with these model-gene `values` is declined, or ""."""
        outlier_count = np.count_nonzero((values < self.low) | (values > self.high))
        if outlier_count and outlier_count >= max(min(3, len(values)), _MAX_OUTLIER_FRACTION * len(values)):
            return (
                f"It is out of distribution: {outlier_count} of the model's {len(values)} genes lie far outside their "
                "training range."
            )
        return ""


class NoveltyDetector(Record, frozen=True):
    """The checks, in the order in which they apply. A model with few genes lacks some."""

    profile: ProfileCheck | None
    ranges: RangeCheck
    centroids: Centroids | None
    distortion: DistortionCheck | None
    open_set: OpenSetCheck | None

    def get_rejection_reason(self, values: Floats, probes: Floats, *, suspect_units: bool = False) -> str:
        """Return why the sample with these model-gene `values` and `probes` is declined, or ""."""
        reason = (
            self.profile and self.profile.get_rejection_reason(probes)
        ) or self.ranges.get_rejection_reason(values)
        if reason or not self.centroids:
            return reason
        position = self.centroids.locate_sample(values)
        if self.distortion:
            reason = self.distortion.get_rejection_reason(
                probes, position.margin, suspect_units=suspect_units
            )
        return reason or (self.open_set.get_rejection_reason(position, probes) if self.open_set else "")

    def run_self_check(self, model_gene_count: int, gene_count: int) -> None:
        """Take every path once, so that arrays that disagree raise an exception on loading and not in a request."""
        values = np.zeros(model_gene_count)
        probes = np.zeros(len(range(0, gene_count, compute_probe_stride(gene_count))))
        shapes = [(self.ranges.low, values), (self.ranges.high, values)]
        if self.profile:
            shapes += [
                (array, probes) for array in (self.profile.mean, self.profile.radius, self.profile.template)
            ]
        if any(array.shape != expected.shape for array, expected in shapes):
            raise ValueError("a novelty check does not have a value for each gene")
        if self.centroids:
            for mean in self.centroids.means:
                values[self.centroids.genes] = mean * self.centroids.deviations
                self.centroids.locate_sample(values)
        if self.distortion:
            self.distortion.get_rejection_reason(probes, 0.0, suspect_units=False)
        if self.open_set:
            self.open_set.subspace.compute_residuals(probes)


def fit_novelty_detector(
    matrix: Floats, rows: Indices, classes: Indices, model_genes: Indices
) -> NoveltyDetector:
    """Fit the checks on the training samples.

    Args:
        matrix: Preprocessed samples × genes.
        rows: The training samples.
        classes: The class of each row of `matrix`.
        model_genes: The columns that scores depend on, ascending.
    """
    gene_count = matrix.shape[1]
    values = _impute_means(matrix[rows[:, None], model_genes])
    probes = _impute_means(matrix[rows, :: compute_probe_stride(gene_count)])
    margins = _RANGE_MARGIN * values.std(axis=0)
    profile, ranges = (
        fit_profile_check(probes),
        RangeCheck(values.min(axis=0) - margins, values.max(axis=0) + margins),
    )
    if not values.size:
        return NoveltyDetector(profile, ranges, None, None, None)
    centroids, median_p = fit_centroids(values, classes[rows])
    # Selection alone puts the classes far apart in training, and every new sample between them.
    is_separation_real = median_p * gene_count / (len(centroids.genes) / 2) <= _MAX_FALSE_DISCOVERY_RATE
    open_set = fit_open_set_check(probes, centroids) if is_separation_real else None
    return NoveltyDetector(profile, ranges, centroids, fit_distortion_check(probes), open_set)


def _impute_means(values: Floats) -> Floats:
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    return np.where(is_missing, np.nansum(values, axis=0) / np.maximum((~is_missing).sum(axis=0), 1), values)
