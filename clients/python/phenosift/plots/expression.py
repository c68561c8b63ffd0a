"""The heatmap of a model's genes, under the dendrogram of the training samples."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from phenosift.plots import colors
from phenosift.plots.arrays import Floats, Indices, Mask, find_runs, subsample_indices
from phenosift.plots.clustering import compute_dendrogram, describe_clustering
from phenosift.plots.errors import NothingToPlot
from phenosift.plots.figure import FULL_WIDTH, PlotFigure
from phenosift.plots.labels import (
    FONT_SIZE,
    SMALL_FONT_SIZE,
    estimate_max_width,
    truncate_distinct,
    truncate_label,
)
from phenosift.plots.model_view import ModelView, PatternStatus
from phenosift.plots.panel import Panel
from phenosift.plots.scales import fit_linear_scale

DEFAULT_GENE_COUNT = 50
_MAX_SAMPLES = 1000  # clustering is quadratic, and a page cannot resolve more columns
_MAX_Z_SCORE = 2.5
_BANDS_TOP, _BAND_HEIGHT = 57.0, 8.5


class _GeneBlock(NamedTuple):
    """The heatmap rows of one case or pattern."""

    label: str
    sample_mask: Mask
    genes: list[str]


def plot_heatmap(view: ModelView, max_genes: int = DEFAULT_GENE_COUNT) -> PlotFigure:
    """Return the figure of `plots.heatmap`."""
    blocks = _select_blocks(view, max_genes)
    genes = [gene for block in blocks for gene in block.genes]
    if not genes:
        raise NothingToPlot(f"The model has no genes to draw. {view.model.empty_reason}")
    z_scores = _compute_z_scores(view, genes)
    sample_order, tree_vertices, clustering_description = _cluster_samples(view, z_scores)

    row_height = float(np.clip(360 / len(genes), 2, 11))
    font_size = min(FONT_SIZE, row_height - 0.4)
    gene_labels = [truncate_label(view.get_gene_label(gene), font_size=font_size) for gene in genes]
    class_labels = truncate_distinct(list(view.class_masks))
    labelled_blocks = blocks if view.is_catalog or view.is_multiclass else []
    left = max(estimate_max_width(gene_labels, font_size), estimate_max_width(class_labels)) + 8
    right_margin = estimate_max_width((block.label for block in labelled_blocks), SMALL_FONT_SIZE) + 8
    width = FULL_WIDTH - left - right_margin
    bands_height, image_height = _BAND_HEIGHT * len(class_labels), row_height * len(genes)
    image_top = _BANDS_TOP + bands_height + 3

    caption = _format_caption(view, len(genes), len(sample_order), clustering_description)
    figure = PlotFigure(FULL_WIDTH, image_top + image_height, "Expression in the training samples", caption)
    _draw_dendrogram(figure.add_panel(left, 3, width, _BANDS_TOP - 5), tree_vertices, len(sample_order))
    band_axes = figure.add_panel(left, _BANDS_TOP, width, bands_height)
    _draw_class_bands(band_axes, view, sample_order)
    band_axes.label_rows(class_labels)

    image_axes = figure.add_panel(left, image_top, width, image_height)
    _draw_image(image_axes, z_scores[:, sample_order], (0, len(sample_order), len(genes), 0))
    image_axes.label_rows(gene_labels, font_size)
    figure.extend_height(image_axes.label_columns(list(view.sample_ids[sample_order])))
    _draw_block_labels(image_axes, labelled_blocks)
    _add_colorbar(figure, left, has_missing=bool(np.isnan(z_scores).any()))
    return figure


def _list_candidate_blocks(view: ModelView) -> Iterator[_GeneBlock]:
    """Yield all genes of each case or pattern, best first."""
    if not view.is_catalog:
        for contrast in view.contrasts:
            case = contrast.case
            yield _GeneBlock(view.case_labels[case], view.class_masks[case], list(contrast.genes))
    subgroups = [pattern for pattern in view.cover if pattern.status != PatternStatus.SHARED]
    subgroup_genes = {(pattern.case, gene) for pattern in subgroups for gene, _, _ in pattern.intervals}
    for pattern in view.cover:
        genes = [interval.gene for interval in view.rank_intervals(pattern)]
        if pattern.status == PatternStatus.SHARED:  # a subgroup's gene is more informative in its own block
            genes = [gene for gene in genes if (pattern.case, gene) not in subgroup_genes]
        yield _GeneBlock(view.get_pattern_label(pattern), pattern.support_mask, genes)


def _select_blocks(view: ModelView, max_genes: int) -> list[_GeneBlock]:
    """Assign genes to blocks in round-robin order. Within a block, upregulated genes come first."""
    candidates = list(_list_candidate_blocks(view))
    block_by_gene: dict[str, int] = {}
    for genes_of_rank in zip_longest(*(block.genes for block in candidates)):
        for block_index, gene in enumerate(genes_of_rank):
            if gene is not None and len(block_by_gene) < max_genes:
                block_by_gene.setdefault(gene, block_index)
    blocks = []
    for block_index, block in enumerate(candidates):
        genes = [gene for gene, index in block_by_gene.items() if index == block_index]
        if genes:
            is_downregulated = np.nansum(_compute_z_scores(view, genes)[:, block.sample_mask], axis=1) < 0
            gene_order = np.argsort(is_downregulated, kind="stable")
            blocks.append(block._replace(genes=[genes[row] for row in gene_order]))
    return blocks


def _compute_z_scores(view: ModelView, genes: list[str]) -> Floats:
    values = np.ma.masked_invalid(view.get_profiles(genes, "modelled"))
    centered = values - values.mean(axis=1, keepdims=True)
    standard_deviations = centered.std(axis=1, keepdims=True).filled(0)
    return np.asarray(centered.filled(np.nan) / np.where(standard_deviations > 0, standard_deviations, 1))


def _cluster_samples(view: ModelView, z_scores: Floats) -> tuple[Indices, Floats, str]:
    """Return the samples to draw in leaf order, the dendrogram's vertices, and the method as prose."""
    selection = view.specification.selection
    if selection.classifier == "clustering" and not view.is_catalog and not view.is_multiclass:
        profiles = np.ma.masked_invalid(view.get_profiles(view.model.gene_ids, "modelled"))
        values = profiles.filled(profiles.mean(axis=1, keepdims=True))
        distance, linkage = selection.distance, selection.linkage
        source = "the signature's genes, as in the classifier"
    else:
        values = np.nan_to_num(z_scores)
        # Over fewer than three genes, a correlation is always ±1.
        distance, linkage = "pearson" if len(values) >= 3 else "euclidean", "average"
        source = "the values shown"
    sample_indices = subsample_indices(len(view.sample_ids), _MAX_SAMPLES)
    leaf_order, vertices = compute_dendrogram(values[:, sample_indices].T, distance, linkage)
    return sample_indices[leaf_order], vertices, f"{describe_clustering(distance, linkage)} on {source}"


def _draw_dendrogram(axes: Panel, vertices: Floats, sample_count: int) -> None:
    x, y = vertices.T
    axes.draw_line(x, y, colors.TEXT, 0.7 if sample_count <= 150 else 0.3)
    axes.set(xlim=(0, sample_count), ylim=(0, np.nanmax(y) or 1.0))


def _draw_class_bands(axes: Panel, view: ModelView, sample_order: Indices) -> None:
    """Draw one row per class, so that no class is identified by colour alone."""
    axes.set_xlim(0, len(sample_order))
    for row, mask in enumerate(view.class_masks.values()):
        color = colors.SERIES[row % len(colors.SERIES)] if row < len(view.cases) else colors.CONTROL
        axes.draw_rectangles(0, len(sample_order), row + 0.92, row + 0.08, colors.LIGHT_GREY)
        axes.draw_rectangles(*find_runs(mask[sample_order]), row + 0.92, row + 0.08, color)


def _draw_image(axes: Panel, z_scores: Floats, extent: tuple[float, float, float, float]) -> None:
    image = axes.imshow(z_scores, extent=extent, origin="upper", aspect="auto", interpolation="none")
    image.set(cmap=colors.EXPRESSION, clim=(-_MAX_Z_SCORE, _MAX_Z_SCORE))


def _draw_block_labels(axes: Panel, blocks: list[_GeneBlock]) -> None:
    """Draw a bracket and a label to the right of each block."""
    x, top = axes.get_xlim()[1] * (1 + 3 / axes.width_points), 0
    for block in blocks:
        bottom = top + len(block.genes)
        axes.draw_line([x, x], [top + 0.2, bottom - 0.2], colors.DARK_GREY, 1)
        axes.draw_text(1.007 * x, (top + bottom) / 2, block.label, va="center", size=SMALL_FONT_SIZE)
        top = bottom


def _add_colorbar(figure: PlotFigure, left: float, has_missing: bool) -> None:
    top = figure.height_points + 7
    figure.extend_height(27)
    axes = figure.add_panel(left, top, 80, 6)
    axes.show_x_axis(fit_linear_scale([-_MAX_Z_SCORE, _MAX_Z_SCORE], max_ticks=3), "", SMALL_FONT_SIZE)
    gradient = np.linspace(*axes.get_xlim(), colors.EXPRESSION.N)
    _draw_image(axes, gradient[np.newaxis], (*axes.get_xlim(), 0, 1))
    label = "standard deviations from the gene's mean" + ("; grey is missing" if has_missing else "")
    axes.draw_text(1.08, 0.5, label, transform=axes.transAxes, va="center", color=colors.DARK_GREY)


def _format_caption(view: ModelView, gene_count: int, sample_count: int, clustering_description: str) -> str:
    total_genes, total_samples = len(view.model.gene_ids), len(view.sample_ids)
    rows = f"the {total_genes:,} genes"
    if gene_count < total_genes:
        rows = f"the top {gene_count} of {rows}"
    columns = f"the {total_samples:,} training samples"
    if sample_count < total_samples:
        columns = f"an even subsample of {sample_count:,} of {columns}"
    return (
        f"Rows are {rows} in the model. Columns are {columns}, clustered by {clustering_description}. "
        "The genes were selected on these samples, so a clean split here is not evidence of accuracy."
    )
