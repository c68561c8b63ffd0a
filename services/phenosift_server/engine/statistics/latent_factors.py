"""Latent factors (surrogate variables): estimation and removal.

A latent factor such as tissue composition, batch or sample quality may correlate with the class by chance. With
few samples, the genes that follow it then dominate a ranking by t.
"""

import numpy as np

from phenosift_server.engine.kernel import kernel, subroutine
from phenosift_server.engine.sorting import select_largest_indices
from phenosift_server.engine.statistics.blocks import gather_values
from phenosift_server.engine.statistics.gene_tests import GeneTest
from phenosift_server.engine.statistics.moments import Moments
from phenosift_server.engine.types import Floats, Indices, Record, TrainingSet

FACTOR_GENE_COUNT = 500  # factors are estimated from this many of the most variable genes
_MAX_FACTOR_COUNT, _ITERATION_COUNT = 3, 12
_SAMPLES_PER_FACTOR, _GENES_PER_FACTOR = 10, 100


class LatentFactors(Record, frozen=True):
    """Factor values of the training samples; both arrays have shape (sample_count, factor_count)."""

    basis: Floats  # orthonormal, and spanning within-class variation only
    scores: Floats  # `basis` plus each factor's difference between the classes


def fit_latent_factors(
    training: TrainingSet, genes: Indices, moments: Moments, test: GeneTest
) -> LatentFactors:
    """Estimate the leading principal components of the within-class variation.

    Args:
        training: The samples.
        genes: Candidate columns, of which the most variable are used.
        moments: The moments of `genes`.
        test: Supplies the variance prior with which genes are standardized.

    Returns:
        Up to three factors; none if samples or genes are too few.
    """
    variable_genes = select_largest_indices(moments.pooled_variance, FACTOR_GENE_COUNT)
    sample_count, genes, moments = len(training.rows), genes[variable_genes], moments.take(variable_genes)
    sample_limit, gene_limit = sample_count // _SAMPLES_PER_FACTOR, len(genes) // _GENES_PER_FACTOR
    factor_count = min(_MAX_FACTOR_COUNT, sample_limit, gene_limit)
    if not factor_count:
        return LatentFactors(np.zeros((sample_count, 0)), np.zeros((sample_count, 0)))
    sd = np.sqrt((moments.sum_squares.sum(axis=0) + test.prior_sum_squares) / (moments.df + test.prior_df))
    labels = training.is_case.astype(np.int64)
    residuals = _compute_residuals(gather_values(training, genes), labels, moments.mean, 1 / sd)
    # Initializing from the most variable genes makes the result independent of sample and gene order.
    basis = _compute_left_singular_vectors(residuals, np.argsort(-sd)[:factor_count])
    loadings = basis.T @ residuals
    regularized_gram = loadings @ loadings.T + np.eye(factor_count)
    class_shifts = np.linalg.solve(regularized_gram, loadings @ (moments.difference / sd))
    return LatentFactors(basis, basis + np.outer(training.is_case, class_shifts))


def regress_out(factors: LatentFactors, training: TrainingSet, genes: Indices, moments: Moments) -> Floats:
    """Subtract from the training values what the latent factors predict.

    Args:
        factors: Factors fitted to `training`.
        training: The samples.
        genes: The columns to adjust.
        moments: The moments of `genes`.

    Returns:
        Adjusted values of shape (sample_count, gene_count), NaN where missing.
    """
    values, labels = gather_values(training, genes), training.is_case.astype(np.int64)
    residuals = _compute_residuals(values, labels, moments.mean, np.ones(len(genes)))
    values -= factors.scores @ (factors.basis.T @ residuals)
    return values


@kernel
def _compute_residuals(values: Floats, labels: Indices, means: Floats, scales: Floats) -> Floats:
    """Return scaled deviations from the class means; 0 for a missing value."""
    residuals = np.empty(values.shape)
    for i in range(len(values)):
        for g in range(len(scales)):
            deviation = values[i, g] - means[labels[i], g]
            residuals[i, g] = deviation * scales[g] if deviation == deviation else 0.0
    return residuals


def _compute_left_singular_vectors(residuals: Floats, initial_columns: Indices) -> Floats:
    """Return one leading vector for each of `initial_columns`, through the smaller Gram matrix."""
    sample_count, gene_count = residuals.shape
    if sample_count <= gene_count:
        return _run_subspace_iteration(residuals @ residuals.T, residuals[:, initial_columns].T.copy()).T
    unit_vectors = 1.0 * (initial_columns[:, None] == np.arange(gene_count))
    right_vectors = _run_subspace_iteration(residuals.T @ residuals, unit_vectors)
    return np.asarray(np.linalg.qr(residuals @ right_vectors.T)[0])


@kernel
def _run_subspace_iteration(gram: Floats, vectors: Floats) -> Floats:
    """Update the rows of `vectors` in place. They end orthonormal, or 0 beyond the rank of `gram`."""
    size = len(gram)
    product = np.empty(size)
    for _ in range(_ITERATION_COUNT):
        for v in range(len(vectors)):
            for j in range(size):
                product[j] = 0.0
            for i in range(size):
                weight = vectors[v, i]
                for j in range(size):
                    product[j] += weight * gram[i, j]
            initial_squares = _compute_dot_product(product, product)
            for previous in range(v):
                projection = _compute_dot_product(product, vectors[previous])
                for j in range(size):
                    product[j] -= projection * vectors[previous, j]
            residual_squares = _compute_dot_product(product, product)
            scale = residual_squares**-0.5 if residual_squares > 1e-20 * initial_squares else 0.0
            for j in range(size):
                vectors[v, j] = product[j] * scale
    return vectors


@subroutine
def _compute_dot_product(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
