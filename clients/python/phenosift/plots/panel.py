"""Axes with the project's styles. Lengths are in points.

Styles are set on each artist, because `rc_context` would change process-wide state under other threads.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import NullLocator
from numpy.typing import ArrayLike

from phenosift.plots import colors
from phenosift.plots.labels import FONT_SIZE, MIN_FONT_SIZE, estimate_max_width, truncate_label
from phenosift.plots.scales import Scale

TICK_LENGTH, AXIS_LINE_WIDTH = 2.5, 0.6
# For the scripts that DejaVu Sans lacks.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic")


class Panel(Axes):
    """Axes whose marks are not clipped, and whose x and y axis are hidden until they are configured."""

    width_points: float

    def draw_line(self, x: ArrayLike, y: ArrayLike, color: str, width: float = 1.3, **style: Any) -> Line2D:
        """Draw and return an unclipped line with further `Line2D` properties in `style`. NaN breaks the line."""
        style = {"linestyle": "-", "marker": "", **style}
        line = Line2D(np.asarray(x), np.asarray(y), color=color, linewidth=width, clip_on=False, **style)
        self.add_artist(line)
        return line

    def draw_points(self, x: ArrayLike, y: ArrayLike, color: str, diameter: float) -> Line2D:
        """Draw and return circular markers."""
        return self.draw_line(x, y, color, linestyle="", marker="o", markersize=diameter, markeredgewidth=0)

    def draw_rectangles(
        self, left: ArrayLike, right: ArrayLike, bottom: ArrayLike, top: ArrayLike, color: str
    ) -> PathPatch:
        """Draw filled rectangles as one patch, and return it. The four sides broadcast against each other."""
        sides = np.stack(np.broadcast_arrays(left, right, bottom, top), axis=-1).reshape(-1, 4)
        corners = sides[:, [[0, 2], [1, 2], [1, 3], [0, 3]]]
        patch = PathPatch(Path.make_compound_path_from_polys(corners), fc=color, lw=0, clip_on=False)
        self.add_artist(patch)
        return patch

    def draw_text(self, x: float, y: float, text: str, **style: Any) -> None:
        """Draw `text` literally, with the `Text` properties in `style`."""
        self.text(x, y, text, **get_text_style(**style))

    def show_x_axis(self, scale: Scale, title: str, font_size: float = FONT_SIZE) -> None:
        """Show the x axis with `scale`, labelled `title`, with tick labels of `font_size`."""
        if scale.linear_width:
            self.set_xscale("asinh", linear_width=scale.linear_width)
        self.set_xlim(scale.low, scale.high)
        self.set_xlabel(title, **get_text_style())
        self.spines["bottom"].set(visible=True, color=colors.DARK_GREY, linewidth=AXIS_LINE_WIDTH)
        _set_ticks(self.xaxis, scale.select_ticks(self.width_points, font_size), font_size, TICK_LENGTH)

    def show_y_axis(self, scale: Scale, title: str) -> None:
        """Show the y axis with the linear `scale`, labelled `title`."""
        self.set_ylim(scale.low, scale.high)
        self.set_ylabel(title, **get_text_style())
        self.spines["left"].set(visible=True, color=colors.DARK_GREY, linewidth=AXIS_LINE_WIDTH)
        _set_ticks(self.yaxis, scale.ticks, FONT_SIZE, TICK_LENGTH)

    def label_rows(self, labels: Sequence[str], font_size: float = FONT_SIZE) -> None:
        """Lay out the y axis so that row i spans i to i + 1 from the top, and label the rows if legible."""
        self.set_ylim(len(labels), 0)
        if font_size >= MIN_FONT_SIZE:
            _set_ticks(self.yaxis, {row + 0.5: label for row, label in enumerate(labels)}, font_size)

    def label_columns(self, labels: Sequence[str]) -> float:
        """Lay out the x axis so that column i spans i to i + 1, and label the columns if legible.

        Returns:
            The height that the labels occupy below the axis, in points.
        """
        self.set_xlim(0, len(labels))
        column_width = self.width_points / len(labels)
        font_size = min(FONT_SIZE, 0.95 * column_width)
        if font_size < MIN_FONT_SIZE:
            return 0.0
        ticks = {column + 0.5: truncate_label(label, 70, font_size) for column, label in enumerate(labels)}
        label_width = estimate_max_width(ticks.values(), font_size)
        if label_width <= 0.9 * column_width:
            _set_ticks(self.xaxis, ticks, font_size)
            return font_size + 4
        _set_ticks(self.xaxis, ticks, font_size, rotation=90, rotation_mode="anchor", ha="right", va="center")
        return label_width + 4


def get_text_style(size: float = FONT_SIZE, color: str = colors.TEXT, **style: Any) -> dict[str, Any]:
    """Return `style` plus the `Text` properties under which `$` and backslashes are literal characters."""
    return dict(style, parse_math=False, usetex=False, family=_find_fonts(), size=size, color=color)


@cache
def _find_fonts() -> list[str]:
    installed_fonts = get_font_names()
    fallback_fonts = [name for name in _FALLBACK_FONTS if name in installed_fonts]
    return ["DejaVu Sans", *fallback_fonts, "sans-serif"]  # the last is for SVG viewers


def _set_ticks(
    axis: Axis, ticks: dict[float, str], font_size: float, tick_length: float = 0, **style: Any
) -> None:
    axis.set(visible=True, minor_locator=NullLocator())
    axis.set_tick_params(tick1On=tick_length > 0, tick2On=False, gridOn=False, pad=2 if tick_length else 3.5)
    axis.set_tick_params(direction="out", length=tick_length, width=AXIS_LINE_WIDTH, color=colors.DARK_GREY)
    axis.set_ticks(list(ticks), list(ticks.values()), **get_text_style(font_size, **style))
