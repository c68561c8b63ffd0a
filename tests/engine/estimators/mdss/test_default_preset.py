"""The `default` preset: what it promises of any data, and its accuracy on public cohorts."""

import tracemalloc

import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.accuracy.metrics import compute_auc
from phenosift.core.errors import InvalidInput
from phenosift.core.parameters.preprocessing import PreprocessingParameters
from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.fitting import fit_signature
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.serialization import encode
from tests.engine.cohorts import preprocess_values
from tests.engine.estimators.mdss.simulation import CHOICES, build_training_set, fit_preset, simulate_cohort

DEFAULT = SelectionParameters()


def test_signature_is_stable_subset_of_initial_set():
    signature = fit_preset(*simulate_cohort(0, samples=40, genes=2000, markers=80))
    assert len(signature.genes) == 50 < len(signature.candidates)
    assert signature.genes.max() < 80
    assert list(signature.genes) == list(signature.candidates[signature.candidate_jackknife_index == 100])
    assert (np.diff(np.abs(signature.candidate_statistic)) <= 0).all()


def test_strong_markers_exclude_noise_genes():
    assert sorted(fit_preset(*simulate_cohort(0, samples=40, genes=2000, effect=4)).genes) == list(range(8))


def test_markers_are_recovered_under_latent_factor():
    values, is_case = simulate_cohort(1, samples=60, genes=2000, markers=20, effect=1.2)
    values[:, -300:] += 2 * (np.random.default_rng(11).normal(size=60) + is_case)[:, None]
    counts = {
        test: (fit_preset(values, is_case, test=test).genes < 20).sum()
        for test in ("adjusted_t", "moderated_t")
    }
    assert counts["adjusted_t"] == 20 > counts["moderated_t"]


def test_class_difference_along_latent_factor_is_kept():
    values, is_case = simulate_cohort(2, samples=260, genes=2000, markers=0)
    values[:, :100] += (np.random.default_rng(2).normal(size=260) + 2 * is_case)[:, None]
    signature = fit_preset(values[:60], is_case[:60])
    assert compute_auc(signature.score(values[60:, signature.genes]).score, is_case[60:]) > 0.85


def test_fit_is_invariant_to_sample_and_gene_order():
    values, is_case = simulate_cohort(3, samples=40, genes=800, missing=0.01)
    rng = np.random.default_rng(3)
    rows, genes = rng.permutation(40), rng.permutation(800)
    plain, shuffled = fit_preset(values, is_case), fit_preset(values[rows][:, genes], is_case[rows])
    assert list(genes[shuffled.genes]) == list(plain.genes)
    assert shuffled.classifier.weights == pytest.approx(plain.classifier.weights)


@pytest.mark.parametrize("step", [2, 10])
@pytest.mark.parametrize("test", CHOICES["test"])
def test_only_the_training_rows_and_genes_are_read(test, step):
    values, is_case = simulate_cohort(4, samples=45, genes=1500, missing=0.01)
    rows, genes = np.arange(5, 45), np.arange(0, 1500, step)
    corrupted = np.full(values.shape, 1e6)
    corrupted[np.ix_(rows, genes)] = values[np.ix_(rows, genes)]
    corrupted.flags.writeable = False
    parameters = SelectionParameters(test=test)
    first, second = (
        fit_signature(
            build_training_set(matrix, is_case[rows], rows=rows, genes=genes), parameters, TaskExecutor()
        )
        for matrix in (values, corrupted)
    )
    assert encode(first) == encode(second)
    assert set(first.genes) <= set(genes)


def test_annotation_does_not_change_classifier():
    data = build_training_set(*simulate_cohort(5, samples=30, genes=700))
    full, unannotated = (
        fit_signature(data, DEFAULT, TaskExecutor(), annotate=annotate) for annotate in (True, False)
    )
    assert list(unannotated.genes) == list(full.genes)
    assert encode(unannotated.classifier) == encode(full.classifier)


@pytest.mark.parametrize("test", CHOICES["test"])
@pytest.mark.parametrize("varying", [0, 2, 3])
def test_signature_requires_three_variable_genes(varying, test):
    values, is_case = simulate_cohort(6)
    values[:, varying:] = 0.1
    signature = fit_preset(values, is_case, test=test)
    assert len(signature.genes) == (3 if varying == 3 else 0)
    assert (f"Only {varying} genes vary" in signature.empty_reason) == (varying < 3)


def test_max_genes_below_min_genes_is_rejected():
    with pytest.raises(InvalidInput, match=r"max_genes.*5.*min_genes.*6") as error:
        SelectionParameters(min_genes=6, max_genes=5)
    assert error.value.reason == "PARAMETER_OUT_OF_RANGE"


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_matrix_is_not_copied(preset):
    values, is_case = simulate_cohort(7, samples=300, genes=20_000, markers=0)
    fit_preset(values[:, :100], is_case, preset)  # loads the kernels
    tracemalloc.start()
    fit_preset(values, is_case, preset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2


def load_preprocessed(name, directory):
    data = datasets.load(name, directory)
    return preprocess_values(data.expression.to_numpy(copy=True), PreprocessingParameters())[0], data.samples


def test_golub_test_set_has_at_most_two_errors(public_data):
    values, samples = load_preprocessed("golub", public_data)
    is_case, train_samples = (
        (samples.label == "AML").to_numpy(bool),
        (samples.split == "train").to_numpy(bool),
    )
    signature = fit_preset(values[train_samples], is_case[train_samples])
    calls = signature.score(values[~train_samples][:, signature.genes]).score > 0
    assert len(calls) == 34
    assert (calls != is_case[~train_samples]).sum() <= 2


def test_prostate_signature_generalizes_to_external_cohort(public_data):
    (singh, train_samples), (welsh, test_samples) = (
        load_preprocessed(name, public_data) for name in ("singh_prostate", "welsh_prostate")
    )
    signature = fit_preset(singh, (train_samples.label == "Tumor").to_numpy(bool))
    assert (
        compute_auc(
            signature.score(welsh[:, signature.genes]).score, (test_samples.label == "Tumor").to_numpy(bool)
        )
        >= 0.95
    )
