"""The public data sets, read with pandas alone so that peers do not depend on phenosift's readers."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class Cohort:
    """Values as published (samples × genes) and the sample sheet, both indexed by sample id."""

    expression: pd.DataFrame
    samples: pd.DataFrame


def get_data_directory() -> Path:
    """$PHENOSIFT_DATA, or `shared/data` beside the repository."""
    return Path(os.environ.get("PHENOSIFT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def load(name: str, directory: Path | None = None) -> Cohort:
    """Read `expression.parquet` and `samples.csv` from the data set `name` under `directory`."""
    dataset_directory = (directory or get_data_directory()) / name
    table = pd.read_parquet(dataset_directory / "expression.parquet").set_index("gene")
    expression = table.astype("float64").T.rename_axis("sample")
    samples = pd.read_csv(dataset_directory / "samples.csv", dtype=str).set_index("sample")
    return Cohort(expression, samples.loc[expression.index])
