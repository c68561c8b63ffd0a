"""The figure class of all plots. Lengths are in points, measured from the top left corner."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from phenosift.plots.labels import FONT_SIZE, estimate_width
from phenosift.plots.panel import Panel, get_text_style

FULL_WIDTH, HALF_WIDTH = 510.0, 248.0  # two journal columns, and one
POINTS_PER_INCH = 72

LegendEntry = tuple[str, Artist]


class PlotFigure(Figure):
    """A figure that is independent of pyplot.

    Attributes:
        title: The heading under which the report shows the figure. It is not drawn.
        caption: The explanation that follows the heading. It is not drawn.
    """

    def __init__(self, width: float, height: float, title: str, caption: str) -> None:
        size_inches = width / POINTS_PER_INCH, height / POINTS_PER_INCH
        super().__init__(figsize=size_inches, dpi=144, facecolor="white")
        self.set_layout_engine("none")
        self.width_points, self.height_points = width, height
        self.title, self.caption = title, caption

    def add_panel(self, left: float, top: float, width: float, height: float) -> Panel:
        """Add and return an empty panel with the given bounds."""
        bounds = np.array([left, self.height_points - top - height, width, height])
        figure_size = [self.width_points, self.height_points] * 2
        axes = Panel(self, tuple(bounds / figure_size), autoscale_on=False)
        axes.width_points = width
        self.add_axes(axes)
        for artist in (axes.patch, axes.xaxis, axes.yaxis, *axes.spines.values()):
            artist.set_visible(False)
        return axes

    def add_legend(self, entries: Sequence[LegendEntry], left: float = 6.0) -> None:
        """Extend the figure downwards by a legend of (label, artist) `entries` that starts at `left`."""
        entry_widths = [estimate_width(label) + 2.4 * FONT_SIZE for label, _ in entries]
        available_width = self.width_points - left
        column_count = len(entries)
        if sum(entry_widths) > available_width + FONT_SIZE:
            column_count = max(1, int(available_width // max(entry_widths)))
        self.extend_height(12 * math.ceil(len(entries) / column_count) + 2)
        legend = self.legend(
            [artist for _, artist in entries],
            [""] * len(entries),  # set below: matplotlib 3.9 omits labels that start with an underscore
            loc=(left / self.width_points, 2 / self.height_points),
            ncols=column_count,
            fontsize=FONT_SIZE,
            frameon=False,
            borderpad=0,
            labelspacing=0.4,
            handlelength=1.3,
            handletextpad=0.35,
            columnspacing=0.75,
            markerscale=1.25,
        )
        for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, **get_text_style())

    def extend_height(self, extra_height: float) -> None:
        """Add `extra_height` of empty space at the bottom of the figure."""
        scale = self.height_points / (self.height_points + extra_height)
        self.height_points += extra_height
        self.set_figheight(self.height_points / POINTS_PER_INCH)
        for axes in self.axes:
            left, bottom, width, height = axes.get_position().bounds
            axes.set_position((left, 1 - (1 - bottom) * scale, width, height * scale))

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def create_chart(title: str, caption: str, left: float = 46.0) -> tuple[PlotFigure, Panel]:
    """Return a figure one column wide, and its only axes, which start at `left`."""
    figure = PlotFigure(HALF_WIDTH, 182, title, caption)
    return figure, figure.add_panel(left, 6, HALF_WIDTH - left - 10, 145)
