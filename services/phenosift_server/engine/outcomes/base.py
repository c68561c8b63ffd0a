"""The interface through which validation sees what is predicted."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from phenosift.core.parameters import ValidationParameters
from phenosift.v1 import results_pb2
from phenosift_server.engine.config import Design
from phenosift_server.engine.decision.rule import DecisionRule
from phenosift_server.engine.metrics.performance import Predictions
from phenosift_server.engine.types import Flags, Floats, Indices, Record


class Contrast(NamedTuple):
    """What one fitted model is trained to tell apart. Both arrays have an entry for every sample."""

    case_name: str
    control_name: str
    is_member: Flags
    is_case: Flags


class Outcome(Record, frozen=True):
    """The labels of some samples. Each `scores` below is contrasts × samples, NaN where there is none."""

    strata: Indices  # each sample's stratum; folds keep their proportions
    stratum_names: tuple[str, ...]

    @classmethod
    def from_design(
        cls, design: Design, sample_ids: Sequence[str], notes: list[str]
    ) -> "LabelledSamples | None":
        """Join the labels of `design` to `sample_ids`, appending to `notes`; None if they are of another type.

        Raises:
            InvalidInput: The labels define nothing to predict.
        """
        raise NotImplementedError

    def take(self, rows: Indices) -> Self:
        """Return the outcome of the samples `rows`, in that order. It also serves to permute the labels."""
        raise NotImplementedError

    def get_contrasts(self) -> list[Contrast]:
        """Return the target of each model to fit."""
        raise NotImplementedError

    def compute_statistic(self, scores: Floats, folds: Indices) -> float:
        """Return the permutation test's statistic of one round of held-out scores; larger is better."""
        raise NotImplementedError

    def fit_decision_rule(
        self, scores: Floats, is_used: Flags, parameters: ValidationParameters
    ) -> DecisionRule:
        """Fit the rule from scores to calls on the held-out `scores` of the samples `is_used`."""
        raise NotImplementedError

    def measure_performance(
        self, predictions: Predictions, contrast: int | None = None
    ) -> results_pb2.Performance:
        """Return the metrics of one `contrast`, or of all. This outcome has an entry for each prediction."""
        raise NotImplementedError


class LabelledSamples(NamedTuple):
    """The samples that take part in training."""

    sample_ids: list[str]  # ascending
    outcome: Outcome
    labels: dict[str, str]  # of every sample that has one, whether or not it takes part
