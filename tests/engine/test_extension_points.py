"""An outcome, an estimator or a transformer takes one class and one registration, as docs/architecture.md says."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import spearmanr

from phenosift_server import engine
from phenosift_server.engine import estimators, preparation, schema
from phenosift_server.engine.estimators.base import Estimator, FittedModel
from phenosift_server.engine.model.stored_format import decode_predictor, encode_predictor
from phenosift_server.engine.outcomes import registry
from phenosift_server.engine.outcomes.classes import ClassOutcome
from phenosift_server.engine.preprocessing.transformer import FoldTransformer
from phenosift_server.engine.types import Floats, Scores
from tests.engine.cohorts import MARKERS, get_column, make_design, simulate_cohort, train_model


class MeanDifference(FittedModel, frozen=True):
    midpoints: Floats
    differences: Floats

    def score(self, values):
        return Scores(self.compute_contributions(values).sum(axis=1))

    def compute_contributions(self, values):
        return np.nan_to_num((values - self.midpoints) * self.differences)


class MeanDifferenceEstimator(Estimator, frozen=True):
    @classmethod
    def from_config(cls, config):
        return cls()

    def fit(self, training, executor, purpose):
        values = training.values[training.rows][:, training.genes]
        case_means, control_means = (
            values[training.is_case].mean(axis=0),
            values[~training.is_case].mean(axis=0),
        )
        top = np.argsort(-np.abs(case_means - control_means))[:10]
        return MeanDifference(
            training.genes[top], "", (case_means + control_means)[top] / 2, (case_means - control_means)[top]
        )


class Centring(FoldTransformer, frozen=True):
    means: Floats

    @classmethod
    def fit(cls, values, rows, parameters):
        FITTED_ROW_COUNTS.append(len(rows))
        return cls(values[rows].mean(axis=0))

    def transform(self, sample):
        sample.values = sample.values - self.means


class DoseOutcome(ClassOutcome, frozen=True):
    """Trains on high against low doses, and tests the rank correlation with the dose."""

    doses: Floats

    @classmethod
    def from_design(cls, design, sample_ids, notes):
        doses = {sample: float(label) for sample, label in design.labels.items()}
        median = np.median(list(doses.values()))
        halves = {sample: "high" if dose > median else "low" for sample, dose in doses.items()}
        samples = ClassOutcome.from_design(replace(design, labels=halves, cases=("high",)), sample_ids, notes)
        classes, dose_values = samples.outcome, np.array([doses[sample] for sample in samples.sample_ids])
        return samples._replace(outcome=cls(classes.strata, classes.stratum_names, classes.spec, dose_values))

    def take(self, rows):
        return replace(super().take(rows), doses=self.doses[rows])

    def compute_statistic(self, scores, folds):
        return spearmanr(scores[0], self.doses).statistic


FITTED_ROW_COUNTS = []


@pytest.fixture(autouse=True)
def restore_stored_types(monkeypatch):
    monkeypatch.setattr(schema, "STORED_TYPES", dict(schema.STORED_TYPES))


def assert_stored_model_classifies(result):
    new_samples, labels = simulate_cohort(effect=4, seed=1)
    scorer = engine.ModelScorer(decode_predictor(encode_predictor(result.predictor)))
    assert scorer.classify(new_samples).call == list(labels.values())


def test_registered_estimator_is_validated_stored_and_scored(monkeypatch):
    monkeypatch.setattr(estimators, "ESTIMATORS", [MeanDifferenceEstimator])
    schema.declare_stored_type("MeanDifference", MeanDifference, "genes empty_reason midpoints differences")
    result = train_model(*simulate_cohort(effect=4), select=False, permutations=19)
    assert result.findings.validation.verdict == "validated"
    assert sorted(get_column(result, "genes", "gene")) == list(MARKERS)
    assert_stored_model_classifies(result)


def test_registered_transformer_is_fitted_in_each_fold_and_stored(monkeypatch):
    monkeypatch.setattr(preparation, "TRANSFORMERS", [Centring])
    schema.declare_stored_type("Centring", Centring, "means")
    result = train_model(*simulate_cohort(effect=4))
    assert np.mean(get_column(result, "profiles", "modelled"), axis=1) == pytest.approx(0, abs=1e-12)
    assert FITTED_ROW_COUNTS[0] == 24
    assert len(FITTED_ROW_COUNTS) == 16
    assert max(FITTED_ROW_COUNTS[1:]) <= 20
    assert_stored_model_classifies(result)


def test_registered_outcome_supplies_the_permutation_statistic(monkeypatch):
    monkeypatch.setattr(registry, "OUTCOMES", [DoseOutcome])
    matrix, _ = simulate_cohort(15, 15, effect=0)
    doses = np.linspace(0, 3, 30)
    matrix.values[:, :10] += doses[:, None]
    result = train_model(
        matrix, make_design(dict(zip(matrix.samples, map(str, doses), strict=True))), permutations=19
    )
    validation = result.findings.validation
    held_out_correlation = spearmanr(get_column(result, "held_out", "score"), doses).statistic
    assert (validation.verdict, validation.permutation_auc) == (
        "validated",
        pytest.approx(held_out_correlation),
    )
    assert min(get_column(result, "permutations", "auc")) < 0
