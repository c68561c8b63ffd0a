"""The `paper` preset against the published result on Golub's AML therapy response."""

import numpy as np
import pandas as pd
import pytest

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.fitting import fit_signature
from phenosift_server.engine.estimators.mdss.separation import compute_resubstitution_curve
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import CONTROL, DECLINED, TrainingSet
from tests.published import TABLE_1

PAPER = SelectionParameters.from_preset("paper")


@pytest.fixture(scope="module")
def golub(public_data):
    expression = pd.read_parquet(public_data / "golub/expression.parquet").set_index("gene").sort_index().T
    samples = pd.read_csv(public_data / "golub/samples.csv", dtype=str).set_index("sample")
    return expression.astype(float), samples.loc[expression.index]


def build_golub_training_set(expression, labels, case):
    rows = np.flatnonzero(labels.notna())
    values, is_case = np.ascontiguousarray(expression), (labels == case).to_numpy(bool)[rows]
    return TrainingSet(values, "raw", rows, is_case, rows, np.arange(values.shape[1]), 0)


@pytest.fixture(scope="module")
def signature(golub):
    expression, samples = golub
    return fit_signature(
        build_golub_training_set(expression, samples.response, "Failure"), PAPER, TaskExecutor()
    )


def test_genes_and_statistics_match_table_1(golub, signature):
    assert list(golub[0].columns[signature.genes]) == list(TABLE_1)
    assert signature.statistic == pytest.approx(list(TABLE_1.values()), abs=1e-5)
    assert len(signature.candidates) == 36
    assert (signature.jackknife_index == 100).all()


def test_unlabelled_patient_calls_match_figure_4(golub, signature):
    expression, samples = golub
    unknown = expression[(samples.label == "AML") & samples.response.isna()]
    calls = dict(
        zip(unknown.index, signature.score(unknown.to_numpy()[:, signature.genes]).call, strict=True)
    )
    assert [sample for sample, call in calls.items() if call == DECLINED] == ["60", "66"]
    assert list(calls.values()).count(CONTROL) == 8


def test_all_against_aml_separates_only_with_tolerance(golub):
    expression, samples = golub
    training = build_golub_training_set(expression, samples.label, "AML")
    assert "perfectly" in fit_signature(training, PAPER, TaskExecutor()).empty_reason
    assert (
        len(
            fit_signature(
                training, SelectionParameters.from_preset("paper", separation="best"), TaskExecutor()
            ).genes
        )
        >= 3
    )


def test_separating_sizes_are_7_and_11_to_36(golub):
    expression, samples = golub
    sizes, correct_counts = compute_resubstitution_curve(
        build_golub_training_set(expression, samples.response, "Failure"), PAPER, TaskExecutor()
    )
    assert list(sizes[correct_counts == 15]) == [7, *range(11, 37)]
