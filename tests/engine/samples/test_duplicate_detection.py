"""One measurement under two names is recognised, and two measurements are not taken for one."""

from dataclasses import replace

import numpy as np
import pytest

from phenosift_server import engine
from phenosift_server.engine.samples.duplicate_detection import find_duplicates
from tests.engine.cohorts import make_matrix, simulate_cohort, slice_matrix, train_model, train_scorer

MATRIX, LABELS = simulate_cohort(genes=600, effect=0)
RESAVED = {
    "rounded": lambda values: values.round(2),
    "single precision": lambda values: values.astype(np.float32),
    "another base, brighter": lambda values: values * np.log(2) + 1,
    "unlogged and rounded": lambda values: np.exp2(values).round(),
    "with gaps": lambda values: np.where(np.arange(600) % 11 == 0, np.nan, values),
}


@pytest.mark.parametrize("name", RESAVED)
def test_resaved_sample_is_a_duplicate(name):
    resaved = make_matrix(RESAVED[name](MATRIX.values), "other")
    both = make_matrix(np.vstack([MATRIX.values, resaved.values]))
    assert {tuple(pair) for pair in find_duplicates(both, np.arange(48))} == {(i, i + 24) for i in range(24)}
    assert engine.share_samples(MATRIX, resaved)
    assert engine.share_samples(slice_matrix(resaved, columns=slice(100, 200)), MATRIX)


@pytest.mark.parametrize("noise", [0, 0.001, 0.01, 0.1, 1])
@pytest.mark.parametrize("genes", [50, 600])
def test_samples_of_a_tight_class_are_no_duplicates(noise, genes):
    random = np.random.default_rng(0)
    values = np.repeat(random.uniform(-10, 10, (6, genes)), 10, axis=0)
    values += random.normal(0, noise, values.shape) + random.normal(size=(60, 1))
    assert find_duplicates(make_matrix(values), np.arange(60)) == []


def test_rescaled_sparse_counts_are_duplicates():
    counts = np.random.default_rng(0).poisson(0.5, (20, 2000))
    both = make_matrix(np.vstack([counts, np.log1p(counts / counts.mean(axis=1, keepdims=True))]))
    assert {tuple(pair) for pair in find_duplicates(both, np.arange(40))} == {(i, i + 20) for i in range(20)}


def test_very_sparse_samples_are_duplicates_only_if_equal():
    values = np.random.default_rng(0).poisson(0.02, (40, 300))
    values[7] = values[3]
    assert find_duplicates(make_matrix(values), np.arange(40)) == [[3, 7]]


def test_rounded_duplicates_do_not_make_noise_predictable():
    both = make_matrix(np.vstack([MATRIX.values, MATRIX.values.round(3)]))
    labels = dict(zip(both.samples, [*LABELS.values()] * 2, strict=True))
    validation = train_model(both, labels, permutations=19).findings.validation
    assert validation.verdict == "not_validated"
    assert validation.performance.auc < 0.75


def test_evaluation_notes_duplicates_and_shared_ids_of_training_samples():
    model = train_scorer(MATRIX, LABELS)
    copies = slice_matrix(make_matrix(MATRIX.values.round(3), "other"), columns=slice(590))
    note = model.evaluate(copies, dict(zip(copies.samples, LABELS.values(), strict=True))).notes[0]
    assert "resubstitution" in note
    (note,) = model.evaluate(*simulate_cohort(genes=600, seed=1)).notes
    assert "24 of these samples have the id of a training sample" in note
    assert not model.evaluate(*simulate_cohort(genes=600, seed=1, prefix="new")).notes


def test_row_numbers_of_arrays_are_no_ids():
    numbers = tuple(map(str, range(24)))
    first, second = (replace(simulate_cohort(seed=seed)[0], samples=numbers) for seed in (0, 1))
    labels = dict(zip(numbers, LABELS.values(), strict=True))
    assert not train_scorer(first, labels).evaluate(second, labels).notes
