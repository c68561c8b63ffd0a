"""Size factors from reference genes, for panels in which the markers would bias the mean of all genes."""

import numpy as np
from scipy import special

from phenosift_server.engine.types import Flags, Floats, Indices, Scale

MIN_PANEL_SIZE = 3
_MIN_REFERENCE_COUNT = 2
_REFERENCE_FRACTION = 0.25
_SHORTLIST_FRACTION = 0.6
_MAX_TIED_FRACTION = 0.25  # of the samples, at a gene's floor or ceiling
_CLASS_DIFFERENCE_P = 0.01


def to_log_values(values: Floats, scale: Scale) -> Floats:
    """Return `values` on a log scale; a linear value that is not positive becomes NaN."""
    if scale == "log":
        return values
    return np.log(np.where(values > 0, values, np.nan))


def select_reference_genes(log_values: Floats) -> Indices:
    """Select the most stable quarter of a panel, without labels.

    The genes that follow the samples' common offset most closely are shortlisted. Of those, the least
    variable are taken, since the RNA input adds the same variance to every gene. A gene that is often at its
    minimum or maximum, such as Ct 40, does not follow the input and is never taken.

    Args:
        log_values: Training values of shape (sample_count, gene_count), NaN where not measured.

    Returns:
        Ascending gene indices; empty if fewer than two genes are measured in every sample.
    """
    candidates = np.flatnonzero(~np.isnan(log_values).any(axis=0))
    candidates = candidates[~_is_saturated(log_values[:, candidates])]
    if len(candidates) < _MIN_REFERENCE_COUNT:
        return candidates[:0]
    deviations = log_values[:, candidates] - log_values[:, candidates].mean(axis=0)
    residuals = deviations - np.median(deviations, axis=1, keepdims=True)
    reference_count = max(_MIN_REFERENCE_COUNT, round(_REFERENCE_FRACTION * len(candidates)))
    shortlist_size = max(reference_count, round(_SHORTLIST_FRACTION * len(candidates)))
    shortlist = _rank_by_variance(residuals)[:shortlist_size]
    selected = shortlist[_rank_by_variance(deviations[:, shortlist])[:reference_count]]
    return np.sort(candidates[selected])


def compute_offsets(log_values: Floats, reference_means: Floats) -> Floats:
    """Return each sample's mean deviation from `reference_means` over the genes it has; 0 if it has none."""
    deviations = log_values - reference_means
    present_counts = np.count_nonzero(~np.isnan(deviations), axis=-1)
    return np.asarray(np.nansum(deviations, axis=-1) / np.maximum(present_counts, 1))


def differ_by_class(offsets: Floats, classes: Indices) -> bool:
    """Return whether a one-way analysis of variance finds that `offsets` depend on `classes`."""
    class_indices = np.unique(classes, return_inverse=True)[1]
    class_means = np.bincount(class_indices, offsets) / np.bincount(class_indices)
    between_df, within_df = len(class_means) - 1, len(offsets) - len(class_means)
    within_squares = ((offsets - class_means[class_indices]) ** 2).sum()
    between_squares = ((class_means[class_indices] - offsets.mean()) ** 2).sum()
    f_statistic = between_squares * within_df / (within_squares * between_df + 1e-300)
    return bool(special.fdtrc(between_df, within_df, f_statistic) < _CLASS_DIFFERENCE_P)


def _rank_by_variance(values: Floats) -> Indices:
    # Rounded, so that the rounding error of inverting a transform cannot reorder tied genes.
    return np.argsort(values.var(axis=0).round(9), kind="stable")


def _is_saturated(log_values: Floats) -> Flags:
    extremes = log_values.min(axis=0), log_values.max(axis=0)
    tied_counts = np.max([(np.abs(log_values - extreme) < 1e-9).sum(axis=0) for extreme in extremes], axis=0)
    return np.asarray(tied_counts > max(2, _MAX_TIED_FRACTION * len(log_values)))
