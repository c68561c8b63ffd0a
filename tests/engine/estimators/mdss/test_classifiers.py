"""The classifiers against SciPy and scikit-learn, and every test with every classifier."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.classifiers import train_classifier
from phenosift_server.engine.estimators.mdss.separation import compute_resubstitution_curve
from phenosift_server.engine.executor import TaskExecutor
from tests.engine.estimators.mdss.simulation import CHOICES, build_training_set, fit_preset, simulate_cohort
from tests.engine.estimators.round_trip import store_and_load
from tests.naive import mdss as naive_mdss


def train_on_simulated_data(genes=12, **changes):
    """A classifier, the 31 overlapping samples it was trained on, their labels, and 40 new samples."""
    values, is_case = simulate_cohort(0, samples=71, genes=genes, effect=0.8)
    train_samples, labels = values[:31], is_case[:31]
    return (
        train_classifier(train_samples, labels, np.ones(genes), SelectionParameters(**changes)),
        train_samples,
        labels,
        values[31:],
    )


@pytest.mark.parametrize("distance", CHOICES["distance"])
@pytest.mark.parametrize("linkage", CHOICES["linkage"])
def test_clustering_calls_match_naive_implementation(linkage, distance):
    model, train_samples, is_case, test_samples = train_on_simulated_data(
        classifier="clustering", linkage=linkage, distance=distance
    )
    scores = model.score(test_samples)
    assert list(scores.call) == [
        naive_mdss.classify_sample(train_samples, is_case, sample, linkage, distance)
        for sample in test_samples
    ]
    distances = cdist(test_samples, train_samples, naive_mdss.METRICS[distance]) / (
        12**0.5 if distance == "euclidean" else 1
    )
    assert scores.score == pytest.approx(
        distances[:, ~is_case].mean(axis=1) - distances[:, is_case].mean(axis=1)
    )


@pytest.mark.parametrize("distance", CHOICES["distance"])
@pytest.mark.parametrize("neighbours", [1, 3, 7])
def test_knn_matches_scikit_learn(neighbours, distance):
    model, train_samples, is_case, test_samples = train_on_simulated_data(
        classifier="neighbours", neighbours=neighbours, distance=distance
    )
    peer = KNeighborsClassifier(neighbours, metric=naive_mdss.METRICS[distance]).fit(train_samples, is_case)
    assert list(model.score(test_samples).score > 0) == list(peer.predict(test_samples))
    assert list(model.score_training_samples() > 0) == list(peer.predict(None))


@pytest.mark.parametrize("cost", [0.3, 1.0, 100.0])
def test_svm_matches_libsvm(cost):
    model, train_samples, is_case, test_samples = train_on_simulated_data(classifier="svm", svm_cost=cost)
    centre, spread = train_samples.mean(axis=0), train_samples.std(axis=0) * 12**0.5
    peer = SVC(kernel="linear", C=cost, class_weight="balanced", tol=1e-7).fit(
        (train_samples - centre) / spread, is_case
    )
    assert model.score(test_samples).score == pytest.approx(
        peer.decision_function((test_samples - centre) / spread), abs=1e-3
    )


def test_votes_are_weighted_by_signal_to_noise():
    model, train_samples, is_case, test_samples = train_on_simulated_data(classifier="voting")
    weights, _ = naive_mdss.run_gene_tests("signal_to_noise", train_samples, is_case)
    case, control = train_samples[is_case].mean(axis=0), train_samples[~is_case].mean(axis=0)
    votes = (test_samples - (case + control) / 2) @ weights
    assert model.score(test_samples).score == pytest.approx(2 * votes / ((case - control) @ weights))


@pytest.mark.parametrize("genes", [12, 60])
@pytest.mark.parametrize("shrinkage", [0.1, 1.0])
def test_lda_solves_shrunken_covariance_and_clips_outliers(genes, shrinkage):
    model, train_samples, is_case, test_samples = train_on_simulated_data(genes, shrinkage=shrinkage)
    case, control = train_samples[is_case].mean(axis=0), train_samples[~is_case].mean(axis=0)
    covariance = np.cov(train_samples - np.where(is_case[:, None], case, control), rowvar=False, ddof=2)
    variance = (29 * covariance.diagonal() + 3 * np.median(covariance.diagonal())) / 32
    weights = np.linalg.solve((1 - shrinkage) * covariance + shrinkage * np.diag(variance), case - control)
    assert model.weights == pytest.approx(2 * weights / (weights @ (case - control)))
    assert model.score(np.array([control, case])).score == pytest.approx([-1, 1])
    test_samples[:2, 0] = 10, 1e9
    assert model.compute_contributions(test_samples)[0, 0] == model.compute_contributions(test_samples)[1, 0]


@pytest.mark.parametrize("separation", CHOICES["separation"])
@pytest.mark.parametrize("classifier", CHOICES["classifier"])
@pytest.mark.parametrize("test", CHOICES["test"])
def test_every_gene_test_works_with_every_classifier(test, classifier, separation):
    values, is_case = simulate_cohort(1, samples=30, genes=20, effect=4, missing=0.03)
    values[:, 10] = 0.1
    values[:, 11] = np.nan
    values[:, 12] = np.where(is_case, 2.0, 0.0)
    values[is_case, 13] = np.nan
    options = {"test": test, "classifier": classifier, "separation": separation, "max_genes": 9}
    signature = store_and_load(fit_preset(values[:20], is_case[:20], **options))
    assert len(set(signature.genes) & {*range(8), 12}) >= 8
    assert not {10, 11, 13} & set(signature.candidates)
    assert np.isfinite([*signature.candidate_statistic, *signature.candidate_jackknife_index]).all()
    test_samples = values[20:, signature.genes]
    scores = signature.score(test_samples).score
    assert list(scores > 0) == list(is_case[20:])
    assert list(scores) == [signature.score(sample[None]).score[0] for sample in test_samples]
    assert signature.compute_contributions(test_samples).sum(axis=1) == pytest.approx(scores)


@pytest.mark.parametrize("classifier", CHOICES["classifier"])
@pytest.mark.parametrize("test", CHOICES["test"])
@pytest.mark.filterwarnings("error")
def test_two_samples_per_class_with_ties_give_finite_scores(test, classifier):
    is_case = np.array([True, False, True, False])
    for seed in range(5):
        values = np.random.default_rng(seed).integers(0, 2, (4, 30)).astype(float)
        signature = fit_preset(
            values, is_case, test=test, classifier=classifier, min_genes=1, max_genes=1 + seed
        )
        assert np.isfinite(signature.score(values[:, signature.genes]).score).all()
        assert signature.score(values[:0, signature.genes]).score.shape == (0,)


@pytest.mark.parametrize("classifier", CHOICES["classifier"])
def test_resubstitution_curve_spans_ranking(classifier):
    data = build_training_set(*simulate_cohort(2, genes=300, effect=4))
    sizes, correct_counts = compute_resubstitution_curve(
        data, SelectionParameters(classifier=classifier, max_genes=0), TaskExecutor()
    )
    assert list(sizes[:98]) == list(range(3, 101))
    assert sizes[-1] == 300
    assert correct_counts[sizes == 8] == 16
