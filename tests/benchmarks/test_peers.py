"""The in-repository peers agree with scikit-learn or with their definitions, and see no test sample."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.svm import SVC

from benchmarks.accuracy import metrics, peers, tasks
from benchmarks.accuracy.peers import centroids, forest, logistic, preparation, svm, tuning


@pytest.fixture
def problem():
    is_case = np.arange(60) % 3 == 0
    values = np.random.default_rng(0).standard_normal((60, 80))
    values[is_case, :10] += np.tile([1.5, -1.5], 5)
    return tasks.Problem("shift", tasks.to_frame(values), is_case, "log", (np.split(np.arange(60), [40]),))


@pytest.fixture
def split(problem):
    values = problem.expression.to_numpy()
    return values[:40], problem.is_case[:40], values[40:]


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("step", [2, 12, 24])
def test_logistic_path_matches_saga(split, l1_ratio, step):
    training, is_case, test = split
    l1 = np.abs(training.T @ (is_case - is_case.mean())).max() * logistic.PENALTIES[step]
    saga = LogisticRegression(
        C=l1_ratio / l1, l1_ratio=l1_ratio, solver="saga", tol=1e-7, max_iter=50_000, random_state=0
    )
    expected = saga.fit(training, is_case).decision_function(test)
    ours = logistic.compute_path_log_odds(l1_ratio, *split)[:, step]
    np.testing.assert_allclose(ours, expected, atol=0.02 * expected.std())


def test_svm_on_the_gram_matrix_matches_a_linear_kernel(split):
    training, is_case, test = split
    for cost, ours in zip(svm.COSTS, svm.compute_margins(*split).T, strict=True):
        machine = SVC(C=cost / 80, kernel="linear", class_weight="balanced").fit(training, is_case)
        expected = machine.decision_function(test)
        # The intercept is not unique when every sample is inside the margin.
        np.testing.assert_allclose(ours - ours[0], expected - expected[0], atol=0.02 * expected.std())


@pytest.mark.parametrize("step", [1, 10, 25])
def test_shrunken_scores_are_distances_to_scikit_learns_centroids(split, step):
    training, is_case, test = split
    largest = np.abs(NearestCentroid().fit(training, is_case).deviations_).max()
    model = NearestCentroid(shrink_threshold=largest * centroids.SHRINKAGES[step]).fit(training, is_case)
    spread = model.within_class_std_dev_ + np.median(model.within_class_std_dev_)
    to_control, to_case = ((((test - centre) / spread) ** 2).sum(axis=1) for centre in model.centroids_)
    np.testing.assert_allclose(centroids.compute_shrunken_scores(*split)[:, step], (to_control - to_case) / 2)


def test_diagonal_lda_is_a_distance_over_the_top_genes(split):
    training, is_case, test = split
    top = np.argsort(f_classif(training, is_case)[1])[:50]
    model = NearestCentroid().fit(training[:, top], is_case)
    to_control, to_case = (
        (((test[:, top] - centre) / model.within_class_std_dev_) ** 2).sum(axis=1)
        for centre in model.centroids_
    )
    np.testing.assert_allclose(centroids.score_diagonal_lda(*split), (to_control - to_case) / 2)


def test_votes_follow_golubs_definition():
    # Each class has standard deviation 1, so the weights are half the shifts: 3, 2, 1, -1 and -2.
    shifts = np.array([6.0, 4, 2, -2, -4])
    controls = np.tile([[-1.0], [0], [1]], 5)
    votes = centroids.compute_votes(np.vstack([controls + shifts, controls]), np.arange(6) < 3, shifts[None])
    assert votes[0, 0] == pytest.approx(3 * 3 + 2 * 2 + 1 * 1 + 2 * 2)


def test_tuning_picks_the_parameter_that_predicts(split):
    chosen = tuning.tune_and_score(lambda _training, _is_case, test: test[:, [30, 40, 50, 0]], *split)
    np.testing.assert_array_equal(chosen, split[2][:, 0])


@pytest.mark.parametrize("name", peers.PEERS)
def test_peer_finds_a_shift_and_learns_nothing_from_test_samples(name, problem, tmp_path, monkeypatch):
    monkeypatch.setattr(forest, "TRIAL_TREES", 25)
    monkeypatch.setattr(forest, "TREES", 40)
    problem.expression.iloc[40, 0] = np.nan
    [scores] = peers.score_held_out(peers.PEERS[name], problem, tmp_path)
    assert metrics.compute_auc(scores, problem.is_case[40:]) > 0.9

    altered = problem.expression.copy()
    altered.iloc[45:] += 100
    [again] = peers.score_held_out(peers.PEERS[name], replace(problem, expression=altered), tmp_path)
    np.testing.assert_allclose(again[:5], scores[:5])
    assert not np.allclose(again[5:], scores[5:])


@pytest.mark.parametrize("scale", ["raw", "counts"])
def test_transform_removes_size_factor(scale):
    first, second = preparation.transform(np.array([[0.0, 10, 200], [0, 30, 600]]), scale)
    np.testing.assert_allclose(first, second)
    assert first[0] == 0 < first[1] < first[2]
