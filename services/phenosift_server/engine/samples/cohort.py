"""The training samples: their outcome, subjects and batches, joined to the matrix by id and checked."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from phenosift.core.design import trim_annotation
from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.label_validation import is_placeholder
from phenosift.core.labels import format_unmatched_ids, group_spellings, normalize_label
from phenosift.core.matrix import Matrix
from phenosift_server.engine.config import Design
from phenosift_server.engine.model_selection.splitters import MIN_SUBJECT_COUNT, count_subjects
from phenosift_server.engine.outcomes.base import Outcome
from phenosift_server.engine.outcomes.registry import parse_outcome
from phenosift_server.engine.preprocessing.alignment import index_ids
from phenosift_server.engine.preprocessing.normalizer import MAX_ABSOLUTE_VALUE
from phenosift_server.engine.preprocessing.scaling import MIN_GENES_FOR_SIZE_FACTORS
from phenosift_server.engine.samples.duplicate_detection import find_duplicates
from phenosift_server.engine.samples.replicates import find_replicates
from phenosift_server.engine.types import Indices, Record

_MAX_LISTED_BATCHES = 50


class Cohort(Record, frozen=True):
    """The training samples, in id order."""

    rows: Indices  # of the matrix
    sample_ids: tuple[str, ...]
    outcome: Outcome
    subjects: Indices
    batches: Indices  # within which labels are permuted
    labels: dict[str, str]  # of every labelled sample, each class in one spelling
    exclusion_reasons: dict[str, str]  # by sample id
    notes: tuple[str, ...]
    rejection_reasons: tuple[str, ...]  # faults of the design that rule out the verdict `validated`


def assemble_cohort(matrix: Matrix, design: Design, validate: bool) -> Cohort:
    """Join `design` to `matrix`. With `validate`, each class needs one more subject.

    Raises:
        InvalidInput: Training on this input would be wrong or impossible.
    """
    notes: list[str] = []
    labelled_ids, outcome, labels = parse_outcome(design, matrix.samples, notes)
    row_by_id = index_ids(matrix.samples)
    reasons = {
        sample: reason
        for sample in labelled_ids
        if (reason := _get_exclusion_reason(matrix, row_by_id[sample]))
    }
    if reasons:
        notes.append(f"Excluded for having no usable values ({len(reasons):,}): {format_list(reasons)}.")
    sample_ids = tuple(sample for sample in labelled_ids if sample not in reasons)
    outcome = outcome.take(np.flatnonzero([sample not in reasons for sample in labelled_ids]))
    rows = np.array([row_by_id[sample] for sample in sample_ids], np.int64)

    if design.groups and design.group_column:
        notes.append(
            f"The column {format_list([design.group_column])} names the subjects, and was used as groups."
        )
    subjects = _identify_subjects(
        matrix, rows, _join_annotation(design.groups, sample_ids, "group", notes), notes
    )
    min_subject_count, rejection_reasons = MIN_SUBJECT_COUNT + validate, []
    _check_class_sizes(outcome, subjects, min_subject_count, len(reasons), design.group_column)
    if design.group_column or not design.groups:
        replicates = [
            indices for indices in find_replicates(matrix, rows, outcome.strata) if np.ptp(subjects[indices])
        ]
        merged_subjects = _merge_subjects(subjects, replicates)
        if count_subjects(outcome.strata, merged_subjects, 0).min() < min_subject_count:
            rejection_reasons.append(
                "The samples look like replicates of too few subjects; name the subjects in groups."
            )
        elif replicates:
            subjects = merged_subjects
            replicate_ids = dict.fromkeys(sample_ids[index] for indices in replicates for index in indices)
            notes.append(
                f"Samples so similar that they were taken for replicates of one subject ({len(replicate_ids):,}): "
                f"{format_list(replicate_ids)}. Give groups to name the subjects instead."
            )
    if label_genes := _find_label_copies(matrix, rows, outcome.strata):
        notes.append(
            f"Genes with exactly one value in each class ({len(label_genes):,}): {format_list(label_genes)}. "
            "They predict perfectly, so make sure that they were measured, and are no copy of the label."
        )
    batches = _identify_batches(outcome, _join_annotation(design.batches, sample_ids, "batch", notes), notes)
    if any(
        set(batches[is_case]).isdisjoint(batches[is_member & ~is_case])
        for _, _, is_member, is_case in outcome.get_contrasts()
    ):
        notes.append("Batch is confounded with class: no batch holds both a case and its controls.")
        rejection_reasons.append(
            "Batch is confounded with class, so the model may only be telling batches apart."
        )
        batches = np.zeros_like(batches)  # no label could move within its batch
    return Cohort(
        rows, sample_ids, outcome, subjects, batches, labels, reasons, tuple(notes), tuple(rejection_reasons)
    )


def _get_exclusion_reason(matrix: Matrix, row: int) -> str:
    """Why a sample holds no information, or "". Raises InvalidInput for a value that no estimator can use."""
    values = matrix.values[row]
    minimum, maximum = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
    if max(-minimum, maximum) > MAX_ABSOLUTE_VALUE:
        column = int(np.argmax(np.abs(values) > MAX_ABSOLUTE_VALUE))
        raise InvalidInput(
            f"Sample {format_list([matrix.samples[row]])} has the value {values[column]} for gene "
            f"{format_list([matrix.genes[column]])}, which is infinite or too large to use. Mark such values as "
            "missing; if they are logarithms of 0, send the values without the logarithm.",
            "INFINITE_VALUE",
        )
    if np.isnan(minimum):
        return "Every value is missing."
    return (
        f"Every value is {minimum:g}."
        if minimum == maximum and len(values) >= MIN_GENES_FOR_SIZE_FACTORS
        else ""
    )


def _find_label_copies(matrix: Matrix, rows: Indices, classes: Indices) -> list[str]:
    examples = matrix.values[rows[np.unique(classes, return_index=True)[1]]]
    columns = np.flatnonzero((examples != examples[0]).any(axis=0))
    for row, class_index in zip(rows, classes, strict=True):
        columns = columns[matrix.values[row, columns] == examples[class_index, columns]]
    return sorted(matrix.genes[column] for column in columns)


def _join_annotation(
    annotation: Mapping[str, str], sample_ids: Sequence[str], name: str, notes: list[str]
) -> list[str]:
    """Each sample's group or batch, "" where it has none."""
    trimmed = trim_annotation(annotation, name)
    cells = (trimmed.get(sample, "") for sample in sample_ids)
    values = [cell if normalize_label(cell) and not is_placeholder(cell) else "" for cell in cells]
    unannotated_ids = [sample for sample, value in zip(sample_ids, values, strict=True) if not value]
    if annotation and sample_ids and len(unannotated_ids) == len(sample_ids):
        raise InvalidInput(
            f"No training sample has a {name}: "
            f"{format_unmatched_ids(unannotated_ids, set(trimmed) - set(sample_ids))}. "
            "Name another column, or make the ids agree.",
            "NO_MATCHING_SAMPLES",
        )
    if annotation and unannotated_ids:
        treatment = "each its own subject" if name == "group" else "one further batch"
        notes.append(
            f"Samples with no {name}, taken as {treatment} ({len(unannotated_ids):,}): {format_list(unannotated_ids)}."
        )
    return values


def _identify_subjects(matrix: Matrix, rows: Indices, groups: Sequence[str], notes: list[str]) -> Indices:
    """Samples of one group are one subject, and so are duplicates of one sample, which would leak across folds."""
    members_by_group: defaultdict[str, list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        if group:
            members_by_group[normalize_label(group)].append(
                index
            )  # "P1" and "p1", or 1 and 1.0, are one subject
    if members_by_group and max(map(len, members_by_group.values())) == 1:
        notes.append("No two training samples have the same group, so the groups change nothing.")
    if duplicates := find_duplicates(matrix, rows):
        duplicate_ids = dict.fromkeys(
            matrix.samples[rows[index]] for indices in duplicates for index in indices
        )
        notes.append(
            f"Duplicate samples, exact or rescaled or rounded, are held out together: {format_list(duplicate_ids)}."
        )
    return _merge_subjects(np.arange(len(rows)), [*members_by_group.values(), *duplicates])


def _merge_subjects(subjects: Indices, sample_sets: Sequence[list[int]]) -> Indices:
    """Return `subjects` with the subjects of each set of samples made one, and numbered without gaps."""
    subjects = subjects.copy()
    for indices in sample_sets:
        subjects[np.isin(subjects, subjects[indices])] = subjects[indices].min()
    return np.unique(subjects, return_inverse=True)[1]


def _check_class_sizes(
    outcome: Outcome, subjects: Indices, min_count: int, excluded_count: int, group_column: str
) -> None:
    counts = count_subjects(outcome.strata, subjects, len(outcome.stratum_names))
    if counts.min() >= min_count:
        return
    unit = "samples" if len(set(subjects.tolist())) == len(subjects) else "subjects"
    smallest_classes = np.argsort(counts, kind="stable")[:20]
    sizes = ", ".join(
        f"{format_list([outcome.stratum_names[index]])} has {counts[index]}" for index in smallest_classes
    )
    if excluded_count:
        sizes += f", after {excluded_count} without usable values were excluded"
    if unit == "subjects":
        sizes += ", counting the samples of one group and the duplicates of one sample once"
    purpose = "folds and the jackknife" if min_count > MIN_SUBJECT_COUNT else "jackknife"
    remedy = "turn validation off" if counts.min() >= MIN_SUBJECT_COUNT else "name larger classes"
    if group_column and unit == "subjects":
        remedy += f". If the column {format_list([group_column])} does not name subjects, set groups=False"
    raise InvalidInput(
        f"A class is too small: {sizes}. Each needs at least {min_count} {unit} for the {purpose}. "
        f"Add {unit}, or {remedy}.",
        "CLASS_TOO_SMALL",
    )


def _identify_batches(outcome: Outcome, values: Sequence[str], notes: list[str]) -> Indices:
    """Each sample's batch. The table of batch against class is appended to `notes`."""
    keys = [normalize_label(value) for value in values]
    index_by_key = index_ids(sorted(set(keys)))
    batches = np.array([index_by_key[key] for key in keys], np.int64)
    if not any(values):
        return batches
    names = {key: variants[0] for key, variants in group_spellings(values).items()} | {"": "(none)"}
    counts = np.zeros((len(index_by_key), len(outcome.stratum_names)), np.int64)
    np.add.at(counts, (batches, outcome.strata), 1)
    lines = []
    for key, class_counts in zip(index_by_key, counts[:_MAX_LISTED_BATCHES], strict=False):
        cells = (
            f"{count} {format_list([name])}"
            for name, count in zip(outcome.stratum_names, class_counts, strict=True)
        )
        lines.append(f"{format_list([names[key]])} has {', '.join(cells)}")
    if len(counts) > _MAX_LISTED_BATCHES:
        lines.append(f"and {len(counts) - _MAX_LISTED_BATCHES:,} more batches")
    notes.append(f"Batch against class: {'; '.join(lines)}.")
    return batches
