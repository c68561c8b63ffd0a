"""How a signature was selected: resubstitution accuracy against gene count, and the jackknife."""

import numpy as np

from phenosift.plots import colors
from phenosift.plots.errors import NothingToPlot
from phenosift.plots.figure import PlotFigure, create_chart
from phenosift.plots.model_view import ModelView
from phenosift.plots.scales import fit_linear_scale, fit_log_scale, fit_percent_scale
from phenosift.v1.results_pb2 import Contrast

_MAX_POINTS = 1000


def plot_placement(view: ModelView, contrast: Contrast) -> PlotFigure:
    """Return the figure of `plots.placement`."""
    table = view.get_table("placement", contrast)
    if table.empty:
        raise _create_missing_error(view, contrast, "resubstitution accuracy curve")
    # On a logarithmic axis, consecutive large gene counts cannot be distinguished.
    row_numbers = np.geomspace(1, len(table), _MAX_POINTS).round().astype(int)
    table = table.iloc[np.unique(row_numbers) - 1]
    gene_counts = table["size"].to_numpy()
    accuracies = (table["placed"] / table["samples"]).to_numpy()

    caption = (
        "The fraction of training samples that the top genes assign to their own class. This is not "
        "performance: the genes were ranked on the same samples, and permuted labels can also reach 100%."
    )
    figure, axes = create_chart(view.format_title("Resubstitution accuracy", contrast), caption)
    initial_size = contrast.initial_size
    x_scale = fit_log_scale([*gene_counts, initial_size or gene_counts[0]], integer=True)
    axes.show_x_axis(x_scale, "Number of top-ranked genes")
    axes.show_y_axis(fit_percent_scale(min(0.5, accuracies.min())), "Resubstitution accuracy")
    if initial_size:
        marker = axes.draw_line([initial_size] * 2, axes.get_ylim(), colors.CASE, 1, linestyle="--")
        figure.add_legend([(f"initial set: {initial_size:,} genes", marker)])
    axes.draw_line(gene_counts, accuracies, colors.CONTROL)
    axes.draw_points(gene_counts[:1], accuracies[:1], colors.CONTROL, 1.3)  # a one-point line is invisible
    return figure


def plot_jackknife(view: ModelView, contrast: Contrast) -> PlotFigure:
    """Return the figure of `plots.jackknife`."""
    table = view.get_table("candidates", contrast)
    if table["jackknife_index"].isna().all():
        raise _create_missing_error(view, contrast, "initial set")
    ranks = np.arange(1, len(table) + 1)
    frequencies = table["jackknife_index"].to_numpy() / 100
    is_selected = table["selected"].to_numpy(bool)

    caption = (
        "Each point is a gene of the initial set. Its index is the fraction of gene lists that contain it "
        "when each training sample is left out in turn."
    )
    figure, axes = create_chart(view.format_title("Jackknife", contrast), caption)
    axes.show_x_axis(fit_linear_scale(ranks, integer=True), "Rank of the gene")
    axes.show_y_axis(fit_percent_scale(), "Jackknife index")
    diameter = 4.0 if len(table) <= 60 else 2.4
    dropped = axes.draw_points(ranks[~is_selected], frequencies[~is_selected], colors.GREY, diameter)
    selected = axes.draw_points(ranks[is_selected], frequencies[is_selected], colors.CASE, diameter)
    selected_label = f"in the signature ({is_selected.sum():,})"
    figure.add_legend([(selected_label, selected), (f"dropped ({(~is_selected).sum():,})", dropped)])
    return figure


def _create_missing_error(view: ModelView, contrast: Contrast, subject: str) -> NothingToPlot:
    if view.is_catalog:
        return NothingToPlot(f"A catalog has no {subject}. This plot needs a signature, from `select`.")
    return NothingToPlot(f"There is no {subject} for {contrast.case!r}. {contrast.empty_reason}")
