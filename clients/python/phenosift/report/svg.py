"""matplotlib's SVG backend, configured for figures that are inlined in one HTML page.

The backend takes its options from rcParams, which are process-wide and belong to the user. The overrides here
replace `svg.fonttype="none"`, `svg.image_inline=True` and `svg.hashsalt`.
"""

# The SVG backend has no type annotations.
# mypy: disable-error-code="no-untyped-call"

import base64
import io
import math
from itertools import count
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from PIL import Image

from phenosift.core.escaping import escape_control_characters
from phenosift.plots.figure import POINTS_PER_INCH, PlotFigure
from phenosift.plots.labels import estimate_width

_MIN_IMAGE_PIXELS = 400  # PDF viewers blur the cells of a smaller image
_ANCHORS = {"left": ("start", 0.0), "center": ("middle", 0.5), "right": ("end", 1.0)}
_ROOT_TAG = Markup('<svg role="img" aria-label="{}" font-family="Helvetica,Arial,sans-serif"')


def render_svg(figure: PlotFigure, id_prefix: str) -> Markup:
    """Return `figure` as an <svg> element that is also a valid file.

    Args:
        figure: The figure to render. Its dpi is changed.
        id_prefix: The prefix of all element ids, which must be unique within the page.
    """
    buffer = io.StringIO()
    figure.set_dpi(POINTS_PER_INCH)
    renderer = _InlineRenderer(figure, buffer, id_prefix)
    figure.draw(renderer)
    renderer.finalize()
    _, _, content = buffer.getvalue().partition("<svg")
    return _ROOT_TAG.format(escape_control_characters(figure.title)) + Markup(content)


class _InlineRenderer(RendererSVG):
    """Writes searchable text in the browser's fonts, embedded images, and deterministic ids."""

    def __init__(self, figure: PlotFigure, buffer: io.StringIO, id_prefix: str) -> None:
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        super().__init__(figure.width_points, figure.height_points, buffer, metadata=no_metadata)
        self._ids = (f"{id_prefix}-{number}" for number in count())

    def _make_id(self, type: str, content: object) -> str:
        return next(self._ids)

    def open_group(self, s: str, gid: str | None = None) -> None:
        """Omit the group: its id would be repeated in every figure of the page."""

    def close_group(self, s: str) -> None:
        """Omit the group."""

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
        font_size = prop.get_size_in_points()
        return estimate_width(s, font_size), 0.95 * font_size, 0.2 * font_size

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        # (x, y) is the left end of the baseline. The anchor keeps the alignment in a font of another width.
        anchor, anchor_fraction = _ANCHORS[mtext.get_horizontalalignment()]
        font_size = prop.get_size_in_points()
        attributes = {
            "x": f"{anchor_fraction * estimate_width(s, font_size):.1f}",
            "transform": f"translate({x:.1f} {y:.1f}) rotate({-angle:g})",
            "text-anchor": anchor,
            "font-size": f"{font_size:.1f}",
            "fill": to_hex(gc.get_rgb()),
        }
        self.writer.element("text", s, attributes)

    def draw_image(self, gc: Any, x: float, y: float, im: Any, transform: Any = None) -> None:
        image = Image.fromarray(im).convert("RGB").convert("P", palette=Image.Palette.ADAPTIVE)
        pixel_width, pixel_height = (side * math.ceil(_MIN_IMAGE_PIXELS / side) for side in image.size)
        png = io.BytesIO()
        image.resize((pixel_width, pixel_height), Image.Resampling.NEAREST).save(png, "PNG")
        # `transform` maps the unit square to offsets from (x, y), with the y axis pointing up.
        (left, top), (right, bottom) = transform.transform([(0, 0), (1, 1)]) + np.array([x, y])
        self.writer.element(
            "image",
            x=f"{left:.2f}",
            y=f"{self.height - top:.2f}",
            width=f"{right - left:.2f}",
            height=f"{top - bottom:.2f}",
            preserveAspectRatio="none",
            style="image-rendering:pixelated",
            href=f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}",
        )
