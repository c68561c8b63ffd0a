"""Detect the scale of a matrix. The client and the services share this rule."""

from typing import Any, Literal

import numpy as np

# No logarithm of a measurement gets this far from 0, and qPCR cycles end at about 45.
LOG_LIMIT = 50.0
# Values standardised to unit variance cannot have more than 1 in 2,500 beyond the limit.
_MIN_LINEAR_FRACTION = 0.001
# Values are tied at 0 in TPM and FPKM, and at a floor such as 20 in clipped intensities.
_MIN_FLOOR_FRACTION = 0.01
_MIN_INTENSITY_FLOOR = 10


# Percentages spread over their range, whereas counts and intensities become sparse far below their maximum.
_MIN_HIGH_PERCENT_FRACTION = 0.05

ScaleName = Literal["counts", "raw", "log", "percent"]
_Floats = np.ndarray[Any, np.dtype[np.float64]]


def detect_scale(values: _Floats) -> ScaleName:
    """Return the scale of `values`, samples × genes with NaN for missing values, whatever their order.

    counts: read counts, and abundances made from them such as TPM and FPKM.
    raw: intensities on a linear scale, possibly negative.
    log: logarithms, log ratios and standardised values.
    percent: proportions from 0 to 100 or from 0 to 1, such as methylation levels.
    """
    return detect_scale_from_tallies(np.array([tally_values(row) for row in values]).reshape(-1, 6))


def tally_values(values: _Floats) -> _Floats:
    """Return the statistics that `detect_scale_from_tallies` needs, along the last axis of `values`.

    Returns:
        The counts of present, large, integer and minimal values; the minimum; and the maximum.
    """
    is_present = ~np.isnan(values)
    minimum = np.fmin.reduce(values, axis=-1, initial=np.inf)
    maximum = np.fmax.reduce(values, axis=-1, initial=-np.inf)
    masks = is_present, np.abs(values) > LOG_LIMIT, values == np.rint(values), values == minimum[..., None]
    return np.stack([*(np.count_nonzero(mask, axis=-1) for mask in masks), minimum, maximum], axis=-1)


def detect_scale_from_tallies(tallies: _Floats) -> ScaleName:
    """Return the scale of a matrix, given the `tally_values` of each row."""
    present_count, large_count, integer_count = tallies[:, :3].sum(axis=0)
    minimum, maximum = tallies[:, 4].min(initial=np.inf), tallies[:, 5].max(initial=-np.inf)
    is_fraction = maximum <= 1 and integer_count < present_count
    is_percentage = maximum <= 100 and large_count > _MIN_HIGH_PERCENT_FRACTION * present_count
    if minimum >= 0 and (is_fraction or is_percentage):
        return "percent"
    has_floor = tallies[tallies[:, 4] == minimum, 3].sum() > max(1, _MIN_FLOOR_FRACTION * present_count)
    is_clipped_intensity = has_floor and minimum >= _MIN_INTENSITY_FLOOR and large_count
    if 0 < present_count == integer_count and minimum >= 0 and not is_clipped_intensity:
        return "counts"
    if large_count <= _MIN_LINEAR_FRACTION * present_count:
        return "log"
    return "counts" if has_floor and minimum == 0 else "raw"
