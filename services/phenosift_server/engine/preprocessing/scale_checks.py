"""Recognises a new sample on another scale than training's, such as log values for counts."""

import math

import numpy as np

from phenosift.core.scale import LOG_LIMIT
from phenosift_server.engine.preprocessing.scaling import SCALE_DESCRIPTIONS, Scaling
from phenosift_server.engine.preprocessing.summary import SampleSummary, TrainingSummary
from phenosift_server.engine.types import Floats

_MIN_GENES_FOR_SIGNS = 200
_MAX_MEAN_RATIO = 1.8  # the exponential of standardized values has a mean of 1.65


def describe_scale_mismatch(
    scaling: Scaling, training: TrainingSummary, values: Floats, sample: SampleSummary
) -> str:
    """Return the evidence that the sample with these `values` is on another scale, or ""."""
    if scaling.scale_name == "percent":
        return _compare_with_percentages(scaling, training, values, sample)
    if scaling.scale == "log":
        return _compare_with_log_values(training, values, sample)
    return _compare_with_linear_values(scaling, training, values, sample)


def _compare_with_percentages(
    scaling: Scaling, training: TrainingSummary, values: Floats, sample: SampleSummary
) -> str:
    expected_total = training.mean[~np.isnan(values)].sum()
    is_too_small = sample.max_absolute_value <= 1 and sample.term_total < expected_total / 20
    is_too_large = sample.max_absolute_value > 1.5 * scaling.upper_bound
    if is_too_small or is_too_large or sample.negative_count > 0.05 * sample.present_count:
        return (
            f"its values range from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}, and the model was trained on "
            f"proportions from 0 to {scaling.upper_bound:g}"
        )
    return ""


def _compare_with_log_values(training: TrainingSummary, values: Floats, sample: SampleSummary) -> str:
    limit = max(LOG_LIMIT, 2 * training.max_absolute_value)
    if (
        sample.max_absolute_value > limit
        and np.count_nonzero(np.abs(values) > limit) > 0.001 * sample.present_count
    ):
        return (
            f"its values reach {sample.max_absolute_value:.3g}, and the model was trained on log values up to "
            f"{training.max_absolute_value:.3g}"
        )
    # Ratios lie around 1. Log ratios that were only shifted lose their negatives at a much higher mean.
    is_positive = sample.present_count >= _MIN_GENES_FOR_SIGNS and not sample.negative_count
    if training.is_centred and is_positive and sample.term_total < _MAX_MEAN_RATIO * sample.present_count:
        return "its values are all positive and near 1, like ratios, and the model was trained on log ratios"
    return ""


def _compare_with_linear_values(
    scaling: Scaling, training: TrainingSummary, values: Floats, sample: SampleSummary
) -> str:
    has_negatives = sample.negative_count > 0.01 * sample.present_count
    if scaling.scale == "counts" and has_negatives and not training.has_negatives:
        return f"{sample.negative_count:,} of its values are negative, and the model was trained on counts"
    maximum = sample.max_absolute_value
    if not 0 < maximum <= 2 * LOG_LIMIT:
        return ""
    # A small size factor keeps the maximum far above the location, whereas a logarithm compresses it.
    means = training.mean[~np.isnan(values)]
    is_compressed = math.sqrt(maximum) * means.sum() < 0.6 * means.max() * sample.term_total
    is_unexplained = maximum <= LOG_LIMIT and not scaling.is_normalized
    if means.max() ** 2 > 2 * LOG_LIMIT and (is_compressed or is_unexplained):
        return (
            f"its values reach only {maximum:.3g}, like log values, and the model was trained on "
            f"{SCALE_DESCRIPTIONS[scaling.scale]}"
        )
    return ""
