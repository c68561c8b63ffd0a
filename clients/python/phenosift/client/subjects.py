"""Derive the default `groups` from the sample annotations that hold subject ids."""

import re
from collections import defaultdict
from collections.abc import Mapping

from phenosift.client.inputs import Cohort
from phenosift.core.label_validation import is_placeholder
from phenosift.core.labels import normalize_label
from phenosift.core.sample_annotations import is_subject_column
from phenosift.core.text_normalization import normalize_name

# What a subject column holds in place of an id, typically for the controls.
_NON_ID = re.compile(r"|yes|no|true|false|none|case|control|ctrl|patient|donor|healthy|normal|pool(ed)?")
_MIN_SUBJECT_COUNT = 3
# Fewer distinct words, such as wt/het/ko, are the levels of a category.
_MIN_WORD_ID_COUNT = 6


def infer_groups(cohort: Cohort, labels: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Find each sample's subject in columns with names such as "patient_id".

    Samples that share an id in any such column are one subject. That includes an id that occurs in several
    classes: per-class numbering cannot be distinguished from a paired design, and grouping is valid for both.

    Args:
        cohort: The training data.
        labels: Each sample's label, by sample id.

    Returns:
        The names of the columns used, joined by ", ", and the subject by sample id. Both are empty
        if no column shows that two labelled samples have the same subject.
    """
    classes = {sample: key for sample, label in labels.items() if (key := normalize_label(label))}
    columns = {}
    for name, cells in cohort.get_annotations(is_subject_column):
        if subject_ids := _extract_subject_ids(cells, classes):
            columns[name] = subject_ids
    return ", ".join(columns), _merge_columns(columns)


def _extract_subject_ids(cells: Mapping[str, str], classes: Mapping[str, str]) -> dict[str, str]:
    """Return the cells that are subject ids, or nothing if the column has no repeated ids."""
    keys = {sample: normalize_label(cell) for sample, cell in cells.items() if sample in classes}
    keys_by_class = defaultdict(set)
    for sample, key in keys.items():
        keys_by_class[classes[sample]].add(key)
    class_constants = [min(class_keys) for class_keys in keys_by_class.values() if len(class_keys) == 1]
    if len(class_constants) == len(keys_by_class):  # a copy of the label
        return {}
    non_ids = {key for key in keys.values() if _NON_ID.fullmatch(normalize_name(key)) or is_placeholder(key)}
    non_ids.update(key for key in class_constants if not re.search("[1-9]", key))
    ids = set(keys.values()) - non_ids
    are_words = not any(map(re.compile(r"\d").search, ids)) and not ids <= set("abcdef")
    are_category_codes = ids == {"0", "1", "2"}
    if are_category_codes or len(ids) < (_MIN_WORD_ID_COUNT if are_words else _MIN_SUBJECT_COUNT):
        return {}
    subject_ids = {sample: cells[sample] for sample, key in keys.items() if key in ids}
    return subject_ids if len(subject_ids) > len(ids) else {}


def _merge_columns(columns: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Return the connected components of the samples, each named after its smallest sample id."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    components: dict[str, set[str]] = {}
    for subject_ids in columns.values():
        first_samples: dict[str, str] = {}
        for sample, subject in subject_ids.items():
            first_sample = first_samples.setdefault(normalize_label(subject), sample)
            merged = components.get(sample, {sample}) | components.get(first_sample, {first_sample})
            components.update(dict.fromkeys(merged, merged))
    return {sample: f"subject of {min(component)}" for sample, component in components.items()}
