"""A fold learns from its own training samples alone, preprocessing included."""

import numpy as np
import pytest

from phenosift.core.parameters import PreprocessingParameters, ValidationParameters
from phenosift_server import engine
from phenosift_server.engine.preparation import preprocess_in_place
from tests.engine.cohorts import make_matrix, simulate_cohort, slice_matrix, train_model, train_scorer

LOG, LABELS = simulate_cohort(effect=1)
RAW, COUNTS = (simulate_cohort(effect=1, scale=scale)[0].values for scale in ("raw", "counts"))
OFFSETS = np.random.default_rng(0).normal(size=(24, 1))
# Cases lack some markers and some bright genes; the first sample has them all.
IS_MISSING = np.zeros(RAW.shape, bool)
IS_MISSING[1:5, :3] = IS_MISSING[1:7, np.argsort(LOG.values.mean(axis=0))[-40:]] = True
FLOORED = RAW.copy()
FLOORED[:, 10:200] = 20


def change_first_sample(values, change):
    values = np.array(values, float)
    values[0] = change(values[0])
    return values


# The first sample would influence the preprocessing or the filter if it were used.
COHORTS = {
    "raw": change_first_sample(RAW, lambda row: 30 * row),
    "counts": change_first_sample(COUNTS, lambda row: 30 * row),
    "logs with offsets": change_first_sample(LOG.values + OFFSETS, lambda row: row + 9),
    "panel": change_first_sample(RAW[:, :30], lambda row: 30 * row),
    "it alone has an offset": change_first_sample(LOG.values, lambda row: row + 5),
    "it alone is not logged": change_first_sample(LOG.values, np.exp2),
    "it alone has fractions": change_first_sample(COUNTS, lambda row: row + 0.5),
    "it alone is off the floor": change_first_sample(FLOORED, lambda row: RAW[0]),
    "a marker is often missing": np.where(
        np.outer(np.arange(24) < 8, np.arange(300) == 0), np.nan, LOG.values
    ),
}
with_both_estimators = pytest.mark.parametrize(
    "parameters", [{}, {"select": False, "discover": True}], ids=["select", "discover"]
)


def score_first_fold(matrix, parameters):
    """The held-out scores of the first sample's fold, by row."""
    held_out = train_model(matrix, LABELS, **parameters).tables["held_out"].to_pandas()
    return held_out["score"][held_out["fold"] == held_out["fold"][0]]


@with_both_estimators
@pytest.mark.parametrize("name", COHORTS)
def test_fold_is_scored_by_the_model_that_the_other_samples_alone_give(name, parameters):
    matrix = make_matrix(COHORTS[name])
    scores = score_first_fold(matrix, parameters)
    model = train_scorer(slice_matrix(matrix, np.delete(np.arange(24), scores.index)), LABELS, **parameters)
    calls = model.classify(slice_matrix(matrix, scores.index[1:]))
    np.testing.assert_allclose(np.array(calls.score, float), scores[1:], rtol=1e-6, equal_nan=False)


@with_both_estimators
@pytest.mark.parametrize("values", [RAW, COUNTS, LOG.values + OFFSETS], ids=["raw", "counts", "log"])
def test_held_out_sample_does_not_affect_the_correction_for_missing_genes(values, parameters):
    values = np.where(IS_MISSING, np.nan, values)
    before = score_first_fold(make_matrix(values), parameters)
    after = score_first_fold(make_matrix(change_first_sample(values, lambda row: 3 * row[::-1])), parameters)
    np.testing.assert_allclose(before[1:], after[1:], rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize("values", [RAW, COUNTS, LOG.values, LOG.values + OFFSETS])
def test_ordinary_folds_need_no_copy_of_the_matrix(values):
    config = engine.PipelineConfig(PreprocessingParameters(), ValidationParameters())
    matrix, _ = preprocess_in_place(np.array(values, float), np.arange(24) // 12, {}, config)
    for fold in range(5):
        assert matrix.matches_scaling(*matrix.fit_scaling(np.flatnonzero(np.arange(24) % 5 != fold)))
