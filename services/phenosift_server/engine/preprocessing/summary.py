"""Statistics of the training values, by which a new sample, even a partial one, is put on their scale."""

import math
from typing import NamedTuple

import numpy as np

from phenosift_server.engine.kernel import gil_holding_kernel
from phenosift_server.engine.preprocessing.scaling import Scaling, compute_location_terms, split_rows
from phenosift_server.engine.preprocessing.units import compute_tied_fraction, has_whole_numbers
from phenosift_server.engine.types import Floats, Indices, Record

_MAX_LINEAR_ERROR = 0.05  # of the location, so 10% of each value
_MAX_LOG_ERROR = 0.25  # of a typical gene's standard deviation
_TIED_SAMPLE_COUNT = 50
_MAX_DEVIATION_RANGE = 0.12  # standardized samples differ this much once control probes are removed


class SampleSummary(NamedTuple):
    """Of the values that one sample has."""

    present_count: int
    negative_count: int
    max_absolute_value: float
    term_total: float  # of the terms of its location


class TrainingSummary(Record, frozen=True):
    """The moments of each gene's location term over the normalized training samples, and their overall range."""

    mean: Floats
    variance: Floats
    class_means: Floats  # classes × genes
    term_total: float  # of `mean`
    max_location_error: float  # that an estimate from part of the genes may have
    max_absolute_value: float
    has_negatives: bool
    is_centred: bool  # every training sample has many negative values, as log ratios do
    typical_present_count: float  # nine training samples in ten have at least as many values
    max_offset: float  # of a training sample's location from the typical one
    shifts_outliers: bool  # the values are logs that needed no normalization, so only outliers are shifted
    # If the training values are whole counts, the smallest `compute_tied_fraction` of a sample; otherwise None.
    min_tied_fraction: float | None
    # If every training sample has about the same standard deviation, that value; otherwise None.
    fixed_deviation: float | None


def summarize_sample(sample: Floats, scaling: Scaling) -> SampleSummary:
    """Return the summary of one sample's original values."""
    return SampleSummary(*_accumulate_sample(sample, scaling.scale == "log"))


def summarize_training(
    scaling: Scaling, values: Floats, locations: Floats, classes: Indices, shifts_outliers: bool
) -> TrainingSummary:
    """Summarize the training samples.

    Args:
        scaling: The fitted scaling.
        values: The original samples × genes; every gene has at least one value.
        locations: Each sample's location.
        classes: Each sample's class, numbered from 0.
        shifts_outliers: See TrainingSummary.
    """
    sums, counts = np.zeros((2, classes.max() + 1, values.shape[1]))
    squares = np.zeros(values.shape[1])
    for rows in split_rows(values):
        block = (
            scaling.normalize(values[rows], locations[rows, None]) if scaling.is_normalized else values[rows]
        )
        is_present = ~np.isnan(block)
        terms = np.where(is_present, compute_location_terms(block, scaling.scale), 0.0)
        for class_index in np.unique(classes[rows]):
            is_member = classes[rows] == class_index
            sums[class_index] += terms[is_member].sum(axis=0)
            counts[class_index] += is_present[is_member].sum(axis=0)
        squares += (terms * terms).sum(axis=0)
    mean = sums.sum(axis=0) / counts.sum(axis=0)
    variance = np.maximum(squares / counts.sum(axis=0) - mean**2, 0)
    if scaling.scale == "log":
        max_location_error = _MAX_LOG_ERROR * math.sqrt(np.median(variance))
    else:
        max_location_error = _MAX_LINEAR_ERROR * scaling.typical_location
    samples = [summarize_sample(sample, scaling) for sample in values]
    is_counts = scaling.scale == "counts" and all(map(has_whole_numbers, values))
    tested_values = values[:: math.ceil(len(values) / _TIED_SAMPLE_COUNT)] if is_counts else ()
    return TrainingSummary(
        mean=mean,
        variance=variance,
        class_means=np.where(counts > 0, sums / np.maximum(counts, 1), mean),
        term_total=float(mean.sum()),
        max_location_error=max_location_error,
        max_absolute_value=max(sample.max_absolute_value for sample in samples),
        has_negatives=any(sample.negative_count for sample in samples),
        is_centred=all(sample.negative_count > 0.2 * sample.present_count for sample in samples),
        typical_present_count=float(np.quantile([sample.present_count for sample in samples], 0.1)),
        max_offset=float(np.abs(locations - scaling.typical_location).max()),
        shifts_outliers=shifts_outliers,
        min_tied_fraction=min(map(compute_tied_fraction, tested_values), default=None),
        fixed_deviation=_find_fixed_deviation(values) if scaling.scale_name == "log" else None,
    )


def _find_fixed_deviation(values: Floats) -> float | None:
    deviations = np.array([sample.std() for sample in values])  # NaN for an incomplete sample
    is_centred = abs(values[0].mean()) < deviations[0]  # otherwise the mean tells another base
    is_fixed = np.ptp(deviations) < _MAX_DEVIATION_RANGE * deviations.mean()
    return float(deviations.mean()) if is_centred and is_fixed else None


@gil_holding_kernel
def _accumulate_sample(sample: Floats, is_log: bool) -> tuple[int, int, float, float]:
    present_count, negative_count, max_absolute_value, term_total = 0, 0, 0.0, 0.0
    for value in sample:
        if not math.isnan(value):
            present_count += 1
            negative_count += value < 0
            max_absolute_value = max(max_absolute_value, abs(value))
            term_total += value if is_log else math.sqrt(abs(value))
    return present_count, negative_count, max_absolute_value, term_total
