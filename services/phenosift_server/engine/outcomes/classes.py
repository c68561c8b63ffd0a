"""The outcome of classes: one or more cases, each against its controls."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from phenosift.core.design import format_label_counts, join_labels
from phenosift.core.parameters import ValidationParameters
from phenosift.v1 import results_pb2
from phenosift_server.engine.config import Design
from phenosift_server.engine.decision.calibration import fit_calibration
from phenosift_server.engine.decision.rule import DecisionRule
from phenosift_server.engine.metrics.discrimination import compute_auc
from phenosift_server.engine.metrics.performance import Predictions, average_contrasts, measure_contrast
from phenosift_server.engine.outcomes.base import Contrast, LabelledSamples, Outcome
from phenosift_server.engine.outcomes.contrasts import ContrastSpec, build_contrast_spec
from phenosift_server.engine.types import Flags, Floats, Indices


class ClassOutcome(Outcome, frozen=True):
    """A sample's stratum is its class."""

    spec: ContrastSpec

    @classmethod
    def from_design(cls, design: Design, sample_ids: Sequence[str], notes: list[str]) -> LabelledSamples:
        labels = join_labels(sample_ids, design.labels, design.label, notes)
        spec, classes = build_contrast_spec(labels, design)
        controls = {
            sample: label for sample, label in labels.items() if classes.get(label, -1) == spec.control
        }
        if not design.controls and len(set(controls.values())) > 1:
            notes.append(f"No control was named, so these are all controls: {format_label_counts(controls)}.")
        if unused_labels := {sample: label for sample, label in labels.items() if label not in classes}:
            notes.append(
                f"Labels that are neither case nor control, not trained on: {format_label_counts(unused_labels)}."
            )
        used_ids = sorted(labels.keys() - unused_labels.keys())
        strata = np.array([classes[labels[sample]] for sample in used_ids], np.int64)
        return LabelledSamples(used_ids, cls(strata, spec.class_names, spec), labels)

    def take(self, rows: Indices) -> Self:
        return replace(self, strata=self.strata[rows])

    def get_contrasts(self) -> list[Contrast]:
        spec, classes = self.spec, self.strata
        return [
            Contrast(
                spec.class_names[case],
                spec.get_control_name(case),
                spec.find_members(classes, case),
                classes == case,
            )
            for case in spec.cases
        ]

    def compute_statistic(self, scores: Floats, folds: Indices) -> float:
        aucs = [
            compute_auc(row[is_member], is_case[is_member], folds[is_member])
            for row, (_, _, is_member, is_case) in zip(scores, self.get_contrasts(), strict=True)
        ]
        return sum(aucs) / len(aucs)

    def fit_decision_rule(
        self, scores: Floats, is_used: Flags, parameters: ValidationParameters
    ) -> DecisionRule:
        calibrations = [
            fit_calibration(row[is_member & is_used], is_case[is_member & is_used], parameters.tune_threshold)
            for row, (_, _, is_member, is_case) in zip(scores, self.get_contrasts(), strict=True)
        ]
        return DecisionRule(self.spec, tuple(calibrations))

    def measure_performance(
        self, predictions: Predictions, contrast: int | None = None
    ) -> results_pb2.Performance:
        if contrast is None:
            performances = [
                self.measure_performance(predictions, index) for index in range(len(self.spec.cases))
            ]
            return average_contrasts(performances, predictions, self.strata)
        case = self.spec.cases[contrast]
        return measure_contrast(
            predictions, contrast, case, self.strata, self.spec.find_members(self.strata, case)
        )
