"""Parameters of preprocessing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from phenosift.core.errors import InvalidInput
from phenosift.core.parameters.base import Parameters, Value, parameter


@dataclass(frozen=True)
class PreprocessingParameters(Parameters):
    """How values are brought to a common scale before any fit."""

    PAPER: ClassVar[Mapping[str, Value]] = {"preprocess": False, "max_missing": 1.0}

    scale: str = parameter(
        1,
        "auto",
        "The scale of the values; auto detects it.",
        choices=("auto", "counts", "raw", "log", "percent"),
    )
    preprocess: bool = parameter(2, True, "Normalize and log-transform; otherwise values are used as given.")
    scale_samples: str = parameter(
        3,
        "auto",
        "Normalize each sample by its size factor; auto skips percentages and values that are normalized already.",
        choices=("auto", "always", "never"),
    )
    max_missing: float = parameter(
        4, 0.3, "A gene missing in a larger fraction of the training samples is not used.", between=(0, 1)
    )
    reference_genes: tuple[str, ...] = parameter(
        5, (), "Normalize each sample by the geometric mean of these genes, which are then not selected."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference_genes and (not self.preprocess or self.scale_samples == "never"):
            raise InvalidInput(
                'reference_genes has no effect with preprocess=False (the paper preset) or scale_samples="never".',
                "PARAMETER_OUT_OF_RANGE",
            )
