"""A model's report: one self-contained HTML file."""

import base64
import hashlib
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from markupsafe import Markup

from phenosift.core.files import PathLike, write_atomically
from phenosift.plots import gallery, gene_intervals
from phenosift.plots.clustering import describe_clustering
from phenosift.plots.figure import HALF_WIDTH
from phenosift.plots.model_view import ModelView, PatternStatus
from phenosift.plots.records import ReportableModel
from phenosift.report import summary, tables, templating
from phenosift.report.svg import render_svg

_MAX_INTERVAL_FIGURES = 24


class _RenderedFigure(NamedTuple):
    number: int
    title: str
    caption: str
    is_wide: bool
    svg: Markup


def write_report(model: ReportableModel, path: PathLike, notes: Iterable[str] = ()) -> None:
    """Write the report of `model` atomically.

    Args:
        model: A signature or a catalog.
        path: The HTML file to write.
        notes: Sentences about the input, which are listed before the model's own notes.

    Raises:
        InvalidInput: `path` cannot be written.
    """
    page = _render_page(model, [notes] if isinstance(notes, str) else list(notes))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(page.encode())


def _render_page(model: ReportableModel, notes: list[str]) -> str:
    view = ModelView(model)
    patterns = [pattern for pattern in view.cover if pattern.status != PatternStatus.NOT_SIGNIFICANT]
    max_genes = gene_intervals.DEFAULT_GENE_COUNT if len(patterns) <= 4 else 8
    training_plots = gallery.plot_training(view, patterns[:_MAX_INTERVAL_FIGURES], max_genes)
    training_figures = _render_figures(training_plots, first_number=1)
    held_out_figures = _render_figures(gallery.plot_held_out(view), first_number=len(training_figures) + 1)
    all_tables = [
        tables.build_pattern_table(view),
        tables.build_gene_table(view),
        tables.build_interval_table(view),
        tables.build_sample_table(view),
    ]
    script = templating.read_asset("report.js")
    return templating.render_template(
        "page.html",
        view=view,
        # In format 1, declined samples are errors in the AUC too, and gene p-values ignore subjects.
        is_format_1=model.file.format_version == 1,
        summary=summary,
        notes=list(dict.fromkeys([*notes, *view.findings.notes])),
        role_counts=view.get_table("samples")["role"].value_counts().to_dict(),
        sensitivities=_compute_sensitivities(view) if view.is_multiclass else {},
        training_figures=training_figures,
        held_out_figures=held_out_figures,
        not_significant_count=len(view.cover) - len(patterns),
        omitted_count=len(patterns[_MAX_INTERVAL_FIGURES:]),
        tables=[table for table in all_tables if table.rows],
        describe_clustering=describe_clustering,
        style=templating.read_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _compute_sensitivities(view: ModelView) -> dict[Hashable, float]:
    """Return the held-out sensitivity of each case, which the mean over the cases can hide."""
    cases = view.get_table("held_out").query("is_case")
    is_correct = cases["call"] == cases["case"]
    return is_correct.astype(float).groupby(cases["case"]).mean().to_dict()


def _render_figures(figures: Iterable[gallery.NamedFigure], first_number: int) -> list[_RenderedFigure]:
    rendered = []
    for number, (_, figure) in enumerate(figures, first_number):
        is_wide = figure.width_points > HALF_WIDTH
        svg = render_svg(figure, id_prefix=f"f{number}")
        rendered.append(_RenderedFigure(number, figure.title, figure.caption, is_wide, svg))
    return rendered
