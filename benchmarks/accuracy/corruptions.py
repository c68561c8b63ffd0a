"""Ways in which new samples differ from the training data. Each is applied alike to a whole test set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.accuracy.tasks import Scale

LENGTH_DEVIATION = 0.8  # of the natural logarithm of gene length, about that of human transcripts


@dataclass(frozen=True)
class Context:
    """What a corruption may know besides the values."""

    scale: Scale
    model_genes: list[str]
    random: np.random.Generator

    def draw_model_genes(self, fraction: float) -> list[str]:
        count = max(1, round(fraction * len(self.model_genes)))
        return list(self.random.choice(self.model_genes, count, replace=False))

    def multiply(self, values: pd.DataFrame, factors: float | np.ndarray) -> pd.DataFrame:
        """Return the values of abundances that are `factors` times as large."""
        return values + np.log2(factors) if self.scale == "log" else values * factors


@dataclass(frozen=True)
class Corruption:
    """`is_benign` says that the samples should still be called, and not declined."""

    name: str
    apply: Callable[[pd.DataFrame, Context], pd.DataFrame]
    is_benign: bool = False


def _fill_model_genes(fraction: float, value: float, values: pd.DataFrame, context: Context) -> pd.DataFrame:
    values = values.copy()
    values[context.draw_model_genes(fraction)] = value
    return values


def _drop_model_genes(fraction: float, values: pd.DataFrame, context: Context) -> pd.DataFrame:
    return values.drop(columns=context.draw_model_genes(fraction))


def _zero_any_genes(values: pd.DataFrame, context: Context) -> pd.DataFrame:
    return values.where(np.broadcast_to(context.random.random(values.shape[1]) > 0.2, values.shape), 0.0)


def _divide_by_length(values: pd.DataFrame, context: Context) -> pd.DataFrame:
    values = context.multiply(values, context.random.lognormal(0, LENGTH_DEVIATION, values.shape[1]))
    return values if context.scale == "log" else values.div(values.abs().sum(axis=1) / 1e6, axis=0)


def _change_size_factor(values: pd.DataFrame, context: Context) -> pd.DataFrame:
    return context.multiply(values, context.random.lognormal(0, 1, (len(values), 1)))


def _shift(cycles: float, values: pd.DataFrame, context: Context) -> pd.DataFrame:
    return context.multiply(values, 2**cycles)


def _change_log_base(factor: float, values: pd.DataFrame, context: Context) -> pd.DataFrame:
    return factor * (values if context.scale == "log" else np.log2(values.clip(lower=0) + 1))


def _permute_ids(values: pd.DataFrame, context: Context) -> pd.DataFrame:
    return values.set_axis(context.random.permutation(values.columns), axis=1)


CLEAN = Corruption("clean", lambda values, _: values, is_benign=True)
CORRUPTIONS = (
    CLEAN,
    Corruption("another size factor", _change_size_factor, is_benign=True),
    Corruption("shift by 1 cycle", partial(_shift, 1.0), is_benign=True),
    Corruption("shift by -0.25 cycles", partial(_shift, -0.25), is_benign=True),
    Corruption("10% of model genes absent", partial(_drop_model_genes, 0.1), is_benign=True),
    Corruption("10% of model genes 0", partial(_fill_model_genes, 0.1, 0.0), is_benign=True),
    Corruption("20% of model genes 0", partial(_fill_model_genes, 0.2, 0.0)),
    Corruption("20% of all genes 0", _zero_any_genes),
    Corruption("40% of model genes NaN", partial(_fill_model_genes, 0.4, np.nan)),
    Corruption("60% of model genes absent", partial(_drop_model_genes, 0.6)),
    Corruption("other units", _divide_by_length),
    Corruption("logarithm × ln 2", partial(_change_log_base, np.log(2))),
    Corruption("logarithm × log2 10", partial(_change_log_base, np.log2(10))),
    Corruption("permuted ids", _permute_ids),
)
