"""Per gene, v = F(u), where F is the controls' distribution function (Califano et al. 2000, section 2.1).

Controls are uniform in v, so a tight interval of v is equally surprising in every gene.
"""

import numpy as np
from scipy.special import ndtr

from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.statistics.moments import compute_moments
from phenosift_server.engine.types import CONTROL, Flags, Floats, Indices, Record, Scale

BASAL_INTENSITY = 20.0  # at or below it, a raw intensity is background


class Normalization(Record, frozen=True):
    """F for some genes: a point mass for the basal fraction, plus an equal-weight Gaussian mixture."""

    scale: Scale
    basal_fraction: Floats  # per gene
    centres: Floats  # Gaussians × genes, NaN where a gene has fewer
    bandwidth: Floats  # per gene

    def transform(self, values: Floats) -> Floats:
        """Return v for `values` of shape (sample_count, gene_count): 0 where basal, NaN where missing."""
        u = to_log_intensity(values, self.scale)
        v = np.zeros(u.shape)
        for centre, is_present in zip(self.centres, ~np.isnan(self.centres), strict=True):
            np.add(v, ndtr((u - centre) / self.bandwidth), out=v, where=is_present)
        v *= (1 - self.basal_fraction) / (~np.isnan(self.centres)).sum(axis=0)
        v += self.basal_fraction
        v[is_basal(values, self.scale)] = 0.0
        return v

    def mask_common_basal(self, values: Floats, v: Floats, delta: float) -> Floats:
        """Return `v` with basal values as NaN in genes where at least `delta` / 2 of the controls are basal."""
        is_uninformative = is_basal(values, self.scale) & (self.basal_fraction >= delta / 2)
        return np.where(is_uninformative, np.nan, v) if is_uninformative.any() else v

    def take(self, genes: Indices) -> "Normalization":
        """Return the normalization of the genes at the positions `genes`."""
        centres = self.centres.take(genes, axis=1)
        return Normalization(self.scale, self.basal_fraction[genes], centres, self.bandwidth[genes])


def to_log_intensity(values: Floats, scale: Scale) -> Floats:
    """Return the paper's u: `values` converted from `scale` to a log scale."""
    if scale == "raw":
        return np.log(np.maximum(values, BASAL_INTENSITY))
    return np.log1p(np.maximum(values, 0.0)) if scale == "counts" else values


def is_basal(values: Floats, scale: Scale) -> Flags:
    """Return which `values` are background, which applies to raw intensities only."""
    return values <= BASAL_INTENSITY if scale == "raw" else np.zeros(values.shape, bool)


def fit_normalization(
    controls: Floats, scale: Scale, parameters: PatternParameters
) -> tuple[Indices, Normalization]:
    """Estimate each gene's distribution function from the controls.

    Args:
        controls: Shape (control_count, gene_count), NaN where missing.
        scale: The scale of `controls`.
        parameters: Supplies `estimator` and `kernel_width`.

    Returns:
        The columns with at least two distinct non-basal controls, and their normalization.
    """
    is_background = is_basal(controls, scale)
    u = np.where(is_background, np.nan, to_log_intensity(controls, scale))
    count, mean, sum_squares = compute_moments(u, np.zeros(len(u), bool)).table[:, CONTROL]
    kept = np.flatnonzero(sum_squares)
    count, basal_count = count[kept], is_background.sum(axis=0)[kept]
    basal_fraction, sd = basal_count / (basal_count + count), np.sqrt(sum_squares[kept] / (count - 1))
    if parameters.estimator == "gaussian":
        return kept, Normalization(scale, basal_fraction, mean[np.newaxis, kept], sd)
    u = u.take(kept, axis=1)
    fixed = parameters.kernel_width
    bandwidth = np.full(len(kept), fixed) if fixed else _compute_silverman_bandwidth(u, sd)
    return kept, Normalization(scale, basal_fraction, u, bandwidth)


def _compute_silverman_bandwidth(u: Floats, sd: Floats) -> Floats:
    """Return 0.9 · min(sd, IQR / 1.34) · n^(-1/5), with the sd alone where the quartiles coincide."""
    if not u.size:
        return sd
    lower, upper = np.nanpercentile(u, [25, 75], axis=0)
    robust_sd = np.where(upper > lower, np.minimum(sd, (upper - lower) / 1.34), sd)
    bandwidth: Floats = 0.9 * robust_sd * (~np.isnan(u)).sum(axis=0) ** -0.2
    return bandwidth
