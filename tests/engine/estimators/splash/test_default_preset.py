"""The `default` preset finds what was planted, and nothing else."""

import tracemalloc

import numpy as np
import pytest

from benchmarks.accuracy import mixture
from benchmarks.accuracy.metrics import compute_auc, compute_best_error, compute_recall_and_precision
from benchmarks.accuracy.tasks import TASKS
from phenosift.core.parameters import PatternParameters, PreprocessingParameters
from phenosift_server.engine.estimators.splash import evidence, fitting, shared
from phenosift_server.engine.executor import TaskExecutor
from tests.engine.cohorts import preprocess_values
from tests.engine.estimators.splash.simulation import (
    MARKERS,
    build_training_set,
    fit_preset,
    get_subgroups,
    score_samples,
    simulate_cohort,
)
from tests.naive import patterns as naive


def test_bayes_factor_matches_numerical_integral():
    cases = np.array([[0.81, 0.1], [0.85, np.nan], [0.78, 0.7], [0.9, 0.4], [0.3, 0.2]])
    members, prior = np.array([True, True, True, True, False]), np.array([-2.0, -3.0])
    markers = evidence.SubgroupEvidence(cases, np.random.default_rng(0).random((30, 2)), 2).find_markers(
        members, prior
    )
    uniform = markers.log_odds + markers.table[evidence.COUNT] * markers.table[evidence.CONTROL_DENSITY]
    for gene, log_odds in zip(markers.genes, uniform, strict=True):
        values = cases[members, gene]
        expected = naive.integrate_log_bayes_factor(values[~np.isnan(values)], evidence.SHAPE, evidence.RATE)
        assert log_odds - prior[gene] == pytest.approx(expected, abs=1e-3)


def test_case_gain_equals_change_in_evidence():
    rng = np.random.default_rng(0)
    cases, prior = rng.random((12, 40)), np.full(40, -3.0)
    cases[:6, :8] = rng.normal(0.5, 0.04, (6, 8))
    cases[2, 3] = np.nan
    # With this many controls their density is 1, whoever the members are.
    calculator = evidence.SubgroupEvidence(cases, rng.random((100_000, 40)), 40)
    members = np.arange(12) < 5
    markers = calculator.find_markers(members, prior)
    for case, gain in enumerate(calculator.compute_gains(markers)):
        other = calculator.find_markers(members ^ (np.arange(12) == case), prior)
        change = other.log_evidence - markers.log_evidence
        assert gain == pytest.approx(-change if members[case] else change, abs=0.3)


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_discriminant_matches_direct_solve_in_primal_and_dual(shape):
    rng = np.random.default_rng(0)
    residuals, difference, prior = rng.normal(size=shape), rng.normal(size=shape[1]), rng.random(shape[1])
    expected = np.linalg.solve(residuals.T @ residuals + np.diag(1 / prior), difference)
    np.testing.assert_allclose(shared._solve_discriminant(residuals, difference, prior), expected)


def test_mixture_error_is_low_and_markers_are_recovered():
    results = []
    for seed in range(mixture.SEEDS):
        problem = mixture.generate_problem(seed)
        values, ((rows, test),) = np.ascontiguousarray(problem.expression), problem.splits
        catalog = fit_preset(build_training_set(values, problem.is_case, rows=rows))
        error = compute_best_error(score_samples(catalog, values[test]), problem.is_case[test])
        results.append(
            (error, *compute_recall_and_precision(catalog.genes[catalog.used_positions], mixture.MARKERS))
        )
    error, recall, precision = np.mean(results, axis=0)
    assert error < 0.1
    assert min(recall, precision) > 0.75


@pytest.mark.parametrize(("sizes", "genes"), [((8,) * 5, 400), ((60, 9), 400), ((20, 15, 12), 3000)])
def test_subgroups_are_recovered_with_their_markers(sizes, genes):
    values, is_case = simulate_cohort(0, sizes, genes=genes)
    catalog = fit_preset(build_training_set(values, is_case))
    recovered = sorted(get_subgroups(catalog), key=lambda pattern: pattern.rows[0])
    assert [len(pattern.rows) for pattern in recovered] == list(sizes)
    for index, pattern in enumerate(recovered):
        markers = range(index * MARKERS, (index + 1) * MARKERS)
        assert min(compute_recall_and_precision(catalog.genes[pattern.genes], markers)) >= 0.7
    test_values, _ = simulate_cohort(1, sizes, genes=genes)
    matched = catalog.score(test_values[:, catalog.genes]).pattern
    expected = np.repeat([catalog.patterns.index(pattern) for pattern in recovered], sizes)
    assert (matched[is_case] == expected).mean() > 0.9
    assert (matched[~is_case] == -1).mean() > 0.9


def test_subgroups_and_shared_pattern_both_raise_auc():
    design = {"sizes": (10, 10), "ungrouped": 30, "shift": 0.5}
    data, (test_values, is_case) = (
        build_training_set(*simulate_cohort(0, **design)),
        simulate_cohort(1, controls=300, **design),
    )
    both, no_shared, no_subgroups = (
        fit_preset(data),
        fit_preset(data, shared_genes=0),
        fit_preset(data, min_samples=51),
    )
    assert [pattern.kind for pattern in both.cover] == ["subgroup", "subgroup", "shared"]
    aucs = [
        compute_auc(score_samples(catalog, test_values), is_case)
        for catalog in (both, no_shared, no_subgroups)
    ]
    assert aucs[0] > max(aucs[1:]) + 0.02


@pytest.mark.parametrize("sizes", [(), (10, 10)])
def test_order_only_fit_preserves_score_order(sizes):
    design = {"sizes": sizes, "ungrouped": 30, "shift": 0.5}
    data, (test_values, _) = build_training_set(*simulate_cohort(0, **design)), simulate_cohort(1, **design)
    uncalibrated = fitting.fit_catalog(data, PatternParameters(), TaskExecutor(), order_only=True)
    assert len(get_subgroups(uncalibrated)) == len(sizes)
    np.testing.assert_array_equal(
        score_samples(uncalibrated, test_values).argsort(),
        score_samples(fit_preset(data), test_values).argsort(),
    )


def test_shared_pattern_respects_size_and_sorts_genes():
    catalog = fit_preset(
        build_training_set(*simulate_cohort(0, (), ungrouped=40, shift=1.5)), shared_genes=30
    )
    assert [pattern.kind for pattern in catalog.patterns] == ["shared"]
    assert len(catalog.used_positions) == 30
    assert catalog.genes[catalog.used_positions[:15]].min() >= 380


def test_contrast_genes_include_low_variance_markers():
    values, is_case = simulate_cohort(0, (20,), genes=1000)
    values[:, :MARKERS] /= 10
    data = build_training_set(values, is_case)
    assert get_subgroups(fit_preset(data, variable_genes=100))
    assert not get_subgroups(fit_preset(data, variable_genes=100, contrast_genes=0))


def test_noise_gives_few_subgroups_and_high_predicted_error():
    catalogs = [
        fit_preset(build_training_set(*simulate_cohort(seed, (), ungrouped=20, controls=10)))
        for seed in range(20)
    ]
    assert sum(bool(get_subgroups(catalog)) for catalog in catalogs) <= 2
    assert np.mean([sum(catalog.predict_error_rates(0.0)) for catalog in catalogs]) > 0.8


def test_replicates_of_one_subject_form_no_subgroup():
    values, is_case = simulate_cohort(0, (), ungrouped=20)
    values[:5] = values[0] + np.random.default_rng(0).normal(0, 0.1, values[:5].shape)
    assert get_subgroups(fit_preset(build_training_set(values, is_case)))
    assert not get_subgroups(
        fit_preset(build_training_set(values, is_case, subjects=np.maximum(np.arange(len(values)), 4)))
    )


def test_a_fit_does_not_copy_the_matrix():
    data = build_training_set(*simulate_cohort(0, (50, 50), controls=100, genes=60_000))
    fit_preset(data)
    tracemalloc.start()
    fit_preset(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.values.nbytes / 2


@pytest.mark.parametrize(("task", "min_auc"), [("prostate", 0.95), ("bcrabl", 0.92), ("cervical", 0.95)])
def test_public_data_reaches_minimum_auc(public_data, task, min_auc):
    problem = TASKS[task].load(public_data, repeats=1)
    values, is_case = (
        preprocess_values(problem.expression.to_numpy(), PreprocessingParameters())[0],
        problem.is_case,
    )
    aucs = [
        compute_auc(
            score_samples(fit_preset(build_training_set(values, is_case, rows=rows)), values[test]),
            is_case[test],
        )
        for rows, test in problem.splits
    ]
    assert np.mean(aucs) >= min_auc
