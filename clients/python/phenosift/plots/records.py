"""The attributes of `Model`, `Validation` and `Evaluation` that the plots and the report read."""

from typing import Protocol, runtime_checkable

import pandas as pd

from phenosift.core.modelfile import ModelFile
from phenosift.v1 import models_pb2


class PerformanceRecord(Protocol):
    """Classification metrics. A metric that could not be measured is None."""

    @property
    def auc(self) -> float | None: ...
    @property
    def auc_low(self) -> float | None: ...
    @property
    def auc_high(self) -> float | None: ...
    @property
    def sensitivity(self) -> float | None: ...
    @property
    def specificity(self) -> float | None: ...
    @property
    def accuracy(self) -> float | None: ...
    @property
    def declined(self) -> float | None: ...
    @property
    def samples(self) -> int: ...


class EvaluationRecord(PerformanceRecord, Protocol):
    """Metrics on an external cohort."""

    @property
    def notes(self) -> tuple[str, ...]: ...


@runtime_checkable
class ValidationRecord(PerformanceRecord, Protocol):
    """Cross-validated metrics, the permutation test and the verdicts."""

    @property
    def verdict(self) -> str: ...
    @property
    def reason(self) -> str: ...
    @property
    def scheme(self) -> str: ...
    @property
    def p_value(self) -> float | None: ...
    @property
    def permutations(self) -> int: ...
    @property
    def subgroup_verdict(self) -> str: ...
    @property
    def subgroup_reason(self) -> str: ...


@runtime_checkable
class ModelRecord(Protocol):
    """A signature or a catalog."""

    @property
    def record(self) -> models_pb2.Model: ...
    @property
    def validation(self) -> ValidationRecord: ...
    @property
    def gene_ids(self) -> list[str]: ...
    @property
    def direction(self) -> str: ...
    @property
    def empty_reason(self) -> str | None: ...
    @property
    def has_tables(self) -> bool: ...

    def table(self, name: str) -> pd.DataFrame:
        """Return the model table called `name`."""


class ReportableModel(ModelRecord, Protocol):
    """A model with its file. It is not checked at run time, because reading `file` can call the service."""

    @property
    def file(self) -> ModelFile: ...
