"""The report's plots as matplotlib figures.

    from phenosift import plots
    plots.heatmap(signature).savefig("heatmap.pdf")

Each call creates a new figure, is thread-safe, and neither uses pyplot nor changes rcParams.
"""

from numbers import Integral

from matplotlib.figure import Figure

from phenosift.core.errors import InvalidInput, format_list
from phenosift.plots import coverage, expression, gene_intervals, signature, validation
from phenosift.plots.errors import NothingToPlot
from phenosift.plots.model_view import ModelView
from phenosift.plots.records import ModelRecord

__all__ = [
    "NothingToPlot",
    "cover",
    "error_rates",
    "heatmap",
    "intervals",
    "jackknife",
    "permutation_null",
    "placement",
    "roc",
    "scores",
]


def heatmap(model: ModelRecord, *, genes: int = expression.DEFAULT_GENE_COUNT) -> Figure:
    """Plot the dendrogram of the training samples over a heatmap of the top genes.

    Args:
        model: A signature or a catalog.
        genes: The maximum number of genes to draw.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model is empty.
        InvalidInput: `genes` is not a positive integer.
    """
    _check_gene_count(genes)
    return expression.plot_heatmap(ModelView(model), genes)


def placement(model: ModelRecord, *, case: object = None) -> Figure:
    """Plot resubstitution accuracy, which is not performance, against the number of top genes.

    Args:
        model: A signature.
        case: The case to plot. Required if the model has several.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model is a catalog, or ranked no genes.
        InvalidInput: `case` is not a case of the model.
    """
    view = ModelView(model)
    return signature.plot_placement(view, view.get_contrast(case))


def jackknife(model: ModelRecord, *, case: object = None) -> Figure:
    """Plot the jackknife index of each gene in the initial set.

    Args:
        model: A signature.
        case: The case to plot. Required if the model has several.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model is a catalog, or has no initial set.
        InvalidInput: `case` is not a case of the model.
    """
    view = ModelView(model)
    return signature.plot_jackknife(view, view.get_contrast(case))


def cover(model: ModelRecord, *, case: object = None) -> Figure:
    """Plot the training samples that each pattern of the cover covers.

    Args:
        model: A catalog.
        case: The case to plot. Required if the model has several.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model has no pattern for `case`.
        InvalidInput: `case` is not a case of the model.
    """
    view = ModelView(model)
    return coverage.plot_cover(view, view.get_contrast(case))


def intervals(
    model: ModelRecord,
    pattern: int | None = None,
    *,
    case: object = None,
    genes: int = gene_intervals.DEFAULT_GENE_COUNT,
) -> Figure:
    """Plot one pattern's gene intervals over the distribution of the controls.

    Args:
        model: A catalog.
        pattern: The number of a pattern in the cover. Defaults to the first.
        case: The case to plot. Required if the model has several.
        genes: The maximum number of genes to draw.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model has no pattern for `case`.
        InvalidInput: `pattern` or `case` is unknown, or `genes` is not a positive integer.
    """
    _check_gene_count(genes)
    view = ModelView(model)
    patterns = {candidate.number: candidate for candidate in view.get_cover(view.get_contrast(case))}
    number = min(patterns) if pattern is None else pattern
    if number not in patterns:
        raise InvalidInput(
            f"pattern is {pattern!r}; the cover has {format_list(patterns)}.", "UNKNOWN_PATTERN"
        )
    return gene_intervals.plot_intervals(view, patterns[number], genes)


def scores(model: ModelRecord, *, case: object = None) -> Figure:
    """Plot each sample's held-out score, by class.

    Args:
        model: A signature or a catalog.
        case: The case to plot. Required if the model has several.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model has no held-out scores.
        InvalidInput: `case` is not a case of the model.
    """
    view = ModelView(model)
    return validation.plot_scores(view, view.get_contrast(case))


def roc(model: ModelRecord) -> Figure:
    """Plot the held-out ROC curve of each case.

    Args:
        model: A signature or a catalog.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model was trained without cross-validation.
    """
    return validation.plot_roc(ModelView(model))


def error_rates(model: ModelRecord, *, case: object = None) -> Figure:
    """Plot the held-out false-positive and false-negative rates against the threshold.

    Args:
        model: A signature or a catalog.
        case: The case to plot. Required if the model has several.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: The model has no held-out scores.
        InvalidInput: `case` is not a case of the model.
    """
    view = ModelView(model)
    return validation.plot_error_rates(view, view.get_contrast(case))


def permutation_null(model: ModelRecord) -> Figure:
    """Plot the held-out AUCs with permuted labels, and the AUC with the true labels.

    Args:
        model: A signature or a catalog.

    Returns:
        A new figure.

    Raises:
        NothingToPlot: No permutation test was run.
    """
    return validation.plot_permutation_null(ModelView(model))


def _check_gene_count(genes: int) -> None:
    if not isinstance(genes, Integral) or genes < 1:
        raise InvalidInput(f"genes is {genes!r}; it must be a positive integer.", "PARAMETER_OUT_OF_RANGE")
