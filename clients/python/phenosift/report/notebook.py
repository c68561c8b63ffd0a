"""Compact displays for notebooks."""

from phenosift.plots.model_view import ModelView
from phenosift.plots.records import EvaluationRecord, ModelRecord, ValidationRecord
from phenosift.report import summary, tables, templating

_MAX_ROWS = 10


def render_notebook_html(result: ModelRecord | ValidationRecord | EvaluationRecord) -> str:
    """Render a result for a notebook.

    Args:
        result: A model, a validation or an evaluation.

    Returns:
        An HTML fragment without scripts, which inherits the notebook's colours.
    """
    if isinstance(result, ModelRecord):
        return _render_model(ModelView(result))
    if isinstance(result, ValidationRecord):
        return _render(
            "", summary.list_verdicts(result), _describe_scheme(result), summary.list_metrics(result)
        )
    heading = f"Performance on {summary.format_count(result.samples, 'labelled sample')}"
    return _render(heading, [], list(result.notes), summary.list_metrics(result))


def _render_model(view: ModelView) -> str:
    validation = view.model.validation
    lines = [
        f"{contrast.case} ({contrast.case_count:,}) against {contrast.control} ({contrast.control_count:,}): "
        + summary.describe_contrast(view, contrast)
        for contrast in view.contrasts
    ]
    lines += [view.model.direction, *_describe_scheme(validation)]
    table = None
    if view.model.has_tables:  # a display must not request them from the service
        build_table = tables.build_pattern_table if view.is_catalog else tables.build_gene_table
        table = build_table(view, _MAX_ROWS)
    verdicts, metrics = summary.list_verdicts(validation, view), summary.list_metrics(validation, view)
    return _render(summary.format_title(view), verdicts, lines, metrics, table)


def _describe_scheme(validation: ValidationRecord) -> list[str]:
    return [] if validation.auc is None else [f"Held out ({validation.scheme}):"]


def _render(
    heading: str,
    verdicts: list[summary.Verdict],
    lines: list[str],
    metrics: list[summary.Metric],
    table: tables.Table | None = None,
) -> str:
    return templating.render_template(
        "notebook.html", heading=heading, verdicts=verdicts, lines=lines, metrics=metrics, table=table
    )
