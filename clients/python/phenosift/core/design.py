"""Label validation that needs no matrix. The SDK runs it before an upload, and the services run it again."""

from collections import Counter
from collections.abc import Mapping, Sequence

from phenosift.core.errors import InvalidInput, LimitExceeded, format_list
from phenosift.core.label_validation import find_misspellings, is_placeholder
from phenosift.core.labels import format_unmatched_ids, group_spellings, normalize_label

MAX_CASE_COUNT = 100


def join_labels(
    samples: Sequence[str], labels: Mapping[str, str], name: str, notes: list[str]
) -> dict[str, str]:
    """Join labels to the samples of a matrix.

    Args:
        samples: The matrix's sample ids.
        labels: The label by sample id.
        name: The name of the label column, for messages.
        notes: Receives a note on unmatched ids and on merged spellings.

    Returns:
        The label of each labelled sample, in the most frequent spelling of its class.

    Raises:
        InvalidInput: NO_MATCHING_SAMPLES, NO_LABELS or DUPLICATE_SAMPLE.
    """
    labels = trim_annotation(labels, "label")
    unlisted_ids, extra_ids = set(samples) - set(labels), sorted(set(labels) - set(samples))
    if len(unlisted_ids) == len(samples):
        raise InvalidInput(
            "No sample of the matrix has a row among the labels. The matrix has "
            f"{format_unmatched_ids(samples, extra_ids)}; the labels are for "
            f"{format_list(extra_ids) or 'no sample'}. Make the ids agree.",
            "NO_MATCHING_SAMPLES",
        )
    if unlisted_ids:
        notes.append(
            f"Samples with no row among the labels, left unlabelled ({len(unlisted_ids):,}): "
            f"{format_unmatched_ids(unlisted_ids, extra_ids)}."
        )
    if extra_ids:
        notes.append(
            f"Labelled ids that are not in the matrix ({len(extra_ids):,}): {format_list(extra_ids)}."
        )
    keys = {sample: normalize_label(labels[sample]) for sample in samples if sample in labels}
    spellings = group_spellings(labels[sample] for sample in keys)
    if not spellings:
        raise InvalidInput(
            f"No sample has a value for {format_list([name])}; name another column.", "NO_LABELS"
        )
    notes.extend(
        f"Labels {format_list(texts)} are one class." for texts in spellings.values() if len(texts) > 1
    )
    return {sample: spellings[key][0] for sample, key in keys.items() if key}


def format_label_counts(labels: Mapping[str, str]) -> str:
    """Format the distinct values of `labels` with their counts, most frequent first."""
    counts = sorted(Counter(labels.values()).items(), key=lambda item: (-item[1], item[0]))
    listing = ", ".join(f"{format_list([label])} ({count:,})" for label, count in counts[:20])
    return listing if len(counts) <= 20 else f"{listing} and {len(counts) - 20:,} more"


def trim_annotation(annotation: Mapping[str, str], name: str) -> dict[str, str]:
    """Return `annotation`, called `name` in messages, with whitespace stripped from its sample ids and values.

    Raises:
        InvalidInput: DUPLICATE_SAMPLE, if a sample then has two different values.
    """
    trimmed: dict[str, str] = {}
    for sample, text in annotation.items():
        if trimmed.setdefault(sample.strip(), text.strip()) != text.strip():
            message = f"Sample {format_list([sample.strip()])} has more than one {name}; keep one."
            raise InvalidInput(message, "DUPLICATE_SAMPLE")
    return trimmed


def resolve_contrast(
    labels: Mapping[str, str], name: str, case_labels: Sequence[str], control_labels: Sequence[str]
) -> tuple[set[str], list[str]]:
    """Resolve which classes are cases and which are controls.

    Args:
        labels: The result of `join_labels`.
        name: The name of the label column, for messages.
        case_labels: The cases that the user named, if any.
        control_labels: The controls that the user named, if any.

    Returns:
        The `normalize_label` keys of the cases, and those of the controls.

    Raises:
        InvalidInput: UNKNOWN_LABEL, CASE_IS_CONTROL, ONE_CLASS, CASE_REQUIRED or AMBIGUOUS_LABEL.
        LimitExceeded: TOO_MANY_CLASSES.
    """
    by_key = {normalize_label(label): label for label in labels.values()}
    summary = f"{format_list([name])} has {format_label_counts(labels)}"
    for role, texts in (("case", case_labels), ("control", control_labels)):
        if unknown_labels := [text for text in texts if normalize_label(text) not in by_key]:
            message = f"No sample has the {role} label {format_list(unknown_labels)}; {summary}."
            raise InvalidInput(message, "UNKNOWN_LABEL")
    cases, controls = set(map(normalize_label, case_labels)), set(map(normalize_label, control_labels))
    if overlap := [by_key[key] for key in sorted(cases & controls)]:
        raise InvalidInput(f"{format_list(overlap)} is both case and control; {summary}.", "CASE_IS_CONTROL")
    if len(by_key) < 2 or len(controls) == len(by_key):
        raise InvalidInput(f"There is nothing to compare: {summary}.", "ONE_CLASS")
    unnamed = set() if cases and controls else _find_unnamed_classes(by_key, cases, controls)
    if cases:
        controls |= unnamed
    else:
        cases = unnamed
    if len(cases) == 2 and not controls:
        raise InvalidInput(f"Name one class as the case: {summary}.", "CASE_REQUIRED")
    if len(cases) > MAX_CASE_COUNT:
        raise LimitExceeded(f"At most {MAX_CASE_COUNT} classes can be cases; {summary}.", "TOO_MANY_CLASSES")
    # Two spellings of one class must not be contrasted with each other, unless they are the only two labels.
    counts = Counter(label for label in labels.values() if normalize_label(label) in unnamed)
    class_labels = sorted(by_key[key] for key in cases | (controls - unnamed))
    if len(by_key) > 2 and (misspellings := find_misspellings(counts, class_labels)):
        label = min(misspellings, key=lambda label: (counts[label], label))
        raise InvalidInput(
            f"{format_list([label])} looks like a misspelling of {format_list([misspellings[label]])}; {summary}. "
            "Correct it; or, if it is another class, name each case and each control.",
            "AMBIGUOUS_LABEL",
        )
    return cases, sorted(controls)


def _find_unnamed_classes(by_key: Mapping[str, str], cases: set[str], controls: set[str]) -> set[str]:
    """Return the keys that were not named, without placeholders unless nothing else is left to compare."""
    unnamed = set(by_key) - cases - controls
    classes = {key for key in unnamed if not is_placeholder(by_key[key])}
    has_contrast = len(cases) > 1 or (classes and len(classes | cases | controls) > 1)
    return classes if has_contrast else unnamed
