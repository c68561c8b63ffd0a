"""The interfaces of an estimator and of what it fits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from phenosift.v1 import results_pb2
from phenosift_server.engine.config import PipelineConfig
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import Columns, Floats, Indices, Record, Scores, TrainingSet

# What a fit is needed for: the model that users get, held-out samples' scores, or only the order of those.
FitPurpose = Literal["model", "scores", "order"]
ToUserUnits = Callable[[Floats], Floats]


class FittedModel(Record, frozen=True):
    """One contrast's model. Each `values` below is samples × `genes`, NaN where missing."""

    genes: Indices  # columns of the training matrix
    empty_reason: str  # why nothing was found; such a model declines every sample

    def get_used_positions(self) -> Indices:
        """Return the positions in `genes` that scores depend on, best first."""
        return np.arange(len(self.genes))

    def get_used_genes(self) -> Indices:
        """Return the columns of the training matrix that scores depend on, best first."""
        return self.genes[self.get_used_positions()]

    def score(self, values: Floats) -> Scores:
        """Score each sample from its own values alone."""
        raise NotImplementedError

    def compute_contributions(self, values: Floats) -> Floats:
        """Return samples × genes, in which each row sums to the sample's score."""
        raise NotImplementedError

    def describe_sample(self, sample: Floats, to_user_units: ToUserUnits) -> Columns:
        """Return further columns of one sample's explanation, with a row for each used gene."""
        return {}

    def describe_genes(self) -> Columns:
        """Return further columns of the table `genes`, with a row for each used gene."""
        return {}

    def describe_contrast(self, threshold: float) -> results_pb2.Contrast:
        """Return the fields of the contrast's summary that only this kind of model has."""
        return results_pb2.Contrast()

    def get_notes(self) -> list[str]:
        """Return sentences for the model's notes."""
        return []


@dataclass(frozen=True)
class TableContext:
    """What an estimator needs to tabulate one contrast's final model."""

    training: TrainingSet
    gene_ids: Sequence[str]  # of each column
    sample_ids: Sequence[str]  # of each row
    to_user_units: ToUserUnits
    # From observed values of `Estimator.compute_test_statistic` to their p-values; None without validation.
    compute_permutation_p_values: Callable[[list[float]], list[float | None]]
    executor: TaskExecutor

    def get_gene_ids(self, columns: Indices) -> list[str]:
        """Return the ids of these `columns`."""
        return [self.gene_ids[column] for column in columns.tolist()]

    def get_sample_ids(self, rows: Indices) -> list[str]:
        """Return the ids of these `rows`."""
        return [self.sample_ids[row] for row in rows.tolist()]


class Estimator(Record, frozen=True):
    """A method with its parameters. It is sent to other processes, so it holds no other state."""

    @classmethod
    def from_config(cls, config: PipelineConfig) -> Self | None:
        """Return the estimator that `config` asks for, or None if it asks for another."""
        raise NotImplementedError

    def fit(self, training: TrainingSet, executor: TaskExecutor, purpose: FitPurpose) -> FittedModel:
        """Fit a model, skipping what `purpose` does not need. Finding nothing gives an empty model."""
        raise NotImplementedError

    def compute_test_statistic(self, training: TrainingSet, executor: TaskExecutor) -> float:
        """Return the strength of the best finding of `fit`, for estimators that test findings by permutation."""
        raise NotImplementedError

    def build_tables(self, model: FittedModel, context: TableContext) -> Iterator[tuple[str, Columns]]:
        """Yield the name and rows of each of `schemas.MODEL_TABLES` that only this estimator fills."""
        return iter(())

    def assess_findings(self, tables: Mapping[str, pa.Table], validation: results_pb2.Validation) -> None:
        """Add to `validation` any verdict on the findings, beside that on prediction."""
