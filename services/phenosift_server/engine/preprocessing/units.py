"""Whether values are read counts, possibly times a size factor, or abundances such as TPM."""

import math

import numpy as np

from phenosift_server.engine.types import Floats

_TESTED_VALUE_COUNT = 200
_MAX_TESTED_MULTIPLE, _MIN_GAP_COUNT = 15, 5  # larger multiples amplify the rounding of the unit
_MIN_TIED_FRACTION = 0.15  # of the training counts, for the absence of ties to mean anything


def has_whole_numbers(values: Floats) -> bool:
    """Return whether every value that is not NaN is a whole number."""
    return not (np.abs(values - np.rint(values)) > 0).any()


def has_scaled_counts(sample: Floats) -> bool:
    """Return whether the values are whole multiples of one number, other than by rounding to some decimals."""
    if has_whole_numbers(sample):
        return True
    gaps = np.diff(np.unique(sample[sample >= 0])[:_TESTED_VALUE_COUNT])
    unit = gaps.min(initial=np.inf)
    multiples = gaps[gaps <= _MAX_TESTED_MULTIPLE * unit] / unit
    if len(multiples) < _MIN_GAP_COUNT or abs(math.log10(unit) - round(math.log10(unit))) < 1e-3:
        return False
    return bool(np.abs(multiples - np.rint(multiples)).max() < 0.2)


def compute_tied_fraction(sample: Floats) -> float:
    """Return the fraction of a sample's positive values that repeat another. A size factor preserves it."""
    positive_values = np.sort(sample[sample > 0])
    return np.count_nonzero(np.diff(positive_values) == 0) / max(len(positive_values), 1)


def has_lost_ties(sample: Floats, min_tied_fraction: float) -> bool:
    """Return whether gene-specific factors have removed the ties that all training samples have."""
    if min_tied_fraction < _MIN_TIED_FRACTION or np.count_nonzero(sample > 0) < _TESTED_VALUE_COUNT // 2:
        return False
    # Ties become rarer with fewer genes, in proportion at most.
    expected_fraction = min_tied_fraction * np.count_nonzero(~np.isnan(sample)) / len(sample)
    return bool(compute_tied_fraction(sample) < expected_fraction / 4)
