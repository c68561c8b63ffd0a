"""The `paper` preset: each step against its formula, and the whole on public data."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.accuracy.metrics import compute_auc
from benchmarks.accuracy.tasks import TASKS
from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.estimators.splash import normalization
from phenosift_server.engine.estimators.splash.cover import find_greedy_cover
from phenosift_server.engine.types import DECLINED
from tests.engine.estimators.splash.simulation import (
    build_training_set,
    fit_preset,
    score_samples,
    simulate_cohort,
)
from tests.naive import patterns as naive


@pytest.mark.parametrize("scale", ["raw", "log"])
@pytest.mark.parametrize(("estimator", "width"), [("gaussian", 0.0), ("kernel", 0.0), ("kernel", 0.3)])
def test_normalization_is_the_controls_distribution_function(scale, estimator, width):
    rng = np.random.default_rng(0)
    values = rng.lognormal(4, 1, (30, 5)) - 10
    values[rng.random(values.shape) < 0.1] = np.nan
    controls, others = values[:20], values[20:]
    kept, fitted = normalization.fit_normalization(
        controls, scale, PatternParameters(estimator=estimator, kernel_width=width)
    )
    expected = [
        [
            naive.normalize_value(x, controls[:, g], scale == "raw", estimator, width)
            for g, x in enumerate(sample)
        ]
        for sample in others
    ]
    assert len(kept) == 5
    np.testing.assert_allclose(fitted.transform(others), expected, atol=1e-12)


def test_basal_values_are_missing_only_where_they_are_common():
    controls = np.linspace(30, 300, 40)[:, None].repeat(2, axis=1)
    controls[:1, 0] = controls[:4, 1] = 5
    _, fitted = normalization.fit_normalization(controls, "raw", PatternParameters())
    case = np.array([[20.0, 20.0]])
    np.testing.assert_array_equal(fitted.mask_common_basal(case, fitted.transform(case), 0.12), [[0, np.nan]])


def test_genes_without_two_distinct_expressed_controls_are_dropped_and_counted():
    values, is_case = simulate_cohort(0)
    values = np.exp(values + 6)
    values[~is_case, 0], values[~is_case, 1], values[~is_case, 2] = 500, 3, np.nan
    catalog = fit_preset(build_training_set(values, is_case, scale="raw"), "paper")
    assert catalog.dropped_gene_count == 3
    assert catalog.genes.min() > 2


def test_only_the_most_variable_genes_are_searched():
    values, is_case = simulate_cohort(0)
    values[:, 10:110] *= 3
    catalog = fit_preset(build_training_set(values, is_case), "paper", variable_genes=100)
    assert set(range(10, 20)) & set(catalog.genes)
    assert set(catalog.genes) <= set(range(10, 110))


@given(st.lists(st.tuples(st.sets(st.integers(0, 7)), st.sampled_from([0.0, 1.0, 2.5])), max_size=8))
def test_cover_is_greedy(candidates):
    coverage, promiscuity = [c for c, _ in candidates], [p for _, p in candidates]
    flags = [np.isin(range(8), list(cases)) for cases in coverage]
    expected = naive.find_cover(coverage, promiscuity)
    assert find_greedy_cover(flags, promiscuity, 0) == expected
    assert find_greedy_cover(flags, promiscuity, 1) == expected[:1]


def test_patterns_are_valid_and_score_as_published():
    values, is_case = simulate_cohort(1)
    catalog = fit_preset(build_training_set(values, is_case), "paper", delta=0.12)
    sample_v = [
        [
            naive.normalize_value(x, values[~is_case, g], False, "gaussian")
            for g, x in zip(catalog.genes, row, strict=True)
        ]
        for row in values[:, catalog.genes]
    ]
    v, expected = np.array(sample_v), []
    for pattern in catalog.cover:
        members = v[np.ix_(pattern.rows, pattern.genes)]
        assert min(members.shape) >= 4
        assert np.ptp(members, axis=0).max() <= 0.12
        assert pattern.log_p <= math.log(1e-4)
        expected.append(np.array([naive.score_sample(row, members, 0.12) for row in v[:, pattern.genes]]))
        assert pattern.promiscuity == pytest.approx(expected[-1][~is_case].clip(0).sum())
    assert len(expected) >= 2
    np.testing.assert_allclose(score_samples(catalog, values), np.max(expected, axis=0))


def test_automatic_delta_is_the_smallest_with_ten_patterns():
    data = build_training_set(*simulate_cohort(1, (10, 10)))
    chosen = fit_preset(data, "paper")
    assert 0.05 < chosen.delta < 0.15
    assert (
        len(fit_preset(data, "paper", delta=round(chosen.delta - 0.01, 2)).patterns)
        < 10
        <= len(chosen.patterns)
    )


def test_case_uncovered_by_top_patterns_gets_own_pattern():
    values, is_case = simulate_cohort(1, (20, 8))
    catalog = fit_preset(build_training_set(values, is_case), "paper", delta=0.15, max_p=0.5)
    by_p = sorted(catalog.patterns, key=lambda pattern: pattern.log_p)
    assert all(pattern.rows.max() < 20 or len(pattern.rows) > 8 for pattern in by_p[:50])
    assert any(pattern.rows.min() >= 20 for pattern in by_p[50:])
    assert (score_samples(catalog, values)[20:28] > 0).mean() >= 0.75


def test_without_a_significant_pattern_every_sample_is_declined():
    values, is_case = simulate_cohort(0, (), ungrouped=16)
    catalog = fit_preset(build_training_set(values, is_case), "paper")
    result = catalog.score(values[:, catalog.genes])
    assert "0.0001" in catalog.empty_reason
    assert np.isnan(result.score).all()
    assert (result.call == DECLINED).all()


def test_exhausted_budget_sets_truncated():
    assert fit_preset(
        build_training_set(*simulate_cohort(0, (20, 20))), "paper", search_budget=1000
    ).truncated
    assert fit_preset(
        build_training_set(*simulate_cohort(0, (20, 20))), "default", search_budget=1000
    ).truncated
    assert not fit_preset(build_training_set(*simulate_cohort(0, (20, 20))), "default").truncated


@pytest.mark.parametrize(("unlabelled", "low", "high"), [([], 0.82, 0.90), (["LOXIMVI"], 0.95, 1.0)])
def test_melanoma_leave_one_out_auc_is_in_expected_range(public_data, unlabelled, low, high):
    problem = TASKS["melanoma"].load(public_data)
    kept = ~problem.expression.index.isin(unlabelled)
    assert (~kept).sum() == len(unlabelled)
    values, is_case = np.ascontiguousarray(problem.expression[kept], float), problem.is_case[kept]
    rows = np.arange(len(values))
    held_out = [
        score_samples(
            fit_preset(build_training_set(values, is_case, rows=np.delete(rows, row), scale="raw"), "paper"),
            values[[row]],
        )
        for row in rows
    ]
    assert low <= compute_auc(np.concatenate(held_out), is_case) <= high


def test_leukemia_is_searched_in_full_and_covered(public_data):
    problem = TASKS["leukemia"].load(public_data)
    values = np.ascontiguousarray(problem.expression, float)
    catalog = fit_preset(build_training_set(values, problem.is_case, scale="raw"), "paper")
    assert not catalog.truncated
    assert catalog.delta == 0.05
    assert len(catalog.patterns) >= 50
    assert (score_samples(catalog, values)[problem.is_case] > 0).mean() > 0.9
