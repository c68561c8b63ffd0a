"""Scales are recognised, and samples normalized."""

import numpy as np
import pytest

from phenosift.core.errors import InvalidInput
from phenosift.core.parameters import PreprocessingParameters
from phenosift.core.scale import detect_scale
from tests.engine.cohorts import (
    MARKERS,
    get_column,
    join_notes,
    preprocess_values,
    replace_values,
    simulate_cohort,
    train_model,
)

LOG = simulate_cohort()[0].values
COUNTS = simulate_cohort(scale="counts")[0].values
SPARSE = np.where(LOG < 7, 0, 2**LOG)


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (COUNTS, "counts"),
        (np.minimum(COUNTS, 3), "counts"),
        (np.where(np.minimum(6, LOG.max(axis=0)) > LOG, np.nan, COUNTS), "counts"),
        (SPARSE / SPARSE.sum(axis=1, keepdims=True) * 1e6, "counts"),
        (2**LOG, "raw"),
        (np.round(2**LOG) - 100, "raw"),
        (np.maximum(np.round(2**LOG), 20), "raw"),
        (LOG, "log"),
        (LOG - LOG.mean(axis=0), "log"),
        (np.log2(SPARSE + 1), "log"),
    ],
)
def test_scale_is_recognised(values, scale):
    assert detect_scale(values) == scale
    assert preprocess_values(values, PreprocessingParameters())[1].scale == scale


@pytest.mark.parametrize("scale", ["raw", "counts"])
def test_size_factor_is_removed_and_the_transform_is_invertible(scale):
    values = simulate_cohort(scale=scale)[0].values
    modelled, scaling = preprocess_values(np.vstack([values, 5 * values[:1]]), PreprocessingParameters())
    np.testing.assert_allclose(modelled[-1], modelled[0])
    ratio = scaling.log_transform.inverse_transform(modelled[0])[values[0] != 0] / values[0][values[0] != 0]
    np.testing.assert_allclose(ratio, ratio[0])


def test_one_abundant_gene_moves_the_others_less_than_it_moves_the_library_size():
    values = np.vstack([COUNTS, COUNTS[:1]])
    values[-1, 0] = values[0].sum()
    modelled, _ = preprocess_values(values, PreprocessingParameters())
    assert np.abs(modelled[-1, 1:] - modelled[0, 1:]).max() < 0.25


def test_log_values_are_normalized_only_if_their_samples_differ_in_offset():
    np.testing.assert_array_equal(preprocess_values(LOG, PreprocessingParameters())[0], LOG)
    offsets = np.random.default_rng(0).normal(size=(24, 1))
    assert preprocess_values(LOG + offsets, PreprocessingParameters())[0].mean(axis=1).std() < 1e-12
    assert preprocess_values(LOG, PreprocessingParameters(scale_samples="always"))[1].is_normalized
    assert not preprocess_values(LOG + offsets, PreprocessingParameters(scale_samples="never"))[
        1
    ].is_normalized


@pytest.mark.parametrize("values", [LOG, COUNTS])
def test_training_sample_that_lacks_its_low_abundance_genes_is_normalized_like_a_complete_one(values):
    is_abundant = values.mean(axis=0) > np.median(values.mean(axis=0))
    both = np.vstack([values, np.where(is_abundant, values[0], np.nan)])
    modelled, _ = preprocess_values(both, PreprocessingParameters(scale_samples="always"))
    np.testing.assert_allclose(modelled[-1, is_abundant], modelled[0, is_abundant], atol=0.1)


def test_many_upregulated_genes_are_not_taken_for_an_offset():
    values = LOG.copy()
    values[:12, :120] += 3
    assert not preprocess_values(values, PreprocessingParameters())[1].is_normalized


def test_markers_are_found_under_large_offsets():
    matrix, labels = simulate_cohort(effect=3)
    shifted = replace_values(matrix, matrix.values + np.random.default_rng(0).normal(0, 3, (24, 1)))
    assert set(train_model(shifted, labels).findings.contrasts[0].genes[:10]) == set(MARKERS)


def test_scale_is_reported_and_can_be_overridden():
    matrix, labels = simulate_cohort(scale="counts")
    recognised, declared = train_model(matrix, labels), train_model(matrix, labels, scale="raw")
    assert (recognised.findings.scale, declared.findings.scale) == ("counts", "raw")
    assert "recognised as counts" in join_notes(recognised)
    assert "declared as raw intensities" in join_notes(declared)


def test_paper_preset_uses_values_as_given():
    matrix, labels = simulate_cohort(scale="raw", effect=6)
    result = train_model(matrix, labels, preset="paper", validate=False)
    columns = [matrix.genes.index(gene) for gene in get_column(result, "profiles", "gene")]
    assert columns
    np.testing.assert_array_equal(get_column(result, "profiles", "modelled"), matrix.values[:, columns].T)
    np.testing.assert_allclose(
        get_column(result, "genes", "mean_case"), matrix.values[:12, columns].mean(axis=0)
    )


@pytest.mark.parametrize("offset", [0, 20])
def test_column_of_days_among_log_values_is_named_and_not_taken_for_a_marker(offset):
    matrix, labels = simulate_cohort(effect=0)
    matrix.values[:] += offset
    matrix.values[:, 0] = np.r_[np.linspace(30, 400, 12), np.linspace(900, 2000, 12)]
    with pytest.raises(InvalidInput, match=r"'g0000' reach 2e\+03, among genes that look like log"):
        train_model(matrix, labels)
    assert "g0000" in train_model(matrix, labels, scale="log").findings.contrasts[0].genes


def test_marker_that_is_huge_in_one_class_is_a_gene():
    matrix, labels = simulate_cohort(effect=0)
    matrix.values[:12, :3] += 1000
    assert set(train_model(matrix, labels).findings.contrasts[0].genes[:3]) == set(MARKERS[:3])


def test_most_abundant_genes_of_small_linear_values_are_genes():
    matrix, labels = simulate_cohort(genes=2000, effect=3)
    values = np.exp2(matrix.values - 7)
    values[:, -1] *= 120 / np.median(values[:, -1])
    assert MARKERS[0] in train_model(replace_values(matrix, values), labels).findings.contrasts[0].genes
