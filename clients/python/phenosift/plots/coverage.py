"""The map of the training samples that each pattern covers."""

import numpy as np
from matplotlib.patches import Patch

from phenosift.plots import colors
from phenosift.plots.arrays import Indices, Mask, find_runs
from phenosift.plots.figure import FULL_WIDTH, PlotFigure
from phenosift.plots.labels import FONT_SIZE, estimate_max_width, truncate_label
from phenosift.plots.model_view import ModelView, Pattern, PatternStatus
from phenosift.plots.panel import Panel, get_text_style
from phenosift.v1.results_pb2 import Contrast

_COUNT_WIDTH, _TOP = 40.0, 15.0
_LEGEND_COLORS = {
    "covered case that defines it": colors.CASE,
    "other covered case": colors.CASE_MEDIUM,
    "covered control": colors.CONTROL,
    "not covered": colors.LIGHT_GREY,
}
_CAPTION = (
    "Each column is a training sample. A pattern covers a sample that scores above 0 on it. The patterns "
    "were found in these samples, so this describes the cohort and is not performance."
)


def plot_cover(view: ModelView, contrast: Contrast) -> PlotFigure:
    """Return the figure of `plots.cover`."""
    patterns = view.get_cover(contrast)
    case_mask, control_mask = view.get_contrast_masks(contrast)
    row_labels = [view.get_pattern_label(pattern) for pattern in patterns]
    height = len(patterns) * float(np.clip(300 / len(patterns), FONT_SIZE + 1, 16))
    left = estimate_max_width(row_labels) + 6
    available_width = FULL_WIDTH - left - 2 * _COUNT_WIDTH
    # Each class gets at least a third of the width, however few samples it has.
    case_fraction = case_mask.sum() / (case_mask | control_mask).sum()
    case_width = available_width * float(np.clip(case_fraction, 0.33, 0.67))
    control_left, control_width = left + case_width + _COUNT_WIDTH, available_width - case_width

    title = f"Samples covered by the patterns of {contrast.case}"
    figure = PlotFigure(FULL_WIDTH, _TOP + height, title, _CAPTION)
    label_heights = []
    for name, mask, covered_color, panel_left, width in (
        (contrast.case, case_mask, colors.CASE_MEDIUM, left, case_width),
        (contrast.control, control_mask, colors.CONTROL, control_left, control_width),
    ):
        axes = figure.add_panel(panel_left, _TOP, width, height)
        axes.set_title(truncate_label(name, width), loc="left", y=1, pad=4, **get_text_style())
        axes.label_rows(row_labels if mask is case_mask else [""] * len(patterns))
        sample_order = _sort_samples(patterns, mask)
        _draw_rows(axes, patterns, sample_order, covered_color)
        label_heights.append(axes.label_columns(list(view.sample_ids[sample_order])))
    figure.extend_height(max(label_heights) + 5)
    entries = [(label, Patch(facecolor=color, linewidth=0)) for label, color in _LEGEND_COLORS.items()]
    figure.add_legend(entries, min(left, 90))
    return figure


def _sort_samples(patterns: list[Pattern], sample_mask: Mask) -> Indices:
    """Return the indices of the masked samples, grouped by the first pattern that they define."""
    ranked = sorted(patterns, key=lambda pattern: pattern.status == PatternStatus.SHARED)
    sort_keys = [~(pattern.support_mask & pattern.covered_mask) for pattern in ranked]
    sort_keys += [~pattern.covered_mask for pattern in ranked]
    sample_order = np.lexsort(sort_keys[::-1])  # the last key is the primary one
    return sample_order[sample_mask[sample_order]]


def _draw_rows(axes: Panel, patterns: list[Pattern], sample_order: Indices, covered_color: str) -> None:
    sample_count = len(sample_order)
    units_per_point = sample_count / axes.width_points
    for row, pattern in enumerate(patterns):
        is_covered = pattern.covered_mask[sample_order]
        for mask, color in (
            (np.ones(sample_count, bool), colors.LIGHT_GREY),
            (is_covered, covered_color),
            (is_covered & pattern.support_mask[sample_order], colors.CASE),
        ):
            if units_per_point > 0.4:  # too narrow for gaps between the cells
                axes.draw_rectangles(*find_runs(mask), row + 0.92, row + 0.08, color)
            else:
                columns, gap = np.flatnonzero(mask), 0.35 * units_per_point
                axes.draw_rectangles(columns + gap, columns + 1 - gap, row + 0.92, row + 0.08, color)
        x, count_label = sample_count + 3 * units_per_point, f"{is_covered.sum()}/{sample_count}"
        axes.draw_text(x, row + 0.5, count_label, va="center", color=colors.DARK_GREY)
