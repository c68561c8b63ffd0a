"""Convert the data and annotations of a training call to a matrix and a `Design` message."""

from collections.abc import Iterable

from phenosift.client.batches import infer_batches
from phenosift.client.inputs import Annotation, Cohort, Data, get_annotation_name
from phenosift.client.subjects import infer_groups
from phenosift.core.design import join_labels, resolve_contrast
from phenosift.core.labels import normalize_label
from phenosift.core.matrix import Matrix
from phenosift.core.text_normalization import format_cell
from phenosift.v1.runs_pb2 import Design


def build_design(
    data: Data, label: Annotation, case: object, control: object, groups: Annotation, batch: Annotation
) -> tuple[Matrix, Design]:
    """Validate the labels, and apply the defaults of `groups` and `batch`.

    The arguments are those of `Lab.submit_select`.

    Returns:
        The training matrix and its design.

    Raises:
        InvalidInput: The data is invalid, or the labels define no contrast.
    """
    explicit_groups = None if groups is False else groups
    explicit_batch = None if batch is False else batch
    cohort = Cohort(data, [label, explicit_groups, explicit_batch])
    design = Design(
        label=get_annotation_name(label),
        labels=cohort.join_annotation(label),
        cases=_format_labels(case),
        controls=filter(None, _format_labels(control)),
        groups=cohort.join_annotation(explicit_groups),
        batches=cohort.join_annotation(explicit_batch),
    )
    label_name = design.label or "label"
    labels = join_labels(cohort.matrix.samples, design.labels, label_name, [])
    case_keys, control_keys = resolve_contrast(labels, label_name, design.cases, design.controls)
    if groups is None:
        design.group_column, subjects = infer_groups(cohort, labels)
        design.groups.update(subjects)
    if batch is None:
        class_keys = {*case_keys, *control_keys}
        training_labels = {
            sample: text for sample, text in labels.items() if normalize_label(text) in class_keys
        }
        design.batches.update(infer_batches(cohort, training_labels))
    return cohort.matrix, design


def _format_labels(labels: object) -> list[str]:
    """Convert one label, an iterable of labels, or None to a list."""
    if isinstance(labels, Iterable) and not isinstance(labels, str | bytes):
        return list(map(format_cell, labels))
    return [] if labels is None else [format_cell(labels)]
