"""The gene tests and their jackknife, against SciPy and limma."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.jackknife import iterate_jackknife_blocks
from phenosift_server.engine.estimators.mdss.ranking import rank_genes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.statistics.moments import compute_moments
from tests.engine.estimators.mdss.simulation import CHOICES, build_training_set, fit_preset, simulate_cohort
from tests.naive import mdss as naive_mdss

UNMODERATED_TESTS = ["pooled_t", "welch_t", "signal_to_noise", "fold_change", "spearman", "mann_whitney"]


def fit_all_genes(values, is_case, test):
    signature = fit_preset(values, is_case, test=test, min_genes=values.shape[1], max_genes=0)
    assert sorted(signature.genes) == list(range(values.shape[1]))
    return signature


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("test", UNMODERATED_TESTS)
def test_statistics_equal_scipy(test, missing):
    values, is_case = simulate_cohort(1, samples=19, missing=missing)
    values = values.round(1)  # ties, for the rank tests
    signature = fit_all_genes(values, is_case, test)
    statistic, p = naive_mdss.run_gene_tests(test, values, is_case)
    assert signature.statistic == pytest.approx(statistic[signature.genes], abs=1e-9)
    assert signature.p_value == pytest.approx(p[signature.genes], nan_ok=True)
    if np.isnan(p).all():
        assert np.isnan([*signature.fdr, signature.alpha]).all()
        assert (np.diff(np.abs(signature.statistic)) <= 0).all()
    else:
        assert signature.fdr == pytest.approx(stats.false_discovery_control(p)[signature.genes])
        assert (np.diff(signature.p_value) >= 0).all()


@pytest.mark.parametrize("name", ["complete", "missing", "equal_variances"])
def test_moderated_t_equals_limma(name):
    table = pd.read_csv(Path(__file__).parent / "limma/moderated_t.csv", comment="#").query("cohort == @name")
    values = table.filter(regex=r"\d$").T
    signature = fit_all_genes(values.to_numpy(), values.index.str.startswith("case"), "moderated_t")
    expected = table.iloc[signature.genes]
    assert signature.statistic == pytest.approx(expected.t.to_numpy())
    assert signature.p_value == pytest.approx(expected.p.to_numpy())
    assert signature.fdr == pytest.approx(expected.fdr.to_numpy())


def test_adjusted_t_reports_moderated_t_p_values():
    values, is_case = simulate_cohort(2, samples=40, genes=600)
    default, moderated = fit_preset(values, is_case), fit_all_genes(values, is_case, "moderated_t")
    positions = np.argsort(moderated.genes)[default.genes]
    assert default.p_value == pytest.approx(moderated.p_value[positions])
    assert default.fdr == pytest.approx(moderated.fdr[positions])
    assert (np.sign(default.statistic) == np.sign(moderated.statistic[positions])).all()


@pytest.mark.parametrize("test", UNMODERATED_TESTS)
def test_jackknife_matches_refitting_without_subject(test):
    values, is_case = simulate_cohort(3, samples=20, genes=10, missing=0.05)
    subjects = 5 * (np.arange(20) // 3)
    data = build_training_set(values.round(1), is_case, subjects)
    ranking = rank_genes(data, SelectionParameters(test=test), TaskExecutor())
    ((_, results),) = iterate_jackknife_blocks(data, ranking, np.arange(10), TaskExecutor())
    for subject, ranking_keys in zip(np.unique(subjects), results.compute_ranking_keys(), strict=True):
        is_kept = subjects != subject
        assert ranking_keys == pytest.approx(
            naive_mdss.compute_ranking_keys(test, data.values[is_kept][:, ranking.genes], is_case[is_kept])
        )


def test_moments_are_precise_under_large_offset():
    values, is_case = simulate_cohort(4)
    shifted = compute_moments(values + 1e8, is_case)
    assert shifted.sum_squares == pytest.approx(compute_moments(values, is_case).sum_squares, rel=1e-6)


@pytest.mark.parametrize("test", [t for t in CHOICES["test"] if t not in ("moderated_t", "fold_change")])
def test_a_gene_constant_within_each_class_ranks_first(test):
    values, is_case = simulate_cohort(5)
    values[:, 20] = np.where(is_case, 0.3, 0.1)
    signature = fit_preset(values, is_case, test=test)
    assert signature.genes[0] == 20
    assert np.isfinite(signature.statistic).all()


@pytest.mark.parametrize("test", ["pooled_t", "welch_t", "signal_to_noise", "spearman", "mann_whitney"])
def test_statistic_is_zero_without_only_differing_sample(test):
    _, is_case = simulate_cohort(6)
    values = np.tile([0.0, 0.1, 7.3], (16, 1))
    values[0] += [0.7, 1.1, 0.3]
    data = build_training_set(values, is_case)
    ranking = rank_genes(data, SelectionParameters(test=test), TaskExecutor())
    ((_, results),) = iterate_jackknife_blocks(data, ranking, np.arange(3), TaskExecutor())
    assert results.value[0] == pytest.approx(0, abs=1e-5)


def test_tied_genes_keep_their_order():
    values, is_case = simulate_cohort(7, genes=600, markers=500, effect=30)
    assert list(fit_preset(values, is_case, test="mann_whitney").genes) == list(range(50))
