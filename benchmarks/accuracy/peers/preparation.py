"""The preprocessing that every peer is given."""

import numpy as np

from benchmarks.accuracy.tasks import Floats, Scale


def transform(values: Floats, scale: Scale) -> Floats:
    """Bring values to a log-like scale. Each sample is treated alone, so nothing crosses a fold."""
    if scale == "raw":
        return np.arcsinh(values / np.nanmedian(np.abs(values), axis=1, keepdims=True))
    if scale == "counts":
        return np.log2(1e6 * values / np.nansum(values, axis=1, keepdims=True) + 1)
    return values


def impute(training: Floats, test: Floats) -> tuple[Floats, Floats]:
    """Keep the genes that vary in training, and impute missing values with their training means."""
    varies = np.fmax.reduce(training) > np.fmin.reduce(training)
    training, test = training[:, varies], test[:, varies]
    means = np.nanmean(training, axis=0)
    return np.where(np.isnan(training), means, training), np.where(np.isnan(test), means, test)


def standardise(training: Floats, test: Floats) -> tuple[Floats, Floats]:
    """Give each gene mean 0 and standard deviation 1 in training."""
    means, deviations = training.mean(axis=0), training.std(axis=0)
    return (training - means) / deviations, (test - means) / deviations
