"""The accuracy benchmark's metrics, simulated data and targets mean what they say."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.accuracy import metrics, mixture, tasks
from benchmarks.accuracy.ours import Outcome
from benchmarks.accuracy.output import check_target
from benchmarks.accuracy.sections.splash import shuffle_genes


@pytest.mark.parametrize("seed", range(5))
def test_auc_and_best_error_match_scikit_learn_with_ties(seed):
    is_case = np.arange(40) < 15
    scores = np.round(np.random.default_rng(seed).normal(is_case * (seed - 2.0) / 2))
    false_positive, true_positive, _ = roc_curve(is_case, scores)
    assert metrics.compute_auc(scores, is_case) == pytest.approx(roc_auc_score(is_case, scores))
    assert metrics.compute_best_error(scores, is_case) == pytest.approx(
        (false_positive + 1 - true_positive).min()
    )


def test_a_declined_sample_is_an_error_whatever_its_score():
    calls = pd.DataFrame({"call": ["case", None, "control", None], "score": [2.0, 3, -1, -2]})
    outcome = Outcome.from_calls(calls, np.array([True, True, False, False]))
    assert (outcome.auc_by_scores, outcome.auc) == (1, 0.25)
    assert outcome.best_error == outcome.called_error == 1


def test_declining_everything_is_the_worst_result():
    calls = pd.DataFrame({"call": [None, None], "score": [None, None]})
    outcome = Outcome.from_calls(calls, np.array([True, False]))
    assert (outcome.auc_by_scores, outcome.auc, outcome.best_error) == (0.5, 0, 2)


def test_recall_and_precision_match_definitions():
    assert metrics.compute_recall_and_precision("abx", "abcd") == (2 / 4, 2 / 3)
    assert metrics.compute_recall_and_precision("", "abcd") == (0, 0)


def test_standard_errors_match_scipy():
    differences = np.random.default_rng(0).standard_normal((12, 25))
    assert metrics.compute_between_task_se(differences) == pytest.approx(stats.sem(differences.mean(axis=1)))
    # Overlapping training sets turn the 1/25 of independent folds into 1/25 + test/training.
    independent = np.linalg.norm(stats.sem(differences, axis=1)) / 12
    assert metrics.compute_within_task_se(differences) == pytest.approx(independent * np.sqrt(1 + 25 / 4))


def test_mixture_subgroups_are_tight_on_their_markers_alone():
    problem = mixture.generate_problem(3)
    [(training, test)] = problem.splits
    assert np.bincount(problem.is_case[training]).tolist() == [48, 18]
    assert np.bincount(problem.is_case[test]).tolist() == [300, 300]
    seen, fresh = np.split(problem.expression.to_numpy()[problem.is_case], [18])
    for old, new, markers in zip(np.split(seen, 3), np.split(fresh, 3), mixture.SUBGROUPS, strict=True):
        assert np.flatnonzero(new.std(axis=0) < 0.3).tolist() == list(markers)
        np.testing.assert_allclose(old.mean(axis=0)[markers], np.sign(new.mean(axis=0)[markers]), atol=0.3)


def test_shuffling_keeps_each_genes_values_and_breaks_correlation():
    frame = tasks.to_frame(np.tile(np.arange(100.0)[:, None], 2))
    shuffled = shuffle_genes(frame, np.arange(100) >= 10, seed=0)
    pd.testing.assert_frame_equal(shuffled.iloc[:10], frame.iloc[:10])
    np.testing.assert_array_equal(np.sort(shuffled, axis=0), frame)
    assert abs(shuffled.iloc[10:].corr().iloc[0, 1]) < 0.3


@pytest.mark.parametrize(
    ("measured", "relation", "target", "met"),
    [
        (0.95, "≥", 0.95, True),
        (0.9499, "≥", 0.95, False),
        (3, "≤", 2, False),
        (None, "≤", 2, False),
        (np.nan, "≤", 2, False),
        ("not_run", "=", "validated", False),
    ],
)
def test_target_row_reports_whether_relation_holds(measured, relation, target, met):
    assert (check_target("figure", measured, relation, target)[-1] == "yes") == met


def test_task_excludes_unlabelled_samples_and_tests_others_once_per_repeat(public_data):
    problem = tasks.TASKS["chlorambucil"].load(public_data)
    assert (problem.expression.shape, problem.is_case.sum()) == ((30, 5726), 10)
    assert np.bincount(np.concatenate([test for _, test in problem.splits])).tolist() == [5] * 30
