"""Zeros that stand for missing values, as `reindex(fill_value=0)` and proteomics exports write them."""

import math

import numpy as np

from phenosift_server.engine.preprocessing.scaling import Scaling, split_rows
from phenosift_server.engine.preprocessing.summary import TrainingSummary
from phenosift_server.engine.preprocessing.transformer import Sample, Transformer
from phenosift_server.engine.preprocessing.units import has_whole_numbers
from phenosift_server.engine.types import Flags, Floats, Indices

MAX_ZERO_RATE = 700.0
_IMPLAUSIBLE_RATE = -math.log(1e-3)
_INFORMATIVE_RATE = -math.log(0.2)


class ZeroMask(Transformer, frozen=True):
    """Replaces by NaN the zeros that more probably fill a missing value than report a measurement."""

    zero_rates: Floats  # minus the log of each gene's probability of being measured as exactly 0
    mean_roots: Floats | None  # for counts, each gene's mean √count, which gives a sample's relative depth

    def transform(self, sample: Sample) -> None:
        values, model_genes = sample.values, sample.model_genes
        if not (is_zero := values == 0).any():
            return
        zero_rates = np.where(np.isnan(values), 0.0, self.zero_rates)
        if self.mean_roots is not None:  # a shallow library has more true zeros
            is_positive = values > 0
            root_depth = np.sqrt(values[is_positive]).sum() / (self.mean_roots[is_positive].sum() or 1.0)
            zero_rates *= min(root_depth**2, 1.0)
        is_filled = _find_filled_zeros(is_zero, zero_rates)
        # An export may fill only the model's genes, which the other genes would dilute.
        is_filled[model_genes] |= _find_filled_zeros(is_zero[model_genes], zero_rates[model_genes])
        sample.values = np.where(is_filled, np.nan, values)

    def check_consistency(self, gene_count: int) -> None:
        arrays = [self.zero_rates] if self.mean_roots is None else [self.zero_rates, self.mean_roots]
        if any(array.shape != (gene_count,) for array in arrays):
            raise ValueError("the zero mask does not have a value for each gene")


def fit_zero_mask(
    scaling: Scaling, training: TrainingSummary, values: Floats, locations: Floats, classes: Indices
) -> ZeroMask:
    """Estimate how often each gene is truly 0. The arguments are those of `summarize_training`, and its result."""
    zero_counts, present_counts = np.zeros((2, classes.max() + 1, values.shape[1]))
    for sample, class_index in zip(values, classes, strict=True):
        zero_counts[class_index] += sample == 0
        present_counts[class_index] += ~np.isnan(sample)
    zero_fractions = (zero_counts / np.maximum(present_counts, 1)).max(axis=0)
    minimum, maximum = np.full((2, values.shape[1]), np.nan)
    for rows in split_rows(values):
        block = (
            scaling.normalize(values[rows], locations[rows, None]) if scaling.is_normalized else values[rows]
        )
        minimum, maximum = np.fmin(minimum, np.fmin.reduce(block)), np.fmax(maximum, np.fmax.reduce(block))
    if training.has_negatives:
        # Among signed values, an exact 0 comes from rounding, equally often in every gene that reaches it.
        margin = (maximum - minimum) / 4
        reaches_zero = (minimum - margin <= 0) & (maximum + margin >= 0)
        probabilities = reaches_zero * zero_fractions.sum() / max(reaches_zero.sum(), 1)
    elif zero_fractions.any() or all(map(has_whole_numbers, values)):
        probabilities = np.exp(-_to_counts(scaling, np.maximum(minimum, 0)))  # Poisson
    else:
        probabilities = np.zeros(len(minimum))
    zero_rates = -np.log(np.maximum(probabilities, zero_fractions) + math.exp(-MAX_ZERO_RATE))
    return ZeroMask(zero_rates, training.mean if scaling.scale == "counts" else None)


def _find_filled_zeros(is_zero: Flags, zero_rates: Floats) -> Flags:
    """The zeros that are implausible; and given a significant excess of zeros, those rarer than that excess."""
    is_informative = zero_rates > _INFORMATIVE_RATE
    zero_count = np.count_nonzero(is_zero & is_informative)
    min_rate = _IMPLAUSIBLE_RATE
    if zero_count > 1:
        expected_count = np.exp(-zero_rates[is_informative]).sum()
        if zero_count > expected_count + 3 * math.sqrt(expected_count) + 1:
            filled_fraction = (zero_count - expected_count) / np.count_nonzero(is_informative)
            min_rate = min(min_rate, -math.log(filled_fraction))
    return np.asarray(is_zero & (zero_rates > min_rate))


def _to_counts(scaling: Scaling, values: Floats) -> Floats:
    if scaling.scale_name == "percent":
        return 100 * values / scaling.upper_bound
    return np.exp2(np.minimum(values, 20)) - 1 if scaling.scale == "log" else values
