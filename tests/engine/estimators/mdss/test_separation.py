"""The scan over every size, the jackknife and the verification, against their naive twin."""

import numpy as np
import pytest

from phenosift.core.errors import Cancelled
from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss import separation
from phenosift_server.engine.estimators.mdss.fitting import fit_signature
from phenosift_server.engine.estimators.mdss.ranking import rank_genes
from phenosift_server.engine.estimators.mdss.separation import compute_resubstitution_curve
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.serialization import encode
from phenosift_server.jobs.threads import LocalPool
from tests.engine.estimators.mdss.simulation import CHOICES, build_training_set, fit_preset, simulate_cohort
from tests.naive import mdss as naive_mdss

PAPER = SelectionParameters.from_preset("paper")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Split small inputs into several batches too."""
    monkeypatch.setattr(separation, "_MIN_BLOCK_WIDTH", 1)


@pytest.mark.parametrize("distance", CHOICES["distance"])
@pytest.mark.parametrize("linkage", CHOICES["linkage"])
@pytest.mark.parametrize(("samples", "effect"), [(5, 1), (12, 1.5), (33, 0), (33, 2.5)])
def test_error_count_matches_scipy_at_every_size(samples, effect, linkage, distance):
    values, is_case = simulate_cohort(samples, samples, genes=150, effect=effect)
    data = build_training_set(values + 1000, is_case)
    parameters = SelectionParameters.from_preset("paper", linkage=linkage, distance=distance)
    ranking, sizes = rank_genes(data, parameters, TaskExecutor()), np.arange(3, 151)
    expected = np.array(
        [naive_mdss.count_errors(values[:, ranking.genes[:k]], is_case, linkage, distance) for k in sizes]
    )
    scan = separation.SizeScan(data, ranking, np.arange(150), parameters)
    for tolerance in (0, 2, samples):
        counts = np.concatenate(
            [counts for _, counts in scan.count_errors(sizes, tolerance, TaskExecutor())][::-1]
        )
        assert list(np.minimum(counts, tolerance + 1)) == list(np.minimum(expected, tolerance + 1))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"separation": "best"},
        {"separation": "best", "test": "signal_to_noise", "linkage": "complete", "max_genes": 5},
        {"test": "fold_change", "distance": "euclidean", "min_genes": 5},
    ],
    ids=str,
)
def test_signature_matches_naive_implementation(seed, changes):
    values, is_case = simulate_cohort(
        seed, samples=12, genes=24, effect=0.8 + seed / 5, missing=0.02 * (seed % 2)
    )
    subjects = np.arange(12) // (2 if seed % 3 == 0 else 1)
    signature = fit_preset(values, is_case, "paper", subjects, **changes)
    options = {name: value for name, value in changes.items() if name != "separation"}
    expected = naive_mdss.select_genes(values, is_case, subjects, tolerant="separation" in changes, **options)
    initial, index, overall = expected or ([], [], [])
    assert list(signature.candidates) == list(initial)
    assert list(signature.candidate_jackknife_index) == pytest.approx(list(index))
    assert list(signature.genes) == list(overall)
    assert bool(signature.empty_reason) == (expected is None)


def test_resubstitution_curve_matches_scipy():
    values, is_case = simulate_cohort(5, samples=40, genes=900, markers=30, effect=1)
    data = build_training_set(values, is_case)
    ranked = values[:, rank_genes(data, PAPER, TaskExecutor()).genes]
    sizes, correct_counts = compute_resubstitution_curve(data, PAPER, TaskExecutor())
    assert list(correct_counts) == [40 - naive_mdss.count_errors(ranked[:, :k], is_case) for k in sizes]


def test_outlier_fails_perfect_separation_but_not_best():
    values, is_case = simulate_cohort(0, samples=30, effect=4)
    values[np.flatnonzero(is_case)[0]] = values[~is_case][0] + 0.01 * values[0]
    empty_signature = fit_preset(values, is_case, "paper")
    assert "perfectly" in empty_signature.empty_reason
    assert list(empty_signature.score(values[:2, :0]).call) == [-1, -1]
    assert set(fit_preset(values, is_case, "paper", separation="best").genes) >= set(range(8))


def test_jackknife_removes_all_samples_of_subject():
    values, is_case = simulate_cohort(1, samples=24, genes=60, effect=3)
    subjects = np.arange(24)
    subjects[np.flatnonzero(is_case)[:6]] = 99
    values[subjects == 99, 30] += 20
    values[subjects != 99, 30] *= 0.01
    alone = fit_preset(values, is_case, test="fold_change", max_genes=8)
    together = fit_preset(values, is_case, subjects=subjects, test="fold_change", max_genes=8)
    assert alone.genes[0] == 30
    assert sorted(together.genes) == list(range(8))
    assert together.candidate_jackknife_index[0] == pytest.approx(100 * 18 / 19)


def test_duplicate_and_constant_samples_are_clustered():
    values, is_case = simulate_cohort(2, effect=4)
    values, is_case = np.repeat(values.round(), 2, axis=0), np.repeat(is_case, 2)
    assert len(fit_preset(values, is_case, "paper").genes) >= 8
    values[0] = 0.1
    _, correct_counts = compute_resubstitution_curve(
        build_training_set(values, is_case), PAPER, TaskExecutor()
    )
    assert correct_counts.max() >= 31


@pytest.mark.parametrize("distance", CHOICES["distance"])
@pytest.mark.parametrize("linkage", CHOICES["linkage"])
def test_within_class_ties_do_not_affect_separation(linkage, distance):
    values, is_case = simulate_cohort(6, samples=60, genes=80, markers=4, effect=100)
    values[:, :4], values[:, 4:] = 50 * np.sign(values[:, :4]), values[:, 4:] > 1
    parameters = SelectionParameters.from_preset("paper", linkage=linkage, distance=distance)
    assert set(
        compute_resubstitution_curve(build_training_set(values, is_case), parameters, TaskExecutor())[1]
    ) == {60}


def test_fit_is_independent_of_thread_count():
    data = build_training_set(*simulate_cohort(3, samples=20, genes=900))
    with LocalPool(2) as pool:
        threaded = fit_signature(data, PAPER, pool.create_executor())
    assert len(threaded.genes)
    assert encode(threaded) == encode(fit_signature(data, PAPER, TaskExecutor()))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_fit_raises_when_cancelled(preset):
    with pytest.raises(Cancelled):
        fit_signature(
            build_training_set(*simulate_cohort(4)),
            SelectionParameters.from_preset(preset),
            TaskExecutor(np.ones(1, np.uint8)),
        )
