"""An expression matrix with its sample and gene annotations."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

Orientation = Literal["genes-in-rows", "samples-in-rows"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """An expression matrix with its annotations, as `phenosift.read` returns it.

    Attributes:
        expression: Samples × genes, as float64 with NaN for missing values. Ids are trimmed strings. Sample ids
            are unique; gene ids may repeat, and the services collapse them.
        samples: A text column per sample annotation, with the index of `expression`.
        genes: A row per column of `expression`, with `symbol` and `description` where they are known.
        notes: What was assumed, excluded or left unmatched while reading.
        format: The format of the source.
        orientation: The orientation of the source.
        set_aside: The names of the source's columns that are not values.
    """

    expression: pd.DataFrame
    samples: pd.DataFrame
    genes: pd.DataFrame
    notes: tuple[str, ...] = ()
    format: str = "DataFrame"
    orientation: Orientation = "samples-in-rows"
    set_aside: tuple[str, ...] = ()
