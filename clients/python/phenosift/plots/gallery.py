"""All plots that apply to a model, in the report's order, each with a file stem."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from phenosift.plots import coverage, expression, gene_intervals, signature, validation
from phenosift.plots.errors import NothingToPlot
from phenosift.plots.figure import PlotFigure
from phenosift.plots.model_view import ModelView, Pattern
from phenosift.v1.results_pb2 import Contrast

NamedFigure = tuple[str, PlotFigure]

_TRAINING_PLOTS = {"heatmap": expression.plot_heatmap}
_TRAINING_CONTRAST_PLOTS = {
    "placement": signature.plot_placement,
    "jackknife": signature.plot_jackknife,
    "cover": coverage.plot_cover,
}
_HELD_OUT_PLOTS = {"roc": validation.plot_roc, "permutation_null": validation.plot_permutation_null}
_HELD_OUT_CONTRAST_PLOTS = {"scores": validation.plot_scores, "error_rates": validation.plot_error_rates}

_MODEL_STEMS = "|".join(_TRAINING_PLOTS | _HELD_OUT_PLOTS)
_CONTRAST_STEMS = "|".join(_TRAINING_CONTRAST_PLOTS | _HELD_OUT_CONTRAST_PLOTS)
# Matches every stem that any model can produce, so that output paths can be checked before training.
FILE_STEM = re.compile(rf"{_MODEL_STEMS}|({_CONTRAST_STEMS})(-\d+-\w*)?|intervals(-\d+-\w*)?-\d+")


def plot_training(
    view: ModelView, patterns: Iterable[Pattern], max_genes: int = gene_intervals.DEFAULT_GENE_COUNT
) -> Iterator[NamedFigure]:
    """Yield the plots of the training samples, ending with at most `max_genes` intervals of each pattern."""
    yield from _plot_applicable(view, _TRAINING_PLOTS, _TRAINING_CONTRAST_PLOTS)
    for pattern in patterns:
        stem = f"intervals{_format_case_suffix(view, pattern.case)}-{pattern.number}"
        yield stem, gene_intervals.plot_intervals(view, pattern, max_genes)


def plot_held_out(view: ModelView) -> Iterator[NamedFigure]:
    """Yield the plots of held-out performance."""
    return _plot_applicable(view, _HELD_OUT_PLOTS, _HELD_OUT_CONTRAST_PLOTS)


def _plot_applicable(
    view: ModelView,
    model_plots: Mapping[str, Callable[[ModelView], PlotFigure]],
    contrast_plots: Mapping[str, Callable[[ModelView, Contrast], PlotFigure]],
) -> Iterator[NamedFigure]:
    for stem, plot_model in model_plots.items():
        with suppress(NothingToPlot):
            yield stem, plot_model(view)
    for contrast in view.contrasts:
        for stem, plot_contrast in contrast_plots.items():
            with suppress(NothingToPlot):
                yield stem + _format_case_suffix(view, contrast.case), plot_contrast(view, contrast)


def _format_case_suffix(view: ModelView, case: str) -> str:
    """The number distinguishes cases that differ only in characters that a file name cannot contain."""
    safe_name = re.sub(r"\W+", "_", case)[:40]
    return f"-{view.cases.index(case) + 1}-{safe_name}" if view.is_multiclass else ""
