"""Corrupted samples are called correctly or declined, and no claim exceeds the evidence."""

import numpy as np
import pytest
from scipy.stats import ttest_ind, zscore

from phenosift.core import modelfile
from phenosift.core.errors import InvalidInput
from phenosift.core.matrix import Matrix
from phenosift.v1.models_pb2 import Model
from phenosift_server import engine
from phenosift_server.engine.samples.replicates import find_replicates
from tests.engine.cohorts import (
    MARKERS,
    get_column,
    load_public_data,
    make_design,
    make_matrix,
    replace_values,
    simulate_cohort,
    slice_matrix,
    train_model,
    train_scorer,
)


def train_and_draw(scale="log", *, effect=3, genes=1000, **parameters):
    result = train_model(
        *simulate_cohort(20, 20, scale=scale, genes=genes, effect=effect), validate=False, **parameters
    )
    new_samples, labels = simulate_cohort(
        20, 20, scale=scale, genes=genes, effect=effect, seed=1, prefix="new"
    )
    return (
        engine.ModelScorer(result.predictor),
        list(result.findings.contrasts[0].genes),
        new_samples,
        labels,
    )


def fill_genes(matrix, gene_ids, value):
    return replace_values(matrix, np.where(np.isin(matrix.genes, gene_ids), value, matrix.values))


@pytest.mark.parametrize("scale", ["log", "raw", "counts"])
def test_zero_filled_genes_score_like_missing_genes(scale):
    model, genes, new_samples, labels = train_and_draw(scale)
    calls = model.classify(fill_genes(new_samples, genes[:2], 0.0))
    assert calls.call == list(labels.values())
    assert calls.score == model.classify(fill_genes(new_samples, genes[:2], np.nan)).score


def test_zero_filled_log_ratios_are_missing_although_zero_is_their_mean():
    matrix, labels = simulate_cohort(40, 40, effect=3)
    ratios = replace_values(matrix, (matrix.values - matrix.values.mean(axis=0)).round(3))
    model, new_samples = (
        train_scorer(slice_matrix(ratios, slice(0, None, 2)), labels),
        slice_matrix(ratios, slice(1, None, 2)),
    )
    zeroed, missing = (model.classify(fill_genes(new_samples, MARKERS[:4], value)) for value in (0.0, np.nan))
    assert zeroed.score == missing.score


def test_zeros_in_low_counts_stay_values():
    means = np.tile(np.geomspace(0.3, 300, 400), (80, 1))
    means[::2, :200:10] *= 8
    matrix = make_matrix(np.random.default_rng(0).poisson(means))
    labels = dict(zip(matrix.samples, ["tumor", "normal"] * 40, strict=True))
    calls = train_scorer(slice_matrix(matrix, slice(40)), labels).classify(
        slice_matrix(matrix, slice(40, None))
    )
    assert calls.call == ["tumor", "normal"] * 20
    assert calls.reason.count(None) >= 39


def test_missing_genes_are_declined_by_measured_cost_and_not_by_count():
    matrix, labels = simulate_cohort(60, 60, effect=0)
    matrix.values[:60, :2] += 1.2
    result = train_model(matrix, labels, validate=False, min_genes=12, max_genes=12)
    model, genes = engine.ModelScorer(result.predictor), result.findings.contrasts[0].genes
    assert None not in model.classify(fill_genes(matrix, genes[-2:], np.nan)).call
    calls = model.classify(fill_genes(matrix, genes[:2], np.nan))
    assert set(calls.call) == {None}
    assert repr(genes[0]) in calls.reason[0]


def test_gene_specific_factors_are_declined():
    model, _, new_samples, _ = train_and_draw(effect=1.5)
    lengths = np.random.default_rng(7).normal(0, 1.1, 1000)
    assert model.classify(replace_values(new_samples, new_samples.values + lengths)).call.count(None) >= 38


@pytest.mark.parametrize("deviation_range", [0, 0.08])
def test_rescaled_sample_is_declined_by_model_of_standardized_samples(deviation_range):
    matrix, labels = simulate_cohort(20, 20, effect=3)
    deviations = 1 - deviation_range * np.random.default_rng(0).random((len(labels), 1))
    standardized = replace_values(matrix, zscore(matrix.values, axis=1) * deviations)
    model, new_samples = (
        train_scorer(slice_matrix(standardized, slice(0, None, 2)), labels),
        slice_matrix(standardized, slice(1, None, 2)),
    )
    assert model.classify(new_samples).call == list(labels.values())[1::2]
    assert set(model.classify(replace_values(new_samples, new_samples.values * np.log(2))).call) == {None}


def test_training_samples_are_left_out_of_evaluation():
    matrix, labels = simulate_cohort(20, 20)
    model = train_scorer(slice_matrix(matrix, slice(0, None, 2)), labels)
    assert (
        model.evaluate(matrix, labels).performance
        == model.evaluate(slice_matrix(matrix, slice(1, None, 2)), labels).performance
    )


def test_sparse_counts_are_distinguished_from_tpm_by_their_ties(public_data):
    matrix, sheet = load_public_data(public_data / "witten_cervical_mirna")
    model, new_samples = (
        train_scorer(slice_matrix(matrix, slice(0, None, 2)), sheet["label"]),
        slice_matrix(matrix, slice(1, None, 2)),
    )
    lengths = np.random.default_rng(0).lognormal(0, 0.8, len(matrix.genes))
    assert model.classify(replace_values(new_samples, new_samples.values / lengths)).call.count(None) >= 27
    rescaled = replace_values(new_samples, (new_samples.values / 1.37).round(2))
    assert model.classify(rescaled).call == model.classify(new_samples).call


@pytest.mark.parametrize("scale", ["log", "raw", "counts"])
def test_small_panel_scores_do_not_depend_on_rna_input(scale):
    model, _, new_samples, labels = train_and_draw(scale, genes=24)
    calls = model.classify(new_samples)
    halved = replace_values(new_samples, new_samples.values - 1 if scale == "log" else new_samples.values / 2)
    assert calls.call == list(labels.values())
    assert model.classify(halved).score == pytest.approx(calls.score)


def test_panel_of_markers_only_is_not_normalized_by_them():
    matrix, labels = simulate_cohort(20, 20, genes=12, effect=0)
    matrix.values[:20] += 0.6
    findings = train_model(matrix, labels).findings
    assert not findings.reference_genes
    assert findings.validation.performance.auc > 0.95


def test_named_reference_genes_let_a_panel_be_scored_by_a_transcriptome_model():
    reference_genes = ("g0500", "g0501", "g0502")
    model, genes, new_samples, _ = train_and_draw("counts", reference_genes=reference_genes)
    panel = slice_matrix(new_samples, columns=np.isin(new_samples.genes, [*genes, *reference_genes]))
    assert model.classify(panel).score == model.classify(new_samples).score
    calls = model.classify(slice_matrix(new_samples, columns=np.isin(new_samples.genes, genes)))
    assert set(calls.call) == {None}
    assert "g0500" in calls.reason[0]


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"reference_genes": ("ACTB",)}, "UNKNOWN_REFERENCE_GENE"),
        ({"reference_genes": ("g0020",)}, "REFERENCE_GENES_UNDETECTED"),
        ({"reference_genes": ("g0021",), "preset": "paper"}, "PARAMETER_OUT_OF_RANGE"),
    ],
)
def test_unusable_reference_genes_are_refused(parameters, reason):
    matrix, labels = simulate_cohort(scale="counts")
    matrix.values[3, 20] = 0
    with pytest.raises(InvalidInput) as raised:
        train_model(matrix, labels, **parameters)
    assert raised.value.reason == reason


@pytest.mark.parametrize("discover", [False, True])
@pytest.mark.slow
def test_third_disease_is_mostly_declined(public_data, discover):
    matrix, sheet = load_public_data(public_data / "khan_srbct")
    is_known = np.isin([sheet["label"][sample] for sample in matrix.samples], ["EWS", "RMS"])
    result = train_model(
        slice_matrix(matrix, is_known),
        make_design(sheet["label"], "EWS"),
        select=not discover,
        discover=discover,
    )
    assert result.findings.validation.performance.declined < 0.05
    assert (
        engine.ModelScorer(result.predictor).classify(slice_matrix(matrix, ~is_known)).call.count(None) > 10
    )


def simulate_replicates(subject_count, replicate_count, noise):
    random = np.random.default_rng(0)
    values = np.repeat(random.normal(size=(subject_count, 2000)), replicate_count, axis=0)
    matrix = make_matrix(values + random.normal(0, noise, values.shape))
    subjects = np.arange(len(values)) // replicate_count
    return (
        matrix,
        dict(zip(matrix.samples, np.where(subjects % 2, "tumor", "normal").tolist(), strict=True)),
        subjects,
    )


@pytest.mark.parametrize(("replicate_count", "noise"), [(2, 0.3), (2, 1), (3, 1.5), (6, 1)])
def test_replicates_are_found_by_similarity(replicate_count, noise):
    matrix, _, subjects = simulate_replicates(12, replicate_count, noise)
    replicates = find_replicates(matrix, np.arange(len(subjects)), subjects % 2)
    assert replicates == np.arange(len(subjects)).reshape(12, -1).tolist()


def test_replicates_of_too_few_subjects_are_not_validated():
    matrix, labels, _ = simulate_replicates(4, 5, 0.5)
    validation = train_model(matrix, labels, permutations=19).findings.validation
    assert (validation.verdict, validation.performance.auc) == ("not_validated", 1)


@pytest.mark.parametrize("test", ["adjusted_t", "pooled_t", "mann_whitney"])
def test_gene_p_values_count_each_subject_once(test):
    matrix, labels, subjects = simulate_replicates(10, 8, 0.1)
    groups = dict(zip(matrix.samples, map(str, subjects), strict=True))
    result = train_model(matrix, make_design(labels, groups=groups), validate=False, test=test)
    assert min(get_column(result, "genes", "fdr")) > 0.01
    if test == "pooled_t":
        gene_columns = [matrix.genes.index(gene) for gene in get_column(result, "genes", "gene")]
        means = matrix.values.reshape(10, 8, -1).mean(axis=1)[:, gene_columns]
        assert get_column(result, "genes", "p_value") == pytest.approx(
            ttest_ind(means[::2], means[1::2]).pvalue
        )


def test_evaluation_reports_auc_of_declined_samples_scores():
    model, genes, new_samples, labels = train_and_draw()
    new_samples.values[::2] += np.random.default_rng(7).normal(0, 3, 1000) * ~np.isin(
        new_samples.genes, genes
    )
    performance = model.evaluate(new_samples, labels).performance
    assert (performance.auc, performance.declined, performance.accuracy) == (1, 0.5, 0.5)


def test_evaluation_with_other_gene_ids_is_an_error():
    model, _, new_samples, labels = train_and_draw()
    renamed = Matrix(
        new_samples.values, new_samples.samples, tuple(f"ENSG{gene}" for gene in new_samples.genes)
    )
    with pytest.raises(InvalidInput, match="ENSGg0000") as raised:
        model.evaluate(renamed, labels)
    assert raised.value.reason == "NOTHING_SCORED"


@pytest.mark.parametrize("has_subgroup", [False, True])
def test_subgroups_get_their_own_verdict(has_subgroup):
    matrix, labels = simulate_cohort(16, 16, effect=3)
    if has_subgroup:
        matrix.values[:7, 20:40] = matrix.values[:, 20:40].mean(axis=0) + np.random.default_rng(0).normal(
            0.4, 0.02, (7, 20)
        )
    result = train_model(matrix, labels, select=False, discover=True, permutations=19)
    validation = result.findings.validation
    assert validation.verdict == "validated"
    assert validation.subgroup_verdict == ("validated" if has_subgroup else "not_validated")
    assert any(get_column(result, "patterns", "significant")) == has_subgroup


@pytest.fixture(scope="module")
def noise_signature():
    matrix, labels = simulate_cohort(15, 15, genes=3000, effect=0, scale="raw")
    result = train_model(matrix, labels, validate=False)
    file = modelfile.pack(
        Model(findings=result.findings), engine.encode_predictor(result.predictor), result.tables
    )
    return matrix, file, list(result.findings.contrasts[0].genes)


@pytest.mark.parametrize(("model_gene_count", "other_gene_count"), [(50, 0), (50, 500), (10, 0), (10, 40)])
def test_selected_gene_list_is_recognised(noise_signature, model_gene_count, other_gene_count):
    matrix, file, genes = noise_signature
    is_kept = np.isin(matrix.genes, genes[:model_gene_count]) | (np.arange(3000) < other_gene_count)
    panel = slice_matrix(matrix, columns=is_kept)
    assert engine.may_be_gene_list(set(panel.genes), file.model.findings)
    assert engine.is_gene_list(panel, file)
    assert engine.is_gene_list(
        Matrix(panel.values * 3, tuple(f"renamed{row}" for row in range(30)), panel.genes), file
    )
    other_cohort = simulate_cohort(15, 15, genes=3000, effect=0, scale="raw", seed=1)[
        0
    ]  # with the same sample ids
    assert not engine.is_gene_list(slice_matrix(other_cohort, columns=is_kept), file)


@pytest.mark.parametrize("statistic", [np.mean, np.std])
@pytest.mark.parametrize("kept_count", [300, 1500, 2900])
def test_label_free_filter_is_no_gene_list(noise_signature, statistic, kept_count):
    matrix, file, _ = noise_signature
    kept_columns = np.argsort(-statistic(matrix.values, axis=0))[:kept_count]
    assert not engine.is_gene_list(slice_matrix(matrix, columns=kept_columns), file)
