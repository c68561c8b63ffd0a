"""A simulated cohort whose cases fall into latent subgroups."""

import numpy as np
import pandas as pd

from phenosift.core.dataset import Dataset
from phenosift.core.errors import InvalidInput

_SUBGROUPS = ("A", "B", "C")
_SHARED_COUNT, _MARKER_COUNT = 15, 12
_PLANTED_GENE_COUNT = _SHARED_COUNT + len(_SUBGROUPS) * _MARKER_COUNT


def simulate(samples: int = 120, genes: int = 2000, seed: int = 0) -> Dataset:
    """Simulate log2 expression values.

    40% of the samples have the `outcome` "relapse". They share a shift in 15 genes, and each belongs to a
    `subgroup` with 12 low-variance marker genes. `genes.description` gives each gene's role.

    Args:
        samples: The number of samples.
        genes: The number of genes; at least 51.
        seed: The random seed.

    Returns:
        The simulated cohort.

    Raises:
        InvalidInput: PARAMETER_OUT_OF_RANGE.
    """
    if genes < _PLANTED_GENE_COUNT:
        raise InvalidInput(
            f"genes is {genes}; it must be at least {_PLANTED_GENE_COUNT}.", "PARAMETER_OUT_OF_RANGE"
        )
    rng = np.random.default_rng(seed)
    subgroups = rng.permutation([_SUBGROUPS[i % 3] if i < 0.4 * samples else "" for i in range(samples)])
    is_case = subgroups != ""
    values = rng.normal(size=(samples, genes))
    roles = np.full(genes, "background", dtype=object)
    shared_genes, marker_genes = np.split(
        rng.choice(genes, _PLANTED_GENE_COUNT, replace=False), [_SHARED_COUNT]
    )
    values[np.ix_(is_case, shared_genes)] += 1.1 * rng.choice([-1, 1], _SHARED_COUNT)
    roles[shared_genes] = "shifted in every relapse"
    for name, columns in zip(_SUBGROUPS, marker_genes.reshape(-1, _MARKER_COUNT), strict=True):
        is_member = subgroups == name
        means = 1.3 * rng.choice([-1, 1], _MARKER_COUNT)
        values[np.ix_(is_member, columns)] = rng.normal(means, 0.2, (is_member.sum(), _MARKER_COUNT))
        roles[columns] = f"marker of subgroup {name}"
    values = (rng.normal(8, 1.5, genes) + rng.uniform(0.4, 0.9, genes) * values).round(3)

    sample_ids = pd.Index([f"P{i + 1:03}" for i in range(samples)], name="sample")
    gene_ids = pd.Index([f"G{i + 1:04}" for i in range(genes)], name="gene")
    return Dataset(
        pd.DataFrame(values, sample_ids, gene_ids),
        pd.DataFrame(
            {"outcome": np.where(is_case, "relapse", "remission"), "subgroup": subgroups}, sample_ids
        ),
        pd.DataFrame({"description": [f"simulated: {role}" for role in roles]}, gene_ids),
        ("This cohort is simulated.",),
    )
