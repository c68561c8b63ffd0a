"""Held-out performance: scores, the ROC curve, error rates against the threshold, and the permutation null."""

import numpy as np
import pandas as pd

from phenosift.plots import colors
from phenosift.plots.arrays import compute_jitter, subsample_indices
from phenosift.plots.errors import NothingToPlot
from phenosift.plots.figure import HALF_WIDTH, LegendEntry, PlotFigure, create_chart
from phenosift.plots.labels import estimate_max_width, truncate_distinct
from phenosift.plots.model_view import ModelView
from phenosift.plots.panel import Panel
from phenosift.plots.scales import fit_linear_scale, fit_percent_scale
from phenosift.v1.results_pb2 import Contrast

_MAX_CURVE_POINTS, _MAX_SCORE_POINTS = 500, 2000
_MAX_ROW_LABEL_WIDTH, _MAX_LEGEND_LABEL_WIDTH = 62, HALF_WIDTH - 40
_LINE_STYLES = ("-", "--", ":")


def plot_scores(view: ModelView, contrast: Contrast) -> PlotFigure:
    """Return the figure of `plots.scores`."""
    held_out = _require_table(view, "held_out", contrast)
    mean_scores = held_out.groupby(["sample", "is_case"], sort=False)["score"].mean().dropna()
    if mean_scores.empty:
        raise NothingToPlot(f"No held-out sample was scored for {contrast.case!r}.")
    is_case = mean_scores.index.get_level_values("is_case").to_numpy(bool)

    caption = "Each point is a sample, scored by a model that was not trained on it"
    caption += ", and averaged over the repeats." if held_out["repeat"].nunique() > 1 else "."
    if unscored_count := held_out["sample"].nunique() - len(mean_scores):
        caption += f" Omitted for lack of a score: {unscored_count:,}."
    class_labels = truncate_distinct([contrast.case, contrast.control], _MAX_LEGEND_LABEL_WIDTH)
    has_long_labels = estimate_max_width(class_labels) > _MAX_ROW_LABEL_WIDTH
    row_labels = ["cases", "controls"] if has_long_labels else class_labels
    left = max(46, estimate_max_width(row_labels) + 7)
    figure, axes = create_chart(view.format_title("Held-out scores", contrast), caption, left)
    axes.label_rows(row_labels)
    entries = _set_score_axis(axes, contrast, list(mean_scores), "Held-out score")

    diameter = 4 if len(mean_scores) < 150 else 2.4
    for row, (mask, color) in enumerate([(is_case, colors.CASE), (~is_case, colors.CONTROL)]):
        x = np.sort(mean_scores[mask])[subsample_indices(mask.sum(), _MAX_SCORE_POINTS)]
        points = axes.draw_points(x, row + 0.5 + 0.7 * compute_jitter(len(x)), color, diameter)
        if has_long_labels:
            entries.insert(row, (class_labels[row], points))
    if entries:
        figure.add_legend(entries)
    return figure


def plot_roc(view: ModelView) -> PlotFigure:
    """Return the figure of `plots.roc`."""
    _require_table(view, "thresholds")
    figure, axes = create_chart("ROC curve", "Held-out scores of all folds, pooled.")
    axes.show_x_axis(fit_percent_scale(), "False-positive rate")
    axes.show_y_axis(fit_percent_scale(), "True-positive rate")
    diagonal = axes.draw_line([0, 1], [0, 1], colors.GREY, 0.8, linestyle="--")

    entries: list[LegendEntry] = []
    case_labels = truncate_distinct(view.cases, _MAX_LEGEND_LABEL_WIDTH)
    for index, contrast in enumerate(view.contrasts):
        rates = _subsample_rows(view.get_table("thresholds", contrast))
        if len(rates):
            x = np.r_[1, rates["false_positive_rate"], 0]
            y = np.r_[1, 1 - rates["false_negative_rate"], 0]
            cycle, color_index = divmod(index, len(colors.SERIES))
            line_style = _LINE_STYLES[cycle % len(_LINE_STYLES)]
            curve = axes.draw_line(x, y, colors.SERIES[color_index], 1.5, linestyle=line_style)
            entries.append((case_labels[index], curve))

    validation = view.model.validation
    if view.is_multiclass:
        figure.caption += " Each curve is one case against its controls."
    elif validation.sensitivity is not None and validation.specificity is not None:
        point = axes.draw_points([1 - validation.specificity], [validation.sensitivity], colors.TEXT, 5)
        entries.append(("calls made", point))
        figure.caption += " The point is the calls that were made"
        figure.caption += ", with declined samples as errors." if validation.declined else "."
    figure.add_legend([*entries, ("chance", diagonal)])
    return figure


def plot_error_rates(view: ModelView, contrast: Contrast) -> PlotFigure:
    """Return the figure of `plots.error_rates`."""
    rates = _subsample_rows(_require_table(view, "thresholds", contrast))
    if len(rates) < 2:
        raise NothingToPlot(f"No held-out sample was scored for {contrast.case!r}.")
    caption = "Raising the threshold trades false positives for false negatives."
    if contrast.genes and not contrast.HasField("threshold"):
        caption += " This model's own calls use no threshold."
    if contrast.HasField("predicted_false_positive_rate"):
        caption += (
            f" At the model's threshold its fitted densities predict {contrast.predicted_false_positive_rate:.0%} "
            f"and {contrast.predicted_false_negative_rate:.0%}; the held-out rates are more reliable."
        )
    figure, axes = create_chart(view.format_title("Error against threshold", contrast), caption)
    axes.show_y_axis(fit_percent_scale(), "Error rate")
    thresholds = list(rates["threshold"])
    entries = _set_score_axis(axes, contrast, thresholds, "Threshold on the held-out score")
    for kind, color in ("negative", colors.CASE), ("positive", colors.CONTROL):
        curve = axes.draw_line(thresholds, rates[f"false_{kind}_rate"], color, drawstyle="steps-post")
        entries.insert(0, (f"false {kind}s", curve))
    figure.add_legend(entries)
    return figure


def plot_permutation_null(view: ModelView) -> PlotFigure:
    """Return the figure of `plots.permutation_null`."""
    null_aucs = _require_table(view, "permutations")["auc"].dropna()
    validation = view.findings.validation
    counts, edges = np.histogram(null_aucs, 40, (0, 1))
    caption = (
        f"With the labels permuted {len(null_aucs):,} times and everything refitted, the probability of doing "
        f"as well as the true labels is {validation.p_value:.2g}. Every AUC here is from one round of folds."
    )
    figure, axes = create_chart("Permutation null", caption)
    axes.show_x_axis(fit_linear_scale([0, 1]), "Held-out AUC")
    axes.show_y_axis(fit_linear_scale([0, 1, counts.max()], integer=True), "Permutations")
    bars = axes.draw_rectangles(edges[:-1] + 0.002, edges[1:] - 0.002, 0, counts, colors.GREY)
    observed_auc = validation.permutation_auc
    marker = axes.draw_line([observed_auc] * 2, [0, axes.get_ylim()[1]], colors.CASE, 1.8)
    figure.add_legend([("permuted labels", bars), (f"true labels: {observed_auc:.2f}", marker)])
    return figure


def _require_table(view: ModelView, name: str, contrast: Contrast | None = None) -> pd.DataFrame:
    table = view.get_table(name, contrast)
    if table.empty:
        raise NothingToPlot(f"The model has no {name!r} rows to draw. {view.model.validation.reason}")
    return table


def _subsample_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[subsample_indices(len(table), _MAX_CURVE_POINTS)]


def _set_score_axis(axes: Panel, contrast: Contrast, scores: list[float], title: str) -> list[LegendEntry]:
    """Fit the x axis to `scores`, and draw the model's threshold if it has one. Return its legend entry."""
    if not contrast.HasField("threshold"):
        axes.show_x_axis(fit_linear_scale(scores), title)
        return []
    axes.show_x_axis(fit_linear_scale([*scores, contrast.threshold]), title)
    line = axes.draw_line([contrast.threshold] * 2, axes.get_ylim(), colors.TEXT, 0.8, linestyle="--")
    return [("threshold", line)]
