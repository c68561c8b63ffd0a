"""A model's plots as files. Imports are deferred, so that commands that draw nothing do not load matplotlib."""

from itertools import chain
from pathlib import Path
from typing import Any

from phenosift.client.model import Model

FORMATS = ("png", "pdf", "svg")
# Journals require 300 dpi and embedded TrueType fonts, and an SVG's text should be editable.
_SAVE_SETTINGS: Any = {"savefig.dpi": 300, "pdf.fonttype": 42, "svg.fonttype": "none"}


def write_figures(model: Model, output_directory: Path, file_format: str) -> None:
    """Write each plot that applies to `model` into `output_directory`, in one of `FORMATS`."""
    import matplotlib

    from phenosift.plots import gallery
    from phenosift.plots.model_view import ModelView

    view = ModelView(model)
    with matplotlib.rc_context(_SAVE_SETTINGS):
        for stem, figure in chain(gallery.plot_training(view, view.cover), gallery.plot_held_out(view)):
            for image in chain.from_iterable(axes.images for axes in figure.axes):
                image.set_interpolation("nearest")  # some viewers blur an image with one pixel per cell
            figure.savefig(output_directory / f"{stem}.{file_format}")


def list_figure_files(directory: Path, file_format: str) -> list[str]:
    """Return the names of the files in `directory` that `write_figures` could overwrite."""
    from phenosift.plots.gallery import FILE_STEM

    return [path.name for path in directory.glob(f"*.{file_format}") if FILE_STEM.fullmatch(path.stem)]
