"""Parameters of pattern discovery."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from phenosift.core.parameters.base import Parameters, Value, parameter


@dataclass(frozen=True)
class PatternParameters(Parameters):
    """How a catalog of patterns is found and how it classifies."""

    PAPER: ClassVar[Mapping[str, Value]] = {
        "min_genes": 4,
        "max_p": 1e-4,
        "variable_genes": 418,
        "contrast_genes": 0,
        "refine": False,
        "shared_genes": 0,
    }

    delta: float = parameter(1, 0.0, "Maximum range of a gene in a pattern; 0 chooses it.", between=(0, 1))
    min_samples: int = parameter(2, 4, "Minimum number of cases in a pattern.", between=(2, 100_000))
    min_genes: int = parameter(3, 3, "Minimum number of genes in a pattern.", between=(1, 1_000_000))
    max_p: float = parameter(4, 0.5, "Maximum analytic p-value of a subgroup pattern.", between=(1e-300, 1))
    max_cover: int = parameter(
        5, 0, "Maximum number of subgroup patterns in the cover; 0 is no limit.", between=(0, 1000)
    )
    variable_genes: int = parameter(
        6, 2000, "Number of most variable genes to search.", between=(1, 1_000_000)
    )
    estimator: str = parameter(
        7,
        "gaussian",
        "The controls' distribution: one Gaussian, or a sum of Gaussians on their values.",
        choices=("gaussian", "kernel"),
    )
    kernel_width: float = parameter(
        8, 0.0, "Width of the kernel estimator's Gaussians; 0 is Silverman's rule.", between=(0, 1e6)
    )
    search_budget: int = parameter(
        9,
        2_000_000_000,
        "Maximum work per search; a truncated catalog is flagged. With refine, it is capped at 2,000,000.",
        between=(1, 10**15),
    )
    contrast_genes: int = parameter(
        10, 2000, "Number of most differentially expressed genes to search too.", between=(0, 1_000_000)
    )
    refine: bool = parameter(11, True, "Grow the search's patterns into subgroups that tolerate outliers.")
    shared_genes: int = parameter(
        12,
        200,
        "Maximum number of genes in the pattern that all cases share; 0 omits it.",
        between=(0, 10_000),
    )
