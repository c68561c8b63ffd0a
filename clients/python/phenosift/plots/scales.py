"""The limits and ticks of a numeric axis."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike

from phenosift.plots.arrays import Floats
from phenosift.plots.labels import estimate_width, format_number

_MARGIN = 1 / 30


class Scale(NamedTuple):
    """A linear scale, or an arcsinh scale if `linear_width` is nonzero. `ticks` maps values to labels."""

    low: float
    high: float
    ticks: dict[float, str]
    linear_width: float = 0.0

    def normalize(self, values: ArrayLike) -> Floats:
        """Return the positions of `values` along the axis, from 0 at `low` to 1 at `high`."""
        positions = np.concatenate([[self.low, self.high], np.asarray(values, float)])
        if self.linear_width:
            positions = np.arcsinh(positions / self.linear_width)
        return np.asarray((positions[2:] - positions[0]) / (positions[1] - positions[0]))

    def select_ticks(self, axis_width: float, font_size: float) -> dict[float, str]:
        """Return the ticks whose labels do not overlap on a horizontal axis of `axis_width` points."""
        centers = axis_width * self.normalize(list(self.ticks))
        selected_ticks, previous_edge = {}, -math.inf
        for center, (tick, label) in zip(centers, self.ticks.items(), strict=True):
            half_width = estimate_width(label, font_size) / 2
            if center - half_width >= previous_edge + 2:
                selected_ticks[tick] = label
                previous_edge = center + half_width
        return selected_ticks


def fit_linear_scale(values: ArrayLike, max_ticks: int = 6, *, integer: bool = False) -> Scale:
    """Return a scale slightly wider than `values`, with about `max_ticks` round, optionally `integer` ticks."""
    low, high = float(np.min(values)), float(np.max(values))
    span = high - low
    if span <= max(1e-4 * abs(high), 1e-10):  # too narrow for the tick labels to differ
        span = max(abs(high), 1.0)
    low, high = low - _MARGIN * span, high + _MARGIN * span
    locator = MaxNLocator(max_ticks, steps=[1, 2, 5, 10], integer=integer, min_n_ticks=1)
    ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
    return Scale(low, high, {tick: f"{tick:,g}".replace("-", "−") for tick in ticks})


def fit_percent_scale(min_fraction: float = 0.0) -> Scale:
    """Return a scale for fractions from `min_fraction` to 1, labelled as percentages."""
    scale = fit_linear_scale([min_fraction, 1])
    return scale._replace(ticks={tick: f"{tick:.0%}" for tick in scale.ticks})


def fit_log_scale(values: ArrayLike, max_ticks: int = 6, *, integer: bool = False) -> Scale:
    """Return an arcsinh scale, which admits values of 0 and below, or a linear one if they span under a decade."""
    low, high = float(np.min(values)), float(np.max(values))
    if high <= max(10 * abs(low), 1e-30):
        return fit_linear_scale(values, max_ticks, integer=integer)
    is_positive = low > high / 1e6
    min_tick = low if is_positive else max(-low, high / 300)
    for multiples in (1, 2, 5), (1, 3), (1,):
        candidates = LogLocator(subs=multiples, numticks=99).tick_values(min_tick, high)
        ticks = [] if is_positive else [0.0]
        ticks += [tick for tick in candidates if min_tick <= tick <= high]
        if len(ticks) <= max_ticks:
            break
    labels = {tick: format_number(tick) for tick in ticks[:: math.ceil(len(ticks) / max_ticks)]}
    linear_width = min_tick / 100 if is_positive else min_tick
    start, end = math.asinh(low / linear_width), math.asinh(high / linear_width)
    margin = _MARGIN * (end - start)
    low, high = linear_width * np.sinh([start - margin, end + margin])
    return Scale(low, high, labels, linear_width)
