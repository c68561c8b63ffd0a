"""Runs phenosift through the public SDK, on the values as published and without a declared scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

import phenosift
from benchmarks.accuracy import metrics
from benchmarks.accuracy.tasks import Flags, Floats, Problem

SERVICES = ("select", "discover")


@dataclass(frozen=True)
class Outcome:
    """A model's scores and calls on samples that it was not trained on."""

    is_case: Flags
    scores: Floats
    declined: Flags
    wrong: Flags

    @classmethod
    def from_calls(cls, calls: pd.DataFrame, is_case: Flags) -> "Outcome":
        call = calls["call"].to_numpy(dtype=object, na_value=None)
        scores = calls["score"].to_numpy(dtype=float, na_value=np.nan)
        return cls(is_case, scores, pd.isna(call), call != _to_class_names(is_case))

    @property
    def auc(self) -> float:
        return metrics.compute_auc(self._penalised_scores, self.is_case)

    @property
    def auc_by_scores(self) -> float:
        return metrics.compute_auc(self.scores, self.is_case)

    @property
    def best_error(self) -> float:
        return metrics.compute_best_error(self._penalised_scores, self.is_case)

    @property
    def called_error(self) -> float:
        """False-positive plus false-negative rate of the calls as made."""
        return float(self.wrong[self.is_case].mean() + self.wrong[~self.is_case].mean())

    @property
    def _penalised_scores(self) -> Floats:
        return metrics.penalise_declined(self.scores, self.is_case, self.declined)


def fit_model(
    lab: phenosift.Lab, service: str, expression: pd.DataFrame, is_case: Flags, **parameters: object
) -> phenosift.Model:
    """A signature or a catalog, according to `service`."""
    labels = pd.Series(_to_class_names(is_case), expression.index)
    return getattr(lab, service)(expression, labels, case="case", control="control", **parameters)


def score_held_out(
    service: str, problem: Problem, validate: bool = False
) -> Iterator[tuple[phenosift.Model, Outcome]]:
    """Each split's model and its outcome. The service sees the test samples only once it is trained."""
    with phenosift.connect() as lab:
        for training, test in problem.splits:
            training_values = problem.expression.iloc[training]
            model = fit_model(lab, service, training_values, problem.is_case[training], validate=validate)
            test_values = problem.expression.iloc[test]
            calls = model.classify(test_values).loc[test_values.index]
            yield model, Outcome.from_calls(calls, problem.is_case[test])


def get_validation_outcomes(model: phenosift.Model, by: list[str]) -> list[Outcome]:
    """The outcomes of a model's own cross-validation, grouped `by` repeat, or by repeat and fold."""
    groups = model.validation.held_out.groupby(by)
    return [Outcome.from_calls(calls, calls["is_case"].to_numpy(dtype=bool)) for _, calls in groups]


def compute_penalised_auc(model: phenosift.Model) -> float:
    """Return the AUC of a model's own cross-validation, with a declined sample losing all its pairs."""
    held_out_calls = model.validation.held_out
    is_pooled = model.record.specification.validation.leave_one_out
    aucs_by_case = []
    for _, calls in held_out_calls.groupby("case"):
        folds = [calls] if is_pooled else [fold for _, fold in calls.groupby(["repeat", "fold"])]
        outcomes = [Outcome.from_calls(fold, fold["is_case"].to_numpy(dtype=bool)) for fold in folds]
        pair_counts = [outcome.is_case.sum() * (~outcome.is_case).sum() for outcome in outcomes]
        aucs_by_case.append(np.average([outcome.auc for outcome in outcomes], weights=pair_counts))
    return float(np.mean(aucs_by_case))


def _to_class_names(is_case: Flags) -> np.ndarray:
    return np.where(is_case, "case", "control")
