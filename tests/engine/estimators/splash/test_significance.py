import numpy as np
import pytest

from phenosift.core.parameters import EnumerationParameters
from phenosift_server.engine.estimators.splash.search import enumerate_patterns
from phenosift_server.engine.estimators.splash.significance import compute_log_p_table, find_required_genes
from phenosift_server.engine.executor import TaskExecutor
from tests.naive import splash as naive

# N(j, k) at 17 samples × 418 genes and δ = 0.12.
EXPECTED = {(4, 4): 340.5, (5, 3): 40.3, (6, 2): 14.8}


def test_counts_on_uniform_matrices_agree_with_the_formula():
    rng, parameters, repeats = np.random.default_rng(1), EnumerationParameters(0.12, 4, 2), 200
    counts = np.zeros((18, 419))
    for _ in range(repeats):
        for batch in enumerate_patterns(rng.random((17, 418)), parameters, TaskExecutor()):
            np.add.at(counts, (np.diff(batch.sample_offsets), np.diff(batch.gene_offsets)), 1)
    for (j, k), expected in EXPECTED.items():
        assert float(naive.compute_expected_count(17, 418, 0.12, j, k)) == pytest.approx(expected, abs=0.05)
        assert counts[j, k] / repeats == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(
    ("samples", "genes", "delta"), [(7, 30, 0.12), (12, 12, 0.05), (4, 40, 0.5), (2, 1, 0.1)]
)
def test_log_p_equals_exact_arithmetic(samples, genes, delta):
    exact = [
        [naive.compute_log_p(samples, genes, delta, j, k) for k in range(1, genes + 1)]
        for j in range(2, samples + 1)
    ]
    np.testing.assert_allclose(
        compute_log_p_table(samples, genes, delta)[2:, 1:], exact, rtol=1e-10, atol=1e-12
    )


def test_unusually_few_genes_are_not_significant():
    # Two of 17 samples share about 1,600 of 7,129 genes, so N(2, 4) alone is all but zero.
    assert compute_log_p_table(17, 7129, 0.12)[2, 4] == pytest.approx(0)


@pytest.mark.parametrize("delta", [1e-300, 1e-6, 0.12, 0.7, 0.95, 1 - 1e-12, 1, 5])
@pytest.mark.parametrize("shape", [(20, 30_000), (1500, 50)])
def test_log_p_is_finite_and_non_increasing_in_gene_count(shape, delta):
    table = compute_log_p_table(*shape, delta)
    assert np.isfinite(table).all()
    assert table.max() <= 0
    assert (np.diff(table, axis=1) <= 0).all()


@pytest.mark.parametrize("delta", [0.95, 1])
def test_wide_delta_makes_nothing_significant(delta):
    assert compute_log_p_table(10, 20, delta).min() > np.log(0.05)


def test_required_genes_is_first_count_within_threshold():
    table = compute_log_p_table(17, 418, 0.12)
    for threshold in (0, -9.2, table[6, 20], -1e9):
        assert find_required_genes(table, threshold).tolist() == (table > threshold).sum(axis=1).tolist()
