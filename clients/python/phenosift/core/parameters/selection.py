"""Parameters of gene selection (MDSS)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from phenosift.core.errors import InvalidInput
from phenosift.core.parameters.base import Parameters, Value, parameter


@dataclass(frozen=True)
class SelectionParameters(Parameters):
    """How a signature is chosen and how it classifies."""

    PAPER: ClassVar[Mapping[str, Value]] = {
        "max_genes": 0,
        "test": "pooled_t",
        "classifier": "clustering",
        "separation": "perfect",
    }

    min_genes: int = parameter(1, 3, "Minimum number of genes in a signature.", between=(1, 10_000))
    max_genes: int = parameter(
        2, 50, "Maximum number of genes in a signature; 0 for no limit.", between=(0, 1_000_000)
    )
    test: str = parameter(
        3,
        "adjusted_t",
        "The statistic that ranks genes.",
        choices=(
            "adjusted_t",
            "moderated_t",
            "pooled_t",
            "welch_t",
            "signal_to_noise",
            "fold_change",
            "spearman",
            "mann_whitney",
        ),
    )
    classifier: str = parameter(
        4,
        "lda",
        "How a signature calls samples.",
        choices=("lda", "clustering", "voting", "neighbours", "svm"),
    )
    separation: str = parameter(
        5,
        "any",
        "The resubstitution accuracy required of a gene set: any, the best that any set reaches, or perfect.",
        choices=("any", "best", "perfect"),
    )
    linkage: str = parameter(
        6, "average", "Clustering: the distance between clusters.", choices=("average", "complete", "single")
    )
    distance: str = parameter(
        7,
        "pearson",
        "Clustering and neighbours: the distance between samples.",
        choices=("pearson", "euclidean"),
    )
    neighbours: int = parameter(
        8, 3, "Neighbours: how many vote; an even number counts as the next odd one.", between=(1, 999)
    )
    shrinkage: float = parameter(
        9, 0.6, "LDA: how far the genes' correlations are shrunk towards 0.", between=(0.001, 1.0)
    )
    svm_cost: float = parameter(
        10, 1.0, "SVM: the cost of a sample inside the margin.", between=(0.001, 1000.0)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.max_genes < self.min_genes:
            raise InvalidInput(
                f"max_genes is {self.max_genes}, below min_genes, {self.min_genes}; change one of them.",
                "PARAMETER_OUT_OF_RANGE",
            )
