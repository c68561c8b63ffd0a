"""The two-class problems that methods are compared on, and their train/test splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import RepeatedStratifiedKFold

from benchmarks import datasets

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]
Split = tuple[Rows, Rows]
Scale = Literal["raw", "counts", "log"]

FOLDS, REPEATS = 5, 5


@dataclass(frozen=True)
class Problem:
    """Labelled samples × genes, and the (training, test) rows of each split.

    Only the peers are told `scale`; phenosift has to recognise it.
    """

    name: str
    expression: pd.DataFrame
    is_case: Flags
    scale: Scale
    splits: tuple[Split, ...]


@dataclass(frozen=True)
class Task:
    """A contrast in a public data set. Without `control`, every other labelled sample is one."""

    name: str
    dataset: str
    scale: Scale
    case: str
    control: str | None = None
    column: str = "label"

    def load(self, directory: Path | None = None, repeats: int = REPEATS) -> Problem:
        cohort = datasets.load(self.dataset, directory)
        labels = cohort.samples[self.column].dropna()
        if self.control is not None:
            labels = labels[labels.isin([self.case, self.control])]
        is_case = (labels == self.case).to_numpy(dtype=bool)
        expression = cohort.expression.loc[labels.index]
        return Problem(self.name, expression, is_case, self.scale, make_folds(is_case, repeats))


PANEL = (
    Task("leukemia", "golub", "raw", "AML"),
    Task("colon", "alon_colon", "raw", "tumor"),
    Task("prostate", "singh_prostate", "raw", "Tumor"),
    Task("cns", "pomeroy_cns", "log", "died"),
    Task("bcrabl", "chiaretti_bcrabl", "log", "BCR/ABL"),
    Task("p53-u95", "nci60_p53_u95", "raw", "WT"),
    Task("p53-hu6800", "nci60_hu6800", "raw", "WT", "MUT", "p53_gsea"),
    Task("melanoma", "nci60_hu6800", "raw", "melanoma"),
    Task("chlorambucil", "nci60_hu6800", "raw", "sensitive", "resistant", "chlorambucil_group"),
    Task("breast", "vantveer_breast", "log", "DM"),
    Task("cervical", "witten_cervical_mirna", "counts", "tumor"),
    Task("cortex", "gtex_cortex", "counts", "ACC"),
)
TASKS = {task.name: task for task in PANEL}


def make_folds(is_case: Flags, repeats: int = REPEATS) -> tuple[Split, ...]:
    """Stratified 5-fold splits, seed 0. Fewer repeats give the first of the same splits."""
    splitter = RepeatedStratifiedKFold(n_splits=FOLDS, n_repeats=repeats, random_state=0)
    return tuple(splitter.split(is_case, is_case))


def to_frame(values: Floats) -> pd.DataFrame:
    """Simulated values with ids that sort in the order of their rows and columns."""
    samples, genes = values.shape
    return pd.DataFrame(values, [f"s{i:04}" for i in range(samples)], [f"g{i:04}" for i in range(genes)])
