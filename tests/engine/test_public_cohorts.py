"""The defaults on published cohorts."""

import numpy as np
import pytest

from phenosift_server import engine
from tests.engine.cohorts import (
    load_public_data,
    make_design,
    replace_values,
    slice_matrix,
    train_model,
    train_scorer,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def golub(public_data):
    return load_public_data(public_data / "golub")


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_golubs_response_signature_is_not_validated(golub, preset):
    matrix, sheet = golub
    study_design = make_design(sheet["response"], "Failure", "Success")
    result = train_model(matrix, study_design, preset=preset, repeats=5, permutations=99)
    assert result.findings.contrasts[0].genes
    assert result.findings.validation.verdict == "not_validated"
    if preset == "paper":
        metrics = result.findings.validation.performance
        assert (metrics.accuracy, metrics.declined) == pytest.approx((3 / 15, 11 / 15))


def test_golubs_leukemias_are_validated_and_his_test_patients_called(golub):
    matrix, sheet = golub
    training = np.array([sheet["split"][sample] == "train" for sample in matrix.samples])
    result = train_model(
        slice_matrix(matrix, training), make_design(sheet["label"], "AML"), repeats=5, permutations=99
    )
    assert result.findings.validation.verdict == "validated"
    model, patients = engine.ModelScorer(result.predictor), slice_matrix(matrix, ~training)
    metrics = model.evaluate(patients, sheet["label"]).performance
    assert metrics.samples == 34
    assert round(34 * (1 - metrics.accuracy)) <= 2
    permuted = replace_values(patients, np.random.default_rng(0).permuted(patients.values, axis=1))
    assert set(model.classify(permuted).call) == {None}


def test_signature_from_singh_generalizes_to_welshs_cohort(public_data):
    (singh, known), (welsh, truth) = (
        load_public_data(public_data / f"{name}_prostate") for name in ("singh", "welsh")
    )
    metrics = (
        train_scorer(singh, make_design(known["label"], "Tumor")).evaluate(welsh, truth["label"]).performance
    )
    assert metrics.auc >= 0.95
    assert metrics.declined == 0


def test_khans_four_tumours_are_classified_correctly(public_data):
    matrix, sheet = load_public_data(public_data / "khan_srbct")
    metrics = train_model(matrix, make_design(sheet["label"], ()), repeats=5).findings.validation.performance
    assert 63 * (1 - metrics.accuracy) <= 2


@pytest.mark.parametrize("discover", [False, True])
def test_four_hundred_cases_run(public_data, discover):
    matrix, sheet = load_public_data(public_data / "tcga_brca_er")
    labels = list(sheet["label"].values())
    study_design = make_design(sheet["label"], max(set(labels), key=labels.count))
    findings = train_model(matrix, study_design, select=not discover, discover=discover).findings
    assert findings.contrasts[0].case_count == 403
    assert findings.validation.performance.auc > 0.9
    assert findings.validation.performance.declined < 0.005
