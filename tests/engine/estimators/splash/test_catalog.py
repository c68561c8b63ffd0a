"""What every catalog promises, under either preset."""

import numpy as np
import pytest

from phenosift.core.errors import Cancelled
from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.estimators.splash import fitting
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.serialization import encode
from tests.engine.estimators.round_trip import store_and_load
from tests.engine.estimators.splash.simulation import (
    build_training_set,
    fit_preset,
    get_subgroups,
    score_samples,
    simulate_cohort,
)

DESIGN = {"sizes": (10, 10), "ungrouped": 24, "shift": 0.7}
pytestmark = [pytest.mark.parametrize("preset", ["default", "paper"]), pytest.mark.filterwarnings("error")]


def simulate_incomplete_cohort(seed):
    values, is_case = simulate_cohort(seed, **DESIGN)
    values[np.random.default_rng(seed).random(values.shape) < 0.02] = np.nan
    values[:, 100], values[:, 101], values[is_case, 102] = 1.0, np.nan, np.nan
    return values, is_case


@pytest.mark.parametrize("estimator", ["gaussian", "kernel"])
def test_score_is_invariant_to_batching_and_serialization(preset, estimator):
    catalog = fit_preset(build_training_set(*simulate_incomplete_cohort(0)), preset, estimator=estimator)
    test_values = simulate_incomplete_cohort(1)[0]
    batch = score_samples(catalog, test_values)
    assert get_subgroups(catalog)
    assert np.isfinite(batch).all()
    np.testing.assert_array_equal(batch, [score_samples(catalog, sample[None])[0] for sample in test_values])
    np.testing.assert_array_equal(batch, score_samples(store_and_load(catalog), test_values))


def test_contributions_of_used_genes_sum_to_score(preset):
    catalog = fit_preset(build_training_set(*simulate_incomplete_cohort(0)), preset)
    test_values = simulate_incomplete_cohort(1)[0]
    contributions = catalog.compute_contributions(test_values[:, catalog.genes])
    np.testing.assert_allclose(
        contributions[:, catalog.used_positions].sum(axis=1), score_samples(catalog, test_values), atol=1e-9
    )


def test_intervals_contain_member_values(preset):
    values, is_case = simulate_incomplete_cohort(0)
    catalog = fit_preset(build_training_set(values, is_case), preset)
    for pattern in catalog.patterns:
        members = values[np.ix_(pattern.rows, catalog.genes[pattern.genes])]
        inside = ((pattern.low <= members) & (members <= pattern.high))[~np.isnan(members)]
        assert is_case[pattern.rows].all()
        assert inside.all() if pattern.kind == "subgroup" else 0.75 < inside.mean() < 0.9


def test_only_training_rows_and_genes_are_read(preset):
    values, is_case = simulate_cohort(0, **DESIGN)
    rows, genes = np.flatnonzero(np.arange(len(values)) % 7), np.arange(3, 390)
    corrupted = np.full(values.shape, 1e6)
    corrupted[np.ix_(rows, genes)] = values[np.ix_(rows, genes)]
    corrupted.flags.writeable = False
    first, second = (
        fit_preset(build_training_set(v, is_case, rows=rows, genes=genes), preset)
        for v in (values, corrupted)
    )
    assert first.patterns
    assert encode(first) == encode(second)


def test_parameters_limit_patterns_and_cover(preset):
    data = build_training_set(*simulate_cohort(0, (14, 8, 8)))
    assert len(get_subgroups(fit_preset(data, preset))) >= 3
    assert len(get_subgroups(fit_preset(data, preset, max_cover=1))) == 1
    assert min(len(pattern.rows) for pattern in get_subgroups(fit_preset(data, preset, min_samples=9))) >= 9
    assert not get_subgroups(fit_preset(data, preset, min_genes=40))
    assert not get_subgroups(fit_preset(data, preset, max_p=1e-200))
    assert fit_preset(data, preset, delta=0.14).delta == 0.14


def test_best_log_p_matches_catalog(preset):
    data = build_training_set(*simulate_cohort(0))
    best = min(pattern.log_p for pattern in fit_preset(data, preset).patterns if pattern.kind == "subgroup")
    assert fitting.compute_best_log_p(data, PatternParameters.from_preset(preset), TaskExecutor()) == best


def test_predicted_error_rates_match_observed_rates(preset):
    catalog = fit_preset(build_training_set(*simulate_cohort(0, (12, 12), controls=200)), preset)
    test_values = score_samples(catalog, simulate_cohort(1, (), controls=2000)[0])
    threshold = np.quantile(test_values, 0.9)
    assert catalog.predict_error_rates(threshold)[0] == pytest.approx(0.1, abs=0.04)
    assert catalog.predict_error_rates(-1e9) == (1, 0)
    assert catalog.predict_error_rates(1e9) == (0, 1)


@pytest.mark.parametrize("scale", ["log", "raw", "counts"])
@pytest.mark.parametrize(("cases", "controls", "genes"), [(2, 2, 1), (3, 3, 5), (5, 2, 3), (9, 9, 60)])
def test_tiny_tied_and_constant_inputs_give_scores_or_a_reason(preset, scale, cases, controls, genes):
    is_case = np.arange(cases + controls) < cases
    tied = 30.0 * np.random.default_rng(0).integers(0, 3, (len(is_case), genes))
    for values in (tied, np.full(tied.shape, 50.0), tied * 0 + 50 * is_case[:, None]):
        catalog = fit_preset(build_training_set(values, is_case, scale=scale), preset)
        assert bool(catalog.empty_reason) != bool(np.isfinite(score_samples(catalog, values)).all())


def test_a_fit_can_be_cancelled(preset):
    with pytest.raises(Cancelled):
        fitting.fit_catalog(
            build_training_set(*simulate_cohort(0)),
            PatternParameters.from_preset(preset),
            TaskExecutor(np.ones(1, np.uint8)),
        )
