"""Whether the genes that are abundant in training are abundant in a new sample, whichever of them it has.

The slope of a sample's values against the training means is 1 for an ordinary sample, 0.69 for natural logs where
training had log2, and 0 for permuted ids or standardized genes.
"""

import math

import numpy as np

from phenosift_server.engine.preprocessing.scaling import Scaling, compute_location_terms
from phenosift_server.engine.preprocessing.summary import TrainingSummary
from phenosift_server.engine.types import Flags, Floats

_MIN_GENE_COUNT = 20
_MIN_SLOPE = 0.3
_STANDARD_ERROR_COUNT = 4.0
_MIN_BASE_FACTOR = 1.3  # the nearest two bases, 2 and e, differ by a factor of 1.44


def describe_slope_mismatch(
    scaling: Scaling, training: TrainingSummary, original: Floats, normalized: Floats
) -> str:
    """Return why a sample with these `original` and `normalized` values of each training gene is declined, or ""."""
    deviation_ratio = original.std() / training.fixed_deviation if training.fixed_deviation else 1.0
    if deviation_ratio > _MIN_BASE_FACTOR or deviation_ratio < 1 / _MIN_BASE_FACTOR:
        return (
            f"It is on another scale: its values have a standard deviation of {original.std():.3g}, and every training "
            f"sample has about {training.fixed_deviation:.3g}."
        )
    is_present = ~np.isnan(original)
    present_count, is_log = np.count_nonzero(is_present), scaling.scale == "log"
    factor = _estimate_base_factor(original, training, is_present) if is_log else 1.0
    # The novelty detector checks a complete sample by its probe genes.
    if present_count < _MIN_GENE_COUNT or (present_count == len(original) and factor == 1):
        return ""
    terms = compute_location_terms(normalized[is_present], scaling.scale)
    means, variances = training.mean[is_present], training.variance[is_present]
    class_means = training.class_means[:, is_present]
    if not is_log:  # or a few abundant genes would dominate
        variances = variances / (means + scaling.typical_location) ** 2
        terms, means, class_means = (
            np.log(array + scaling.typical_location) for array in (terms, means, class_means)
        )
    centred_means = means - means.mean()
    if centred_means.var() <= variances.mean():  # genes differ less than samples do, as in log ratios
        return ""
    weights = centred_means / (centred_means @ centred_means)
    slope = float(weights @ terms)
    error = math.hypot(math.sqrt(weights**2 @ variances), np.abs(class_means @ weights - 1).max())
    if factor != 1 and abs(slope - factor) < abs(slope - 1) > error:
        return (
            f"It is on another scale: its log values are {factor:.2f} times those of training, and differ between "
            f"genes {slope:.2f} times as much. They may be logarithms to another base, or standardized."
        )
    if slope < min(_MIN_SLOPE, 1 - _STANDARD_ERROR_COUNT * error):
        return (
            f"It is out of distribution: its values follow the training means with a slope of {slope:.2f}, "
            "where about 1 is expected. Check its gene ids and its scale."
        )
    return ""


def _estimate_base_factor(values: Floats, training: TrainingSummary, is_present: Flags) -> float:
    """The ratio of a sample's log values to training's; 1 unless that is far from 1."""
    if is_present.all():
        mean, expected_mean = values.sum() / len(values), training.term_total / len(values)
    else:
        mean, expected_mean = values[is_present].mean(), training.mean[is_present].mean()
    # Values around 0 have no such ratio. In logged counts, depth alone changes both location and slope.
    if abs(expected_mean) < 1 or abs(mean - expected_mean) < 2 * training.max_offset:
        return 1.0
    factor = float(mean / expected_mean)
    return 1.0 if 1 / _MIN_BASE_FACTOR < factor < _MIN_BASE_FACTOR else factor
