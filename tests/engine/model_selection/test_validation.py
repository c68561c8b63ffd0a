"""Validation is honest: nothing leaks, and noise is not validated."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from phenosift.core.errors import Cancelled
from phenosift.core.matrix import Matrix
from phenosift_server import engine
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.model_selection.pipeline import Pipeline
from phenosift_server.engine.serialization import decode, encode
from phenosift_server.jobs.threads import LocalPool
from tests.engine.cohorts import (
    MARKERS,
    get_column,
    join_notes,
    make_config,
    make_design,
    make_matrix,
    simulate_cohort,
    slice_matrix,
    train_model,
    train_scorer,
)


def get_held_out(result):
    return result.tables["held_out"].to_pandas()


def test_real_difference_is_validated():
    result = train_model(*simulate_cohort(effect=3), repeats=5, permutations=39)
    validation = result.findings.validation
    assert (validation.verdict, validation.p_value, validation.permutations) == ("validated", 1 / 40, 39)
    assert validation.scheme == "stratified 5-fold × 5"
    assert validation.performance.auc_low < validation.performance.auc == validation.permutation_auc == 1
    assert max(get_column(result, "permutations", "auc")) < 1
    assert get_held_out(result).groupby("sample").size().tolist() == [5] * 24
    frequencies = dict(
        zip(
            get_column(result, "stability", "gene"),
            get_column(result, "stability", "chosen_share"),
            strict=True,
        )
    )
    assert [frequencies[gene] for gene in MARKERS] == [1] * 10
    assert min(frequencies.values()) < 0.5


@pytest.mark.slow
def test_noise_is_seldom_validated_and_its_test_stops_early():
    results = [
        train_model(*simulate_cohort(10, 10, genes=60, effect=0, seed=seed), permutations=39)
        for seed in range(20)
    ]
    validations = [result.findings.validation for result in results]
    assert sum(validation.verdict == "validated" for validation in validations) <= 2
    assert 0.4 < np.mean([validation.performance.auc for validation in validations]) < 0.6
    assert np.median([validation.permutations for validation in validations]) < 30


def test_too_few_permutations_cannot_validate():
    validation = train_model(*simulate_cohort(effect=4), permutations=18).findings.validation
    assert validation.verdict == "not_validated"
    assert "Too few permutations" in validation.reason


@pytest.mark.parametrize("parameters", [{}, {"discover": True}, {"leave_one_out": True}, {"folds": 8}])
def test_validation_does_not_change_the_model(parameters):
    matrix, labels = simulate_cohort(effect=1)
    skipped = train_model(matrix, labels, validate=False, **parameters)
    assert skipped.findings.validation.verdict == "not_run"
    assert skipped.tables["held_out"].num_rows == 0
    assert engine.encode_predictor(skipped.predictor) == engine.encode_predictor(
        train_model(matrix, labels, repeats=2, **parameters).predictor
    )


@pytest.mark.parametrize("parameters", [{}, {"folds": 8}])
def test_held_out_sample_does_not_affect_its_folds_calibration(parameters):
    matrix, labels = simulate_cohort(effect=1.5)
    before = get_held_out(train_model(matrix, labels, **parameters))
    matrix.values[0, :10] = matrix.values[23, :10]
    after = get_held_out(train_model(matrix, labels, **parameters))
    is_fold_member = (before["fold"] == before["fold"][0]) & (before["sample"] != "s000")
    assert before[is_fold_member].equals(after[is_fold_member])
    assert (before["probability"] != after["probability"])[~is_fold_member].all()


@pytest.mark.slow
def test_catalog_on_a_signature_refits_the_selection_in_each_fold():
    honest, leaky = [], []
    for seed in range(3):
        matrix, labels = simulate_cohort(effect=0, genes=2000, seed=seed)
        genes = tuple(train_model(matrix, labels, validate=False).findings.contrasts[0].genes)
        for select, aucs in [(True, honest), (False, leaky)]:
            result = train_model(matrix, labels, select=select, discover=True, genes=genes)
            assert set(result.findings.contrasts[0].genes) <= set(genes)
            aucs.append(result.findings.validation.performance.auc)
    assert np.mean(honest) < 0.7 < 0.9 < np.mean(leaky)


def test_probabilities_are_calibrated_on_fresh_samples():
    model = train_scorer(*simulate_cohort(40, 80, effect=0.8))
    probabilities = np.array(
        model.classify(simulate_cohort(500, 1000, effect=0.8, seed=1)[0]).probability, float
    )
    is_case = np.arange(1500) < 500
    for low, high in [(0, 0.2), (0.2, 0.6), (0.6, 1)]:
        within = (probabilities > low) & (probabilities <= high)
        assert is_case[within].mean() == pytest.approx(probabilities[within].mean(), abs=0.1)


def test_calls_follow_the_reported_threshold():
    matrix, labels = simulate_cohort(8, 16, effect=1)
    fresh, _ = simulate_cohort(100, 100, effect=1, seed=1)
    for tune in (True, False):
        result = train_model(matrix, labels, tune_threshold=tune)
        threshold, calls = (
            result.findings.contrasts[0].threshold,
            engine.ModelScorer(result.predictor).classify(fresh),
        )
        assert (threshold != 0) == tune
        assert calls.call == ["tumor" if score > threshold else "normal" for score in calls.score]


def test_seed_fixes_the_folds():
    matrix, labels = simulate_cohort()
    folds = [get_column(train_model(matrix, labels, seed=seed), "held_out", "fold") for seed in (0, 0, 1)]
    assert folds[0] == folds[1] != folds[2]


class CheckpointingExecutor(TaskExecutor):
    """Passes every staged result through its encoding, as a resumed run does."""

    def __init__(self):
        super().__init__()
        self.stages = []

    def map(self, task, shared, items, *, stage=None):
        results = super().map(task, shared, items)
        if stage is None:
            return results
        self.stages.append((stage, len(items)))
        return (decode(encode(result), task.__annotations__["return"]) for result in results)


def test_threads_and_stored_results_change_nothing():
    matrix, labels = simulate_cohort(effect=0.5)
    serial, checkpointing = train_model(matrix, labels, permutations=40), CheckpointingExecutor()
    with LocalPool(3) as pool:
        for executor in (pool.create_executor(), checkpointing):
            other = train_model(matrix, labels, executor, permutations=40)
            assert (other.findings, other.tables) == (serial.findings, serial.tables)
    assert checkpointing.stages == [("cross-validation", 20), ("permutations", 40)]


def test_run_that_overwrites_its_matrix_gives_the_same_result():
    matrix, labels = simulate_cohort(scale="raw")
    order = np.random.default_rng(0).permutation(len(matrix.samples))
    genes = (*matrix.genes[:-1], matrix.genes[0])
    shuffled = Matrix(matrix.values[order], tuple(matrix.samples[row] for row in order), genes)
    del labels["s003"], labels["s020"]
    original_values, arguments = (
        shuffled.values.copy(),
        (make_design(labels), make_config(permutations=0), TaskExecutor()),
    )
    kept = engine.train_model(shuffled, *arguments)
    np.testing.assert_array_equal(shuffled.values, original_values)
    overwritten = engine.train_model(shuffled, *arguments, overwrite=True)
    assert (overwritten.findings, overwritten.tables) == (kept.findings, kept.tables)
    assert not np.array_equal(shuffled.values, original_values)


def test_run_can_be_cancelled():
    with pytest.raises(Cancelled):
        train_model(*simulate_cohort(), TaskExecutor(np.ones(1, np.uint8)))


def test_planted_subgroup_beats_permuted_labels_and_a_chance_pattern_does_not():
    def compute_best_p(values):
        matrix = make_matrix(values)
        labels = dict(zip(matrix.samples, ["tumor"] * 10 + ["normal"] * 20, strict=True))
        parameters = {"leave_one_out": False, "permutations": 19, "delta": 0.12, "max_p": 1.0}
        result = train_model(matrix, labels, preset="paper", select=False, discover=True, **parameters)
        return min(get_column(result, "patterns", "permutation_p"))

    random = np.random.default_rng(0)
    values = random.normal(size=(30, 60))
    assert compute_best_p(values) > 0.1
    values[:7, :15] = random.normal(1, 0.03, (7, 15))
    assert compute_best_p(values) == 1 / 20


def simulate_replicates(seed):
    """Twelve subjects with three near copies each, and no difference between the classes."""
    matrix, _ = simulate_cohort(6, 6, effect=0, seed=seed)
    noise = np.random.default_rng(seed).normal(0, 0.05, (36, 300))
    matrix = make_matrix(np.repeat(matrix.values, 3, axis=0) + noise)
    labels = dict(zip(matrix.samples, ["tumor"] * 18 + ["normal"] * 18, strict=True))
    return matrix, labels, {sample: f"p{row // 3}" for row, sample in enumerate(matrix.samples)}


def test_groups_keep_replicates_from_validating_noise():
    matrix, labels, groups = simulate_replicates(0)
    independent = make_design(labels, groups={sample: sample for sample in labels})
    assert train_model(matrix, independent, permutations=19).findings.validation.verdict == "validated"
    grouped = train_model(matrix, make_design(labels, groups=groups), permutations=19, repeats=2)
    assert grouped.findings.validation.verdict == "not_validated"
    table = get_held_out(grouped)
    assert (table.groupby([table["sample"].map(groups), "repeat"])["fold"].nunique() == 1).all()
    alone = train_model(matrix, make_design(labels, groups=groups), leave_one_out=True)
    assert alone.findings.validation.scheme == "leave-one-subject-out"
    assert get_held_out(alone).groupby("fold").size().tolist() == [3] * 12


def test_every_fit_gets_whole_subjects_for_its_jackknife(monkeypatch):
    matrix, labels, groups = simulate_replicates(0)
    training_sets, fit = [], Pipeline.fit
    monkeypatch.setattr(
        Pipeline, "fit", lambda *args, **named: training_sets.append(args[1]) or fit(*args, **named)
    )
    train_model(matrix, make_design(labels, groups=groups), permutations=3)
    assert len(training_sets) == 1 + 15 + (1 + 3) * 5
    for training in training_sets:
        assert (training.subjects.reshape(-1, 3) == training.rows[::3, None] // 3).all()
        assert (training.is_case.reshape(-1, 3) == training.is_case[::3, None]).all()


def test_paired_design_is_validated():
    matrix, labels = simulate_cohort(effect=3)
    groups = {sample: f"p{row % 12}" for row, sample in enumerate(matrix.samples)}
    assert (
        train_model(matrix, make_design(labels, groups=groups), permutations=19).findings.validation.verdict
        == "validated"
    )


def test_duplicate_samples_are_held_out_together_by_default():
    matrix, labels = simulate_cohort()
    matrix.values[1] = matrix.values[0]
    result = train_model(matrix, labels, repeats=3)
    assert "held out together: 's000', 's001'" in join_notes(result)
    assert (get_held_out(result).query("sample <= 's001'").groupby("repeat")["fold"].nunique() == 1).all()


def test_batch_that_coincides_with_class_withholds_the_verdict():
    matrix, labels = simulate_cohort(effect=4)
    batches = {sample: f"day{row // 6}" for row, sample in enumerate(matrix.samples)}
    result = train_model(matrix, make_design(labels, batches=batches), permutations=19)
    assert "'day0' has 0 'normal', 6 'tumor'; 'day1'" in join_notes(result)
    assert result.findings.validation.verdict == "not_validated"
    assert "confounded" in result.findings.validation.reason
    balanced = {sample: f"day{row % 2}" for row, sample in enumerate(matrix.samples)}
    assert (
        train_model(
            matrix, make_design(labels, batches=balanced), permutations=19
        ).findings.validation.verdict
        == "validated"
    )


def test_batch_effect_that_correlates_with_class_is_not_validated():
    matrix, _ = simulate_cohort(20, 20, effect=4)
    batches = dict(zip(matrix.samples, "a" * 20 + "b" * 20, strict=True))
    labels = dict(
        zip(matrix.samples, ["normal"] * 2 + ["tumor"] * 18 + ["normal"] * 18 + ["tumor"] * 2, strict=True)
    )
    verdicts = [
        train_model(
            matrix, make_design(labels, batches=annotation), permutations=19
        ).findings.validation.verdict
        for annotation in ({}, batches)
    ]
    assert verdicts == ["validated", "not_validated"]


def four_classes(seed):
    matrix, _ = simulate_cohort(16, 16, effect=0, seed=seed)
    for number in range(3):
        matrix.values[8 * number : 8 * number + 8, 10 * number : 10 * number + 10] += 2
    return matrix, dict(zip(matrix.samples, np.repeat(list("ABCD"), 8).tolist(), strict=True))


@pytest.mark.parametrize(
    ("cases", "control", "contrasts", "names"),
    [
        ((), "", [(case, f"not {case}", 24) for case in "ABCD"], "ABCD"),
        ((), "D", [(case, "D", 8) for case in "ABC"], "ABCD"),
        (("A", "B"), ("D", "C"), [(case, "C or D", 16) for case in "AB"], ["A", "B", "C or D", "C or D"]),
        (("B", "A"), "", [("A", "not A", 24), ("B", "not B", 24)], ["A", "B", "not A or B", "not A or B"]),
    ],
)
def test_several_cases_give_one_call_for_each_sample(cases, control, contrasts, names):
    matrix, labels = four_classes(0)
    result = train_model(matrix, make_design(labels, cases, control), permutations=19)
    assert [
        (validation.case, validation.control, validation.control_count)
        for validation in result.findings.contrasts
    ] == contrasts
    assert result.findings.validation.verdict == "validated"
    assert min(validation.performance.auc for validation in result.findings.contrasts) > 0.8
    model, (fresh, truth) = engine.ModelScorer(result.predictor), four_classes(1)
    calls = model.classify(fresh)
    assert np.mean(np.array(calls.call) == np.repeat(list(names), 8)) > 0.9
    assert list(calls.case_scores) == [case for case, _, _ in contrasts]
    assert calls.score[0] == calls.case_scores["A"][0]
    assert calls.probability[0] == calls.case_probabilities["A"][0]
    totals = np.sum(list(calls.case_probabilities.values()), axis=0)
    assert totals == pytest.approx(1) if len(contrasts) == 4 else totals.max() < 1 + 1e-12
    assert calls.probability[0] == model.classify(slice_matrix(fresh, [0])).probability[0]
    assert model.evaluate(fresh, truth).performance.accuracy > 0.9


@pytest.mark.slow
def test_run_allocates_one_matrix():
    matrix, labels = simulate_cohort(120, 120, genes=20_000, scale="counts")
    values = matrix.values.copy()
    values.flags.writeable = False
    train_model(*simulate_cohort(), validate=False)
    tracemalloc.start()
    train_model(replace(matrix, values=values), labels, validate=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * values.nbytes
