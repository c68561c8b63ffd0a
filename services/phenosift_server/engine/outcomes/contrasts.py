"""Which classes are compared with which."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from phenosift.core.design import format_label_counts, resolve_contrast
from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.label_validation import find_misspellings, is_placeholder
from phenosift.core.labels import format_unmatched_ids, normalize_label
from phenosift_server.engine.config import Design
from phenosift_server.engine.types import Flags, Indices, Record


class ContrastSpec(Record, frozen=True):
    """The classes, numbered in the order of their keys. Controls of several labels are one class."""

    class_names: tuple[str, ...]
    cases: tuple[int, ...]
    control: int | None  # None where every class is a case
    named_controls: tuple[str, ...]  # if the user named any, each case is compared with them alone

    def find_members(self, classes: Indices, case: int) -> Flags:
        """Return which samples take part in the contrast of `case`."""
        if self.named_controls:
            return np.asarray((classes == case) | (classes == self.control))
        return np.ones(len(classes), np.bool_)

    def get_case_names(self) -> list[str]:
        """Return the name of each contrast's case."""
        return [self.class_names[case] for case in self.cases]

    def get_control_name(self, case: int) -> str:
        """Return the name of the samples that `case` is compared with."""
        if self.control is not None and (self.named_controls or len(self.cases) == 1):
            return self.class_names[self.control]
        return f"not {self.class_names[case]}"

    def match_labels(self, labels: Mapping[str, str], notes: list[str]) -> dict[str, int]:
        """Return the class of each of another cohort's `labels` that has one, and append to `notes` about the rest.

        Raises:
            InvalidInput: The cohort does not use the model's labels.
        """
        class_by_key = {normalize_label(name): index for index, name in enumerate(self.class_names)}
        if self.control is not None:
            class_by_key |= dict.fromkeys(map(normalize_label, self.named_controls), self.control)
        keys = {label: normalize_label(label) for label in labels.values()}
        classes = {label: class_by_key[key] for label, key in keys.items() if key in class_by_key}
        unknown_labels = sorted(keys.keys() - classes.keys())
        if not classes or (unknown_labels and set(classes.values()).isdisjoint(self.cases)):
            raise InvalidInput(
                f"The model's case is {format_list(self.get_case_names())}, but the cohort has "
                f"{format_label_counts(labels)}. Use the model's labels.",
                "UNKNOWN_LABEL",
            )
        # Only a cohort without the model's own control label can be assumed to use others.
        if self.control is not None and not self.named_controls and self.control not in classes.values():
            misspelt_cases = find_misspellings(Counter(labels.values()), self.get_case_names())
            controls = [
                label for label in unknown_labels if label not in misspelt_cases and not is_placeholder(label)
            ]
            if controls:
                notes.append(
                    f"Labels counted as controls: {format_unmatched_ids(controls, self.class_names)}."
                )
            classes |= dict.fromkeys(controls, self.control)
        if ignored_labels := [label for label in unknown_labels if label not in classes]:
            ignored_listing = format_unmatched_ids(ignored_labels, self.class_names)
            notes.append(f"Labels that the model does not know, left out of the metrics: {ignored_listing}.")
        return classes


def build_contrast_spec(labels: Mapping[str, str], design: Design) -> tuple[ContrastSpec, dict[str, int]]:
    """Return the contrasts that `design` asks for, and the class of each label that takes part in them."""
    label_by_key = {normalize_label(label): label for label in labels.values()}
    case_keys, control_keys = resolve_contrast(labels, design.label, design.cases, design.controls)
    class_keys = sorted([*case_keys, *control_keys[:1]])
    class_names = [label_by_key[key] for key in class_keys]
    classes = {name: index for index, name in enumerate(class_names)}
    control = class_keys.index(control_keys[0]) if control_keys else None
    named_controls = tuple(label_by_key[key] for key in control_keys) if design.controls else ()
    if control is not None and len(control_keys) > 1:
        classes |= {label_by_key[key]: control for key in control_keys}
        any_case = " or ".join(label_by_key[key] for key in sorted(case_keys))
        class_names[control] = " or ".join(named_controls) or f"not {any_case}"
    cases = tuple(class_keys.index(key) for key in sorted(case_keys))
    return ContrastSpec(tuple(class_names), cases, control, named_controls), classes
