"""New samples: scored rightly, or declined with a reason."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.metrics import roc_auc_score

from phenosift.core.errors import InvalidInput, NotFound
from phenosift.core.matrix import Matrix
from phenosift.core.schemas import EXPLANATION
from phenosift_server import engine
from phenosift_server.engine.model.stored_format import decode_predictor, encode_predictor
from tests.engine.cohorts import (
    make_design,
    make_matrix,
    replace_values,
    simulate_cohort,
    slice_matrix,
    train_model,
    train_scorer,
)

SCALES = ["log", "raw", "counts"]


@cache
def get_trained_model(scale="log", discover=False):
    """A model, its genes, and a new cohort with its labels."""
    shape = {"scale": scale, "genes": 1000, "effect": 3}
    result = train_model(
        *simulate_cohort(20, 20, **shape), validate=False, select=not discover, discover=discover
    )
    model = engine.ModelScorer(decode_predictor(encode_predictor(result.predictor)))
    return model, list(result.findings.contrasts[0].genes), *simulate_cohort(seed=1, prefix="new", **shape)


def are_all_declined(calls, words):
    return all(
        call is None and words in reason for call, reason in zip(calls.call, calls.reason, strict=True)
    )


@pytest.mark.parametrize("discover", [False, True])
@pytest.mark.parametrize("scale", SCALES)
def test_sample_scores_the_same_alone_among_others_and_in_any_gene_order(scale, discover):
    model, _, new_samples, labels = get_trained_model(scale, discover)
    together = model.classify(new_samples)
    assert together.call == list(labels.values())
    alone = [model.classify(slice_matrix(new_samples, [row])) for row in range(24)]
    assert [(calls.score[0], calls.probability[0]) for calls in alone] == list(
        zip(together.score, together.probability, strict=True)
    )
    extra = Matrix(
        np.c_[new_samples.values, np.full(24, np.inf)], new_samples.samples, (*new_samples.genes, "extra")
    )
    assert (
        model.classify(slice_matrix(extra, columns=np.random.default_rng(0).permutation(1001))).score
        == together.score
    )


def test_threads_with_many_gene_orders_get_the_same_scores():
    model, _, new_samples, _ = get_trained_model()
    orders = [
        slice_matrix(new_samples, [0, 1], np.random.default_rng(seed).permutation(1000)) for seed in range(20)
    ]
    with ThreadPoolExecutor(4) as pool:
        assert len({tuple(calls.score) for calls in pool.map(model.classify, orders * 3)}) == 1


def test_absent_and_nan_genes_are_imputed_alike_and_counted():
    model, genes, new_samples, labels = get_trained_model()
    absent_calls = model.classify(slice_matrix(new_samples, columns=np.array(new_samples.genes) != genes[1]))
    assert absent_calls.call == list(labels.values())
    assert f"Scored on {len(genes) - 1} genes" in absent_calls.reason[0]
    assert repr(genes[1]) in absent_calls.reason[0]
    values = new_samples.values.copy()
    values[0, new_samples.genes.index(genes[1])] = np.nan
    values[1, np.isin(new_samples.genes, genes)] = np.nan
    values[2, 500], values[3] = np.inf, np.nan
    calls = model.classify(replace_values(new_samples, values))
    assert calls.call == ["tumor", None, None, None, *list(labels.values())[4:]]
    assert (calls.score[0], calls.reason[0]) == (absent_calls.score[0], absent_calls.reason[0])
    assert calls.score[1:4] == [None] * 3
    assert repr(min(genes)) in calls.reason[1]
    assert "infinite" in calls.reason[2]
    assert calls.notes == ("Missing values of the model's genes, imputed from training: 1.",)


@pytest.mark.parametrize("scale", SCALES)
def test_cohort_with_another_size_factor_is_scored(scale):
    model, _, new_samples, _ = get_trained_model(scale)
    baseline = model.classify(new_samples)
    rescaled = model.classify(
        replace_values(new_samples, new_samples.values + 3 if scale == "log" else new_samples.values * 8)
    )
    assert rescaled.call == baseline.call
    np.testing.assert_allclose(
        rescaled.score, baseline.score, atol=0.1 * np.std(baseline.score) * (scale == "log")
    )


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("scale", SCALES)
def test_another_scale_is_declined(scale, preset):
    matrix, labels = simulate_cohort(scale=scale, effect=6)
    values = 2**matrix.values if scale == "log" else np.log2(np.maximum(matrix.values, 0) + 1)
    calls = train_scorer(matrix, labels, preset=preset).classify(replace_values(matrix, values))
    assert are_all_declined(calls, "another scale")
    assert set(calls.score) == {None}


def test_ratios_are_declined_by_a_model_of_log_ratios():
    matrix, labels = simulate_cohort()
    ratios = matrix.values - matrix.values.mean(axis=0)
    model = train_scorer(replace_values(matrix, ratios), labels)
    assert are_all_declined(model.classify(replace_values(matrix, 2**ratios)), "another scale")
    assert model.classify(replace_values(matrix, ratios + 3)).call == list(labels.values())


@pytest.mark.parametrize("scale", SCALES)
def test_panel_of_abundant_genes_is_normalized_correctly_or_declined(scale):
    model, genes, new_samples, _ = get_trained_model(scale)
    new_samples = replace_values(
        new_samples, new_samples.values + 3 if scale == "log" else new_samples.values * 8
    )
    whole, in_model = np.array(model.classify(new_samples).score), np.isin(new_samples.genes, genes)
    abundant = new_samples.values.mean(axis=0) > np.quantile(new_samples.values.mean(axis=0), 0.85)
    panel = model.classify(slice_matrix(new_samples, columns=in_model | abundant))
    assert None not in panel.call
    np.testing.assert_allclose(panel.score, whole, atol=0.1 * whole.std())
    assert are_all_declined(
        model.classify(slice_matrix(new_samples, columns=in_model)), "Cannot estimate its size factor"
    )


def test_model_genes_alone_suffice_for_log_values_without_offsets():
    model, genes, new_samples, _ = get_trained_model()
    assert (
        model.classify(slice_matrix(new_samples, columns=np.isin(new_samples.genes, genes))).score
        == model.classify(new_samples).score
    )


@pytest.mark.parametrize("discover", [False, True])
@pytest.mark.parametrize("kind", ["permuted", "noise", "other tissue", "wild markers"])
def test_out_of_distribution_sample_is_declined_and_keeps_its_score(kind, discover):
    model, genes, new_samples, _ = get_trained_model("log", discover)
    random = np.random.default_rng(0)
    values = {
        "permuted": random.permuted(new_samples.values, axis=1),
        "noise": random.normal(8, 2, new_samples.values.shape),
        "other tissue": new_samples.values + random.normal(0, 2.5, 1000),
        "wild markers": new_samples.values + 6 * np.isin(new_samples.genes, genes) * np.resize([1, -1], 1000),
    }[kind]
    calls = model.classify(replace_values(new_samples, values))
    assert are_all_declined(calls, "out of distribution")
    assert None not in calls.score


def test_permuted_log_ratios_are_declined_too():
    random = np.random.default_rng(0)
    values = random.normal(size=(60, 1000)) * np.exp(random.normal(0, 0.5, 1000))
    matrix = make_matrix(values)
    labels = dict(zip(matrix.samples, ["tumor", "normal"] * 20, strict=False))
    model, new_samples = train_scorer(matrix, labels), slice_matrix(matrix, slice(40, None))
    assert None not in model.classify(new_samples).call
    assert are_all_declined(
        model.classify(replace_values(new_samples, random.permuted(new_samples.values, axis=1))),
        "out of distribution",
    )


@pytest.mark.parametrize("scale", SCALES)
def test_ordinary_samples_are_rarely_declined(scale):
    new_samples, _ = simulate_cohort(500, 500, scale=scale, seed=1)
    assert train_scorer(*simulate_cohort(6, 6, scale=scale)).classify(new_samples).call.count(None) < 5


def test_nothing_is_declined_as_novel_if_that_is_turned_off():
    matrix, labels = simulate_cohort()
    permuted = replace_values(matrix, np.random.default_rng(0).permuted(matrix.values, axis=1))
    assert None not in train_scorer(matrix, labels, decline_novel=False).classify(permuted).call


def test_empty_model_declines_with_its_reason():
    matrix, labels = simulate_cohort(genes=20)
    result = train_model(matrix, labels, min_genes=30, permutations=19)
    validation, reason = result.findings.validation, result.findings.contrasts[0].empty_reason
    assert (validation.verdict, validation.performance.declined) == ("not_validated", 1)
    assert (validation.performance.auc, validation.p_value) == (0, 1)
    model = engine.ModelScorer(result.predictor)
    assert reason
    assert are_all_declined(model.classify(matrix), reason)
    assert model.explain(matrix, "s000").num_rows == 0


@pytest.mark.parametrize("discover", [False, True])
def test_explanation_adds_up_to_the_score(discover):
    model, genes, new_samples, _ = get_trained_model("log", discover)
    table = model.explain(new_samples, "new000")
    rows = table.to_pydict()
    assert table.schema == EXPLANATION
    assert sorted(rows["gene"]) == sorted(genes)
    assert sum(rows["contribution"]) == pytest.approx(model.classify(new_samples).score[0])
    assert rows["contribution"] == sorted(rows["contribution"], key=abs, reverse=True)
    assert rows["value"] == [new_samples.values[0, new_samples.genes.index(gene)] for gene in rows["gene"]]
    for row in table.to_pylist() if discover else []:
        assert (row["position"] == "inside") == (row["low"] <= row["value"] <= row["high"])
    with pytest.raises(NotFound, match="near 'new000'"):
        model.explain(new_samples, "NEW-000")
    with pytest.raises(InvalidInput, match="another scale"):
        model.explain(replace_values(new_samples, 2**new_samples.values), "new000")


def test_unscored_sample_is_left_out_of_auc_and_is_an_error_in_sensitivity():
    matrix, labels = simulate_cohort(effect=1)
    model = train_scorer(matrix, labels)
    new_samples, truth = simulate_cohort(20, 30, effect=1, seed=1, prefix="new")
    new_samples.values[0] = np.nan
    result = model.evaluate(new_samples, {sample: label.upper() for sample, label in truth.items()})
    right = np.array(result.calls.call) == np.array(list(truth.values()))
    metrics = result.performance
    assert metrics.auc == pytest.approx(roc_auc_score(np.arange(1, 50) < 20, result.calls.score[1:]))
    assert metrics.auc_low < metrics.auc < metrics.auc_high
    assert (metrics.sensitivity, metrics.specificity) == (right[:20].mean(), right[20:].mean())
    assert (metrics.declined, metrics.samples, len(result.notes)) == (1 / 50, 50, 1)
    assert "resubstitution" in model.evaluate(matrix, labels).notes[0]


def test_evaluation_of_one_class_gives_no_auc_and_foreign_labels_are_refused():
    model, _, new_samples, labels = get_trained_model()
    metrics = model.evaluate(slice_matrix(new_samples, slice(12)), labels).performance
    assert (metrics.sensitivity, metrics.HasField("auc"), metrics.HasField("specificity")) == (
        1,
        False,
        False,
    )
    with pytest.raises(InvalidInput, match="'cancer' \\(12\\)"):
        model.evaluate(
            new_samples, {sample: label.replace("tumor", "cancer") for sample, label in labels.items()}
        )


def test_evaluation_knows_each_of_several_named_controls():
    def relabel_samples(labels, prefix):
        return labels | {f"{prefix}022": "benign", f"{prefix}023": "benign", f"{prefix}000": "other"}

    (matrix, labels), (new_samples, truth) = simulate_cohort(), simulate_cohort(seed=1, prefix="new")
    model = train_scorer(matrix, make_design(relabel_samples(labels, "s"), control=("normal", "benign")))
    result = model.evaluate(new_samples, relabel_samples(truth, "new"))
    assert (result.performance.samples, result.performance.specificity) == (23, 1)


def test_unknown_labels_are_controls_only_in_a_cohort_that_lacks_the_models_own():
    model, _, new_samples, labels = get_trained_model()
    result = model.evaluate(new_samples, labels | {"new000": "tumour", "new001": "pending"})
    assert (result.performance.samples, result.performance.specificity) == (22, 1)
    assert "left out of the metrics: 'pending', 'tumour' ('tumour' is near 'tumor')" in result.notes[0]
    result = model.evaluate(
        new_samples, {sample: label.replace("normal", "healthy") for sample, label in labels.items()}
    )
    assert (result.performance.samples, result.notes) == (24, ("Labels counted as controls: 'healthy'.",))
    renamed = {sample: label.replace("normal", "healthy") for sample, label in labels.items()}
    result = model.evaluate(new_samples, renamed | {"new000": "tumour", "new001": "pending"})
    assert (result.performance.samples, result.performance.specificity) == (22, 1)


@pytest.mark.parametrize("fraction", [0.85, 0.3])
@pytest.mark.parametrize("scale", SCALES)
def test_permuted_ids_are_declined_in_part_of_the_genes_too(scale, fraction):
    model, genes, new_samples, labels = get_trained_model(scale)
    random = np.random.default_rng(0)
    kept = np.isin(new_samples.genes, genes) | (random.random(1000) < fraction)
    assert model.classify(slice_matrix(new_samples, columns=kept)).call == list(labels.values())
    permuted = replace_values(new_samples, random.permuted(new_samples.values, axis=1))
    assert are_all_declined(model.classify(slice_matrix(permuted, columns=kept)), "It is ")


def test_permuted_ids_are_declined_in_a_panel_that_holds_few_probes():
    matrix, labels = simulate_cohort(genes=12000, effect=3)
    result = train_model(matrix, labels, validate=False)
    kept = np.isin(matrix.genes, result.findings.contrasts[0].genes) | (np.arange(12000) % 60 == 1)
    model, panel = (
        engine.ModelScorer(result.predictor),
        slice_matrix(simulate_cohort(genes=12000, effect=3, seed=1)[0], columns=kept),
    )
    assert None not in model.classify(panel).call
    permuted = replace_values(panel, np.random.default_rng(0).permuted(panel.values, axis=1))
    assert are_all_declined(model.classify(permuted), "follow the training means with a slope")


@pytest.mark.parametrize("factor", [np.log(2), 1 / np.log(2)])
def test_logarithms_to_another_base_are_declined_and_an_offset_is_not(factor):
    model, _, new_samples, labels = get_trained_model()
    assert are_all_declined(
        model.classify(replace_values(new_samples, new_samples.values * factor)), "another base"
    )
    assert model.classify(replace_values(new_samples, new_samples.values + 8 * (factor - 1))).call == list(
        labels.values()
    )


def test_sample_with_as_many_missing_values_as_the_training_samples_is_scored():
    matrix, labels = simulate_cohort(30, 30, genes=60, effect=4, scale="raw")
    matrix.values[np.random.default_rng(0).random(matrix.values.shape) < 0.2] = np.nan
    calls = train_scorer(slice_matrix(matrix, slice(0, None, 2)), labels).classify(
        slice_matrix(matrix, slice(1, None, 2))
    )
    assert calls.call == list(labels.values())[1::2]


def test_logged_counts_of_uneven_depth_are_not_taken_for_another_base():
    random = np.random.default_rng(0)
    means = np.exp(random.normal(0, 2.5, 500) + random.normal(0, 1, (60, 1)))
    means[::2, :20] *= 6
    matrix = make_matrix(np.log2(random.poisson(means) + 1))
    labels = dict(zip(matrix.samples, ["tumor", "normal"] * 30, strict=True))
    reasons = (
        train_scorer(slice_matrix(matrix, slice(36)), labels)
        .classify(slice_matrix(matrix, slice(36, None)))
        .reason
    )
    assert not any(reason and "another base" in reason for reason in reasons)


@pytest.mark.parametrize("discover", [False, True])
def test_missing_genes_do_not_bias_scores(discover):
    shape = {"genes": 200, "effect": 3}
    result = train_model(
        *simulate_cohort(10, 40, **shape), validate=False, select=not discover, discover=discover
    )
    model, (new_samples, _) = engine.ModelScorer(result.predictor), simulate_cohort(50, 50, seed=1, **shape)
    whole = np.array(model.classify(new_samples).score)
    new_samples.values[:, :5] = np.nan  # five of the ten markers
    incomplete = np.array(model.classify(new_samples).score)
    gap = whole[:50].mean() - whole[50:].mean()
    # In a catalog, cases also gain from subgroups, to which a missing gene adds nothing.
    for side in [slice(50, None)] if discover else [slice(50), slice(50, None)]:
        assert incomplete[side].mean() == pytest.approx(whole[side].mean(), abs=0.15 * gap)


def corrupt_fields(value):
    """Copies of a record, each with one array or number corrupted."""
    if isinstance(value, np.ndarray):
        yield from (
            value[:-1],
            value[None],
            value.astype(str),
            value + np.int64(10**6),
            -1 - value.astype(float),
        )
    elif isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            yield from (replace(value, **{name: part}) for part in corrupt_fields(getattr(value, name)))
    elif isinstance(value, tuple) and value:
        yield from ((), *((part, *value[1:]) for part in corrupt_fields(value[0])))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield from (type(value)(0), -value - 7, value * 10**9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("discover", [False, True])
@pytest.mark.slow
def test_corrupt_model_is_refused_on_loading_or_still_answers(discover):
    matrix, labels = simulate_cohort(scale="raw", genes=100, effect=4)
    predictor = train_model(matrix, make_design(labels), validate=False, discover=discover).predictor
    samples = slice_matrix(matrix, [0, 23])
    samples.values[1, 40:] = np.nan
    refused = 0
    for corrupted in corrupt_fields(predictor):
        try:
            model = engine.ModelScorer(decode_predictor(encode_predictor(corrupted)))
        except ValueError:
            refused += 1
        else:
            assert len(model.classify(samples).call) == 2
    assert refused > 50
