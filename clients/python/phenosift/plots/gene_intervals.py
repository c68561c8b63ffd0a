"""A pattern's gene intervals over the distribution of the controls, in the units of the input."""

import math

import numpy as np
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from phenosift.plots import colors
from phenosift.plots.arrays import Floats, compute_jitter, subsample_indices
from phenosift.plots.figure import FULL_WIDTH, LegendEntry, PlotFigure
from phenosift.plots.labels import SMALL_FONT_SIZE, estimate_width, format_number, truncate_label
from phenosift.plots.model_view import Interval, ModelView, Pattern, PatternStatus
from phenosift.plots.panel import AXIS_LINE_WIDTH, TICK_LENGTH, Panel
from phenosift.plots.scales import Scale, fit_linear_scale, fit_log_scale

DEFAULT_GENE_COUNT = 12
_COLUMN_COUNT, _CELL_WIDTH, _ROW_HEIGHT = 4, 111.5, 66.0
_MAX_POINTS = 150
_TITLE_ENDINGS = {
    PatternStatus.SIGNIFICANT: "a significant subgroup",
    PatternStatus.SHARED: "shared by all cases",
    PatternStatus.NOT_SIGNIFICANT: "not significant",
    PatternStatus.UNTESTED: "untested, so possibly due to chance",
}


def plot_intervals(view: ModelView, pattern: Pattern, max_genes: int = DEFAULT_GENE_COUNT) -> PlotFigure:
    """Return the figure of `plots.intervals`."""
    intervals = view.rank_intervals(pattern)[:max_genes]
    contrast = view.get_contrast(pattern.case)
    case_mask, control_mask = view.get_contrast_masks(contrast)
    other_case_mask = case_mask & ~pattern.support_mask
    fit_scale = fit_log_scale if view.findings.scale in ("counts", "raw") else fit_linear_scale
    diameter = 3 if case_mask.sum() < 60 else 1.8

    title = f"Pattern {pattern.number} of {pattern.case}, {_TITLE_ENDINGS[pattern.status]}"
    height = _ROW_HEIGHT * math.ceil(len(intervals) / _COLUMN_COUNT) + 2
    figure = PlotFigure(FULL_WIDTH, height, title, "")
    axes = figure.add_panel(0, 0, FULL_WIDTH, height)
    axes.set(xlim=(0, FULL_WIDTH), ylim=(height, 0))
    profiles = view.get_profiles([interval.gene for interval in intervals], "values")
    has_log_scale = False
    for index, (interval, values) in enumerate(zip(intervals, profiles, strict=True)):
        is_known = ~np.isnan(values)
        known_values = values[is_known & (case_mask | control_mask)]
        scale = fit_scale(known_values if len(known_values) else [interval.low, interval.high], max_ticks=4)
        has_log_scale |= scale.linear_width > 0
        row, column = divmod(index, _COLUMN_COUNT)
        cell = _GeneCell(axes, scale, 8 + column * FULL_WIDTH / _COLUMN_COUNT, 14 + row * _ROW_HEIGHT)
        cell.draw_interval(interval, view.get_gene_label(interval.gene))
        cell.draw_histogram(values[is_known & control_mask])
        cell.draw_cases(values[is_known & other_case_mask], colors.GREY, diameter)
        cell.draw_cases(values[is_known & pattern.support_mask], colors.CASE, diameter)
        cell.draw_axis()

    figure.caption = _format_caption(len(intervals), len(pattern.intervals), has_log_scale)
    support_label = f"the {pattern.support_mask.sum()} cases of {view.get_pattern_label(pattern)}"
    entries: list[LegendEntry] = [(support_label, axes.draw_points([], [], colors.CASE, 3.5))]
    if other_case_mask.any():
        entries.append(("other cases", axes.draw_points([], [], colors.GREY, 3.5)))
    control_label = f"controls ({truncate_label(contrast.control, 90)})"
    entries.append((control_label, Patch(facecolor=colors.CONTROL_LIGHT, linewidth=0)))
    entries.append(("interval", Patch(facecolor=colors.CASE_LIGHT, linewidth=0)))
    figure.add_legend(entries)
    return figure


class _GeneCell:
    """The region of one gene: the controls' histogram above, and the cases below.

    All cells share one `Axes` whose units are points. An `Axes` per gene costs 15 ms, and a report can have 192.
    """

    def __init__(self, axes: Panel, scale: Scale, left: float, top: float) -> None:
        self._axes, self._scale = axes, scale
        self._left, self._right = left, left + _CELL_WIDTH
        self._top, self._baseline, self._bottom = top, top + 22, top + 35

    def draw_interval(self, interval: Interval, gene_label: str) -> None:
        bounds = self._to_x([interval.low, interval.high])
        low, high = bounds.clip(self._left, self._right)
        self._axes.draw_rectangles(low, high, self._bottom, self._top, colors.CASE_LIGHT)
        for x in bounds[(bounds > self._left) & (bounds < self._right)]:  # a bound beyond the axis stays open
            self._axes.draw_line([x, x], [self._bottom, self._top], colors.CASE, 0.5)
        bounds_label = f"{format_number(interval.low)} to {format_number(interval.high)}"
        y = self._top - 4
        self._axes.draw_text(
            self._right, y, bounds_label, ha="right", size=SMALL_FONT_SIZE, color=colors.DARK_GREY
        )
        available_width = _CELL_WIDTH - estimate_width(bounds_label, SMALL_FONT_SIZE)
        self._axes.draw_text(self._left, y, truncate_label(gene_label, available_width))

    def draw_histogram(self, values: Floats) -> None:
        bin_count = int(np.clip(2.5 * np.sqrt(len(values)), 10, 36))
        counts, edges = np.histogram(self._to_x(values), bin_count, (self._left, self._right))
        bins = np.flatnonzero(counts)
        tops = self._baseline - 21 * counts[bins] / counts.max()
        self._axes.draw_rectangles(edges[bins], edges[bins + 1], self._baseline, tops, colors.CONTROL_LIGHT)

    def draw_cases(self, values: Floats, color: str, diameter: float) -> None:
        x = self._to_x(values[subsample_indices(len(values), _MAX_POINTS)])
        y = (self._baseline + self._bottom) / 2 - 7.6 * compute_jitter(len(x))
        self._axes.draw_points(x, y, color, diameter)

    def draw_axis(self) -> None:
        ticks = self._scale.select_ticks(_CELL_WIDTH, SMALL_FONT_SIZE)
        vertices = [(self._left, self._bottom), (self._right, self._bottom)]
        for x, label in zip(self._to_x(list(ticks)), ticks.values(), strict=True):
            vertices += [(np.nan, np.nan), (x, self._bottom), (x, self._bottom + TICK_LENGTH)]
            self._axes.draw_text(x, self._bottom + 10, label, ha="center", size=SMALL_FONT_SIZE)
        x_values, y_values = np.transpose(vertices)
        self._axes.draw_line(x_values, y_values, colors.DARK_GREY, AXIS_LINE_WIDTH)

    def _to_x(self, values: ArrayLike) -> Floats:
        return self._left + _CELL_WIDTH * self._scale.normalize(values)


def _format_caption(gene_count: int, total_genes: int, has_log_scale: bool) -> str:
    genes = f"All its genes ({total_genes})"
    if gene_count < total_genes:
        genes = f"The {gene_count} most discriminative of its {total_genes:,} genes"
    caption = (
        f"{genes}, in the units of the input, after any per-sample normalization. A score combines all "
        "the genes, so a sample need not lie in every interval to be covered."
    )
    return f"{caption} Wide ranges are on an arcsinh (log-like) axis." if has_log_scale else caption
