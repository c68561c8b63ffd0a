"""Folds, metrics and permutations, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from phenosift_server.engine.decision.calibration import fit_calibration
from phenosift_server.engine.metrics import discrimination
from phenosift_server.engine.model_selection.permutation import (
    build_permutation_scheme,
    compute_sequential_p,
    run_sequential_test,
)
from phenosift_server.engine.model_selection.splitters import assign_folds

predictions = st.lists(
    st.tuples(st.sampled_from([-1.0, 0.0, 0.5, 2.0, np.nan]), st.booleans(), st.integers(0, 2)), min_size=1
)


@given(predictions)
def test_auc_counts_pairs_within_folds_and_loses_those_with_an_unscored_sample(rows):
    pair_results = [
        (case[0] > control[0]) + (case[0] == control[0]) / 2
        for case in rows
        for control in rows
        if case[1] and not control[1] and case[2] == control[2]
    ]
    assert discrimination.compute_auc(*map(np.array, zip(*rows, strict=True))) == pytest.approx(
        np.mean(pair_results or [0.5])
    )


@given(predictions)
def test_error_curve_counts_errors_at_each_threshold(rows):
    scores, is_case, _ = map(np.array, zip(*rows, (1.0, True, 0), (1.0, False, 0), strict=True))
    for threshold, false_positives, false_negatives in zip(
        *discrimination.compute_error_curve(scores, is_case), strict=True
    ):
        assert false_positives == pytest.approx(1 - (scores[~is_case] <= threshold).mean())
        assert false_negatives == pytest.approx(1 - (scores[is_case] > threshold).mean())


@pytest.mark.parametrize("shift", [0, 1, 3])
def test_interval_covers_the_true_auc(shift):
    random, is_case, truth = np.random.default_rng(0), np.arange(40) < 15, norm.cdf(shift / 2**0.5)
    aucs = [discrimination.compute_auc(random.normal(size=40) + shift * is_case, is_case) for _ in range(500)]
    low, high = np.array([discrimination.compute_auc_interval(value, 15, 25) for value in aucs]).T
    assert ((low <= truth) & (truth <= high)).mean() > 0.93
    assert (high - low).mean() < 0.37


@given(st.integers(0, 6), st.integers(0, 6), st.integers(4, 9), st.integers(0, 99))
def test_each_fold_has_both_classes_and_whole_subjects(paired, extra, controls, seed):
    cases = max(4 - paired, 0) + extra
    pairs = np.arange(paired)
    subjects = np.r_[pairs, pairs, paired + np.arange(cases + controls).repeat(2)]
    classes = np.repeat([0, 1, 1, 0], [paired, paired, 2 * cases, 2 * controls])
    folds = assign_folds(classes, subjects, 4, np.random.default_rng(seed))
    assert len(set(zip(folds, classes, strict=True))) == 8
    assert len(set(zip(folds, subjects, strict=True))) == subjects.max() + 1


def test_permutations_respect_subjects_and_batches():
    subjects = np.array([0, 0, 0, 1, 1, 2, 2, 3, 4, 5])
    classes = np.array([0, 0, 1, 0, 0, 1, 1, 0, 1, 1])
    batches = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 2])
    scheme, random = build_permutation_scheme(classes, subjects, batches), np.random.default_rng(0)
    permutations = {"".join(map(str, classes[scheme.draw_permutation(random)])) for _ in range(200)}
    assert permutations == {
        a + b + c + "1" for a in ("001", "110") for b in ("0011", "1100") for c in ("01", "10")
    }


def test_sequential_p_is_uniform_under_the_null_and_stops_early():
    draws = np.random.default_rng(0).random((4000, 100))
    drawn = [run_sequential_test(row[0], row[1:]) for row in draws]
    p = np.array(
        [compute_sequential_p(row[0], statistics) for row, statistics in zip(draws, drawn, strict=True)]
    )
    for level in (0.01, 0.05, 0.2, 0.5):
        assert (p <= level).mean() == pytest.approx(level, abs=3 * (level / 4000) ** 0.5)
    assert np.mean([len(statistics) for statistics in drawn]) < 40


def test_calibration_finds_the_equal_likelihood_threshold():
    is_case = np.arange(3000) < 600
    scores = np.random.default_rng(0).normal(size=3000) + 2 * is_case + 0.5
    assert fit_calibration(scores, is_case, True).threshold == pytest.approx(1.5, abs=0.25)


@pytest.mark.parametrize("scores", [np.zeros(8), np.full(8, np.nan), np.arange(8.0)])
def test_uninformative_scores_give_no_evidence(scores):
    calibration = fit_calibration(scores, np.arange(8) < 4, True)
    assert calibration.threshold == 0
    assert 0 < calibration.compute_log_likelihood_ratios(np.array([5.0]))[0] < 0.01
