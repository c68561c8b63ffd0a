import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import phenosift
from phenosift.sklearn import PatternClassifier, SignatureClassifier, SignatureSelector
from tests.programs import ROOT
from tests.readers.support import raises_reason

DATA = phenosift.simulate(60, 200)
X, Y = DATA.expression, DATA.samples["outcome"]


def get_expected_failures(estimator):
    if isinstance(estimator, SignatureClassifier) and estimator.min_genes is None:
        return {"check_classifiers_train": "its data has 2 features, and min_genes is 3"}
    return {}


@pytest.mark.slow
@parametrize_with_checks(
    [SignatureSelector(), SignatureClassifier(), SignatureClassifier(min_genes=1), PatternClassifier()],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_selector_works_in_a_pipeline_and_names_its_output():
    pipeline = make_pipeline(SignatureSelector(max_genes=10), LogisticRegression()).set_output(
        transform="pandas"
    )
    selector = pipeline.fit(X, Y)[0]
    pd.testing.assert_frame_equal(
        selector.transform(X), X.loc[:, X.columns.isin(selector.genes_.index)], check_names=False
    )
    assert len(selector.genes_) == 10
    assert pipeline.score(X, Y) > 0.9


@pytest.mark.slow
def test_grid_search_sets_parameters():
    search = GridSearchCV(SignatureClassifier(), {"max_genes": [3, 30]}, cv=3, scoring="roc_auc").fit(X, Y)
    assert search.best_params_ == {"max_genes": 30}


@pytest.mark.slow
def test_cross_validation_in_two_processes_equals_one():
    scores = [
        cross_val_score(PatternClassifier(), X, Y, cv=3, scoring="roc_auc", n_jobs=job_count)
        for job_count in (2, 1)
    ]
    np.testing.assert_array_equal(*scores)
    assert scores[0].mean() > 0.85


@pytest.mark.slow
def test_pickled_classifier_predicts_the_same_whichever_class_is_the_case():
    fitted = clone(SignatureClassifier(case="relapse")).fit(X, Y)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X)
    )
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 0], fitted.model_.classify(X)["probability"])
    assert (SignatureClassifier().fit(X, Y).predict(X) == fitted.predict(X)).all()


def test_classes_with_equal_label_keys_stay_distinct():
    labels = Y.map({"relapse": "NA", "remission": "na"})
    assert SignatureClassifier().fit(X, labels).score(X, labels) > 0.9


def test_every_value_of_y_is_a_class():
    labels = Y.map({"relapse": "unknown", "remission": "tumor"})
    labels[(labels == "tumor") & (np.arange(len(Y)) % 2 == 0)] = "tumour"
    classifier = SignatureClassifier().fit(X, labels)
    assert [contrast.case for contrast in classifier.model_.contrasts] == ["tumor", "tumour", "unknown"]
    assert np.mean(classifier.predict(X)[labels == "unknown"] == "unknown") > 0.8


def test_unscored_sample_gets_class_priors_and_a_warning():
    with pytest.warns(UserWarning, match="class priors"):
        assert SignatureClassifier().fit(X, Y).predict_proba(X.iloc[:1] * np.nan).tolist() == [[0.4, 0.6]]


def test_data_on_another_scale_is_rejected():
    fitted = SignatureClassifier().fit(X, Y)
    with pytest.raises(phenosift.InvalidInput) as caught:
        fitted.predict(100 * 2**X)
    assert caught.value.reason == "SAMPLE_NOT_SCORED"


@pytest.mark.slow
def test_repeated_gene_ids_are_averaged():
    repeated = pd.concat([X - 0.25, X + 0.25], axis=1)
    expected = SignatureClassifier().fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(
        SignatureClassifier().fit(repeated, Y).predict_proba(repeated), expected, atol=1e-6
    )


@pytest.mark.slow
def test_selector_keeps_every_column_of_a_repeated_gene():
    repeated = pd.concat([X, X], axis=1)
    pipeline = make_pipeline(SignatureSelector(max_genes=5), LogisticRegression())
    assert pipeline.set_output(transform="pandas").fit(repeated, Y)[0].transform(repeated).shape == (60, 10)
    assert cross_val_score(pipeline, repeated, Y, cv=2).mean() > 0.7


@pytest.mark.slow
def test_sample_annotation_is_not_selected():
    features = X.assign(tumor_size_cm=(Y == "relapse") * 3 + X.iloc[:, 0] / 10)
    with pytest.warns(UserWarning, match="tumor_size_cm"):
        selector = SignatureSelector().fit(features, Y)
    assert list(selector.get_feature_names_out()) == list(
        SignatureSelector().fit(X, Y).get_feature_names_out()
    )


def test_non_detection_is_a_missing_value():
    features = X.astype(object)
    features.iloc[0, 0] = "Undetermined"
    with pytest.warns(UserWarning, match="Non-detections"):
        assert SignatureClassifier().fit(features, Y).score(features, Y) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("estimator_type", [SignatureClassifier, PatternClassifier])
def test_sample_with_too_many_missing_genes_gets_class_priors(estimator_type):
    fitted = estimator_type(case="relapse").fit(X, Y)
    genes, features = fitted.model_.gene_ids, X.copy()
    features.loc["P001", genes[:-2]], features.loc["P002", genes[:-2]] = np.nan, 0
    features.loc["P003", genes[-1]], features.loc["P004", genes[-1]] = np.nan, 0
    with pytest.warns(UserWarning, match="2 declined"):
        probabilities = fitted.predict_proba(features)
    assert probabilities[:2].tolist() == [[0.4, 0.6]] * 2
    np.testing.assert_allclose(probabilities[2:], fitted.predict_proba(X)[2:], atol=0.1)


def test_counts_model_does_not_predict_from_tpm():
    directory = ROOT / "tests/cases/tpm-scored-by-counts-model"
    training = phenosift.read(directory / "train_counts.tsv.gz", directory / "samples.csv")
    fitted = SignatureClassifier().fit(training.expression, training.samples.iloc[:, 0])
    tpm = phenosift.read(directory / "new_tpm.tsv.gz").expression[training.expression.columns]
    with raises_reason("SAMPLE_NOT_SCORED"):
        fitted.predict(tpm)
    with pytest.warns(UserWarning, match="class priors"):
        fitted.predict(tpm.iloc[:1])


def test_reference_genes_remove_a_sample_offset():
    fitted = clone(SignatureClassifier(reference_genes=["G0001", "G0002"])).fit(X, Y)
    assert fitted.model_.reference_genes == ["G0001", "G0002"]
    np.testing.assert_allclose(fitted.predict_proba(X + 1), fitted.predict_proba(X), atol=1e-9)
