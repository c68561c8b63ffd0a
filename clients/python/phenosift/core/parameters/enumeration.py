"""Parameters of exhaustive pattern enumeration."""

from dataclasses import dataclass

from phenosift.core.parameters.base import Parameters, parameter


@dataclass(frozen=True)
class EnumerationParameters(Parameters):
    """Which maximal patterns are listed."""

    delta: float = parameter(
        1, 0.12, "Maximum range of a gene in a pattern, in the values' units.", between=(0, 1e300)
    )
    min_samples: int = parameter(2, 4, "Minimum number of samples in a pattern.", between=(2, 100_000))
    min_genes: int = parameter(3, 4, "Minimum number of genes in a pattern.", between=(1, 1_000_000))
    budget: int = parameter(
        4,
        10**10,
        "Maximum number of search steps; a core takes about a billion a second. A truncated result is flagged.",
        between=(1, 10**13),
    )
