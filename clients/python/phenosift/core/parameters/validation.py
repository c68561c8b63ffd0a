"""Parameters of validation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from phenosift.core.parameters.base import Parameters, Value, parameter


@dataclass(frozen=True)
class ValidationParameters(Parameters):
    """How a model's calls are set, and how its performance on new samples is estimated."""

    PAPER: ClassVar[Mapping[str, Value]] = {
        "leave_one_out": True,
        "tune_threshold": False,
        "decline_novel": False,
    }

    validate: bool = parameter(1, True, "Cross-validate, and test against permuted labels.")
    seed: int = parameter(2, 0, "The random seed of folds and permutations.", between=(0, 2**32 - 1))
    folds: int = parameter(3, 5, "Folds of cross-validation; fewer if a class is smaller.", between=(3, 100))
    repeats: int = parameter(4, 5, "Number of repeats of cross-validation.", between=(1, 100))
    leave_one_out: bool = parameter(5, False, "Hold out each sample (or subject) in turn instead.")
    permutations: int = parameter(
        6,
        99,
        "Maximum number of label permutations; under 19, no model can be validated.",
        between=(0, 100_000),
    )
    tune_threshold: bool = parameter(7, True, "Choose the threshold in training; otherwise it is 0.")
    decline_novel: bool = parameter(8, True, "Decline samples that are out of distribution.")
