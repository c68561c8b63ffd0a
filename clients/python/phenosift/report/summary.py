"""A model's title, verdicts and metrics as display text."""

from collections import Counter
from typing import NamedTuple

from phenosift.plots.labels import truncate_distinct
from phenosift.plots.model_view import ModelView, PatternStatus
from phenosift.plots.records import PerformanceRecord, ValidationRecord
from phenosift.v1.results_pb2 import Contrast

_STATUS_LABELS = {"validated": "validated", "not_validated": "not validated", "not_run": "validation not run"}
_PREDICTION_HEADLINES = {
    "validated": "This {} predicts samples that it was not trained on.",
    "not_validated": "This {} has not been shown to predict new samples. Do not rely on its calls.",
    "not_run": "Nothing on this page measures this {}'s accuracy.",
}
_SUBGROUP_HEADLINES = {
    "validated": "At least one subgroup is significant against permuted labels.",
    "not_validated": "No subgroup has been shown to be more than chance.",
    "not_run": "No subgroup was tested, so none is a finding.",
}


class Verdict(NamedTuple):
    """The verdict on one claim. `status` is "validated", "not_validated" or "not_run"."""

    status: str
    heading: str
    headline: str
    reason: str


class Metric(NamedTuple):
    """One formatted performance metric."""

    name: str
    value: str
    detail: str


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage that is never rounded to 0% or 100%."""
    if 0 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def format_title(view: ModelView) -> str:
    """Return the kind of the model and the classes that it compares."""
    prefix = "Pattern catalog" if view.is_catalog else "Gene signature"
    if not view.is_multiclass:
        return f"{prefix}: {view.cases[0]} against {view.contrasts[0].control}"
    if len(view.cases) > 6:
        return f"{prefix}: {len(view.cases)} classes"
    return f"{prefix}: {', '.join(view.cases)}"


def list_verdicts(validation: ValidationRecord, view: ModelView | None = None) -> list[Verdict]:
    """Return the verdict on prediction and, for a catalog, the verdict on its subgroups.

    Args:
        validation: The validation of a model.
        view: That model, if it is available.
    """
    status, reason = validation.verdict, validation.reason
    headline = _PREDICTION_HEADLINES[status].format(view.kind if view else "model")
    if view and not view.model.gene_ids:
        headline = (
            f"No {'pattern' if view.is_catalog else 'signature'} was found, so every sample is declined."
        )
        reason = f"{view.model.empty_reason or ''} {reason}".strip()

    subgroup_status = validation.subgroup_verdict
    if not subgroup_status and not (view and view.is_catalog):
        return [Verdict(status, _STATUS_LABELS[status].capitalize(), headline, reason)]
    verdicts = [Verdict(status, f"Prediction: {_STATUS_LABELS[status]}", headline, reason)]
    if subgroup_status:
        heading, headline = (
            f"Subgroups: {_STATUS_LABELS[subgroup_status]}",
            _SUBGROUP_HEADLINES[subgroup_status],
        )
        verdicts.append(Verdict(subgroup_status, heading, headline, validation.subgroup_reason))
    return verdicts


def describe_contrast(view: ModelView, contrast: Contrast) -> str:
    """Return what was found for `contrast`, or why nothing was. Only significant subgroups are counted."""
    if contrast.empty_reason:
        return f"Nothing. {contrast.empty_reason}"
    genes = format_count(len(contrast.genes), "gene")
    if not view.is_catalog:
        return f"{genes}, from an initial set of {contrast.initial_size:,}."
    sentences, patterns = [], format_count(contrast.cover_size, "pattern")
    if view.model.has_tables:
        status_counts = Counter(pattern.status for pattern in view.cover if pattern.case == contrast.case)
        subgroup_count = status_counts.pop(PatternStatus.SIGNIFICANT, 0)
        subgroups = format_count(subgroup_count, "significant subgroup")
        sentences.append(f"{subgroups}." if subgroup_count else "No significant subgroup in the cover.")
        if status_counts:
            patterns += f" ({', '.join(f'{count} {status}' for status, count in status_counts.items())})"
    sentences.append(f"The classifier uses {patterns} on {genes}.")
    if contrast.truncated:
        sentences.append("The search exhausted its work budget, so better patterns may exist.")
    return " ".join(sentences)


def list_metrics(performance: PerformanceRecord, view: ModelView | None = None) -> list[Metric]:
    """Return the metrics that were measured.

    Args:
        performance: The result of a validation or an evaluation.
        view: The model. If it has one contrast, the metrics name its classes.
    """
    case, control = "cases", "controls"
    if view and not view.is_multiclass:
        case, control = truncate_distinct([view.cases[0], view.contrasts[0].control])
    metrics = []
    if performance.auc is not None:
        low, high = performance.auc_low, performance.auc_high
        interval = "" if low is None or high is None else f"95% CI {low:.2f}–{high:.2f}"
        metrics.append(Metric("AUC", f"{performance.auc:.2f}", interval))
    for name, fraction, detail in (
        ("Declined", performance.declined, "of samples got no call"),
        ("Accuracy", performance.accuracy, "of all called correctly"),
        ("Sensitivity", performance.sensitivity, f"of {case} called correctly"),
        ("Specificity", performance.specificity, f"of {control} called correctly"),
    ):
        if fraction is not None:
            metrics.append(Metric(name, format_percent(fraction), detail))
    if isinstance(performance, ValidationRecord) and performance.p_value is not None:
        permutations = format_count(performance.permutations, "permutation")
        metrics.append(Metric("p-value", f"{performance.p_value:.2g}", permutations))
    return metrics
