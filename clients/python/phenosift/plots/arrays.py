"""Array helpers for positioning marks."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def subsample_indices(length: int, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced indices into `length` items, including both ends."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(np.intp)


def compute_jitter(count: int) -> Floats:
    """Return `count` deterministic, evenly spread offsets in [-0.5, 0.5), from the golden-ratio sequence."""
    return (0.5 + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1 - 0.5


def find_runs(mask: Mask) -> tuple[Indices, Indices]:
    """Return the start and stop indices of each run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]
