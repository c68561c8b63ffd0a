"""The shared pattern: one broad discriminant for what all cases have in common.

Each gene has a prior variance that grows with its t², so the coefficients of weak genes are shrunk strongly, and
correlated genes share their weight.
"""

import math

import numpy as np
from msgspec.structs import replace

from phenosift_server.engine.estimators.splash.scoring import SharedDiscriminant, apply_soft_clipping
from phenosift_server.engine.estimators.splash.variation import compute_effect_sizes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.sorting import find_smallest_indices, select_largest_indices
from phenosift_server.engine.statistics.blocks import gather_values
from phenosift_server.engine.statistics.gene_tests import POOLED, GeneTest
from phenosift_server.engine.statistics.imputation import Imputer
from phenosift_server.engine.statistics.latent_factors import fit_latent_factors, regress_out
from phenosift_server.engine.statistics.moments import Moments, compute_moments, compute_training_moments
from phenosift_server.engine.statistics.ridge import solve_ridge_system
from phenosift_server.engine.types import Floats, Indices, Record, TrainingSet

SHORTLIST_SIZE = 2000  # genes, of which those with the largest coefficients are kept
# Added to a gene's unit variance: RIDGE / its fraction of the prior, plus MIN_RIDGE.
RIDGE, MIN_RIDGE = 0.006, 0.2
CLIP_SDS = 3.0
INNER_FOLD_COUNT = 4
# A few held-out samples cannot prove that there is no signal, nor that there is no overlap.
MIN_SCORE_SD, MAX_SEPARATION = 1.5, 6.0


class SharedFit(Record, frozen=True):
    """The shared pattern's genes, model and cross-validated scores."""

    columns: Indices  # best first
    model: SharedDiscriminant
    held_out: Floats  # each training sample's score, with the genes chosen again without it


def fit_shared_pattern(
    training: TrainingSet, moments: Moments, max_genes: int, executor: TaskExecutor, *, calibrate: bool
) -> SharedFit | None:
    """Fit the shared discriminant.

    Args:
        training: The training samples.
        moments: The moments of `training.genes`.
        max_genes: The maximum number of genes.
        executor: Polled for cancellation.
        calibrate: Whether to calibrate the score on held-out samples, since training scores are optimistic.

    Returns:
        The fit, or None if no gene differs between the classes.

    Raises:
        Cancelled: The executor was stopped.
    """
    fitted = _fit_discriminant(training, moments, max_genes)
    if fitted is None:
        return None
    columns, model = fitted
    scores = _cross_validate(training, max_genes, executor) if calibrate else np.zeros(len(training.rows))
    held_out = compute_moments(scores[:, None], training.is_case)
    class_distance, midpoint = max(float(held_out.difference[0]), 0.0), float(held_out.midpoint[0])
    sd = max(math.sqrt(held_out.pooled_variance[0]), class_distance / MAX_SEPARATION)
    if sd < 1e-9:
        return SharedFit(columns, model, scores)
    score_sd = max(class_distance / sd, MIN_SCORE_SD)
    slope = score_sd / sd
    weight, offset = slope * model.weight, slope * (model.offset - midpoint)
    model = replace(model, weight=weight, offset=offset, score_sd=score_sd, separation=class_distance / sd)
    return SharedFit(columns, model, slope * (scores - midpoint))


def _cross_validate(training: TrainingSet, max_genes: int, executor: TaskExecutor) -> Floats:
    """Return cross-validated scores; all 0 if a fold cannot be fitted."""
    folds = _assign_inner_folds(training)
    scores = np.zeros(len(folds))
    for fold in np.unique(folds):
        executor.raise_if_cancelled()
        is_training = folds != fold
        rows, is_case = training.rows[is_training], training.is_case[is_training]
        inner = replace(training, rows=rows, is_case=is_case, subjects=training.subjects[is_training])
        fitted = _fit_discriminant(inner, compute_training_moments(inner), max_genes)
        if fitted is None:
            return np.zeros(len(folds))
        columns, model = fitted
        held_out_values = training.values[np.ix_(training.rows[~is_training], columns)]
        scores[~is_training] = model.compute_terms(held_out_values).sum(axis=1)
    return scores


def _assign_inner_folds(training: TrainingSet) -> Indices:
    """Assign subjects to folds round-robin, stratified by class."""
    subject_indices = np.unique(training.subjects, return_inverse=True)[1]
    case_fraction = np.bincount(subject_indices, training.is_case) / np.bincount(subject_indices)
    order = np.lexsort((np.random.default_rng(training.seed).random(len(case_fraction)), case_fraction))
    return np.asarray(np.argsort(order)[subject_indices] % INNER_FOLD_COUNT)


def _fit_discriminant(
    training: TrainingSet, moments: Moments, max_genes: int
) -> tuple[Indices, SharedDiscriminant] | None:
    """Return the columns and the discriminant that scores the training class means ±1/2."""
    sd, effect_sizes = compute_effect_sizes(moments)
    shortlist_size = min(max(SHORTLIST_SIZE, max_genes), int(np.count_nonzero(effect_sizes)))
    genes = select_largest_indices(effect_sizes, shortlist_size)
    if not len(genes):
        return None
    shortlist = moments.take(genes)
    centre = (shortlist.mean * shortlist.count).sum(axis=0) / shortlist.count.sum(axis=0)
    clip_radius = CLIP_SDS * np.sqrt(shortlist.total_variance)
    scale = sd[genes] / clip_radius
    residuals = apply_soft_clipping(gather_values(training, training.genes[genes]), centre, clip_radius)
    clipped = compute_moments(residuals, training.is_case)
    residuals -= clipped.mean[training.is_case.astype(int)]
    residuals /= scale * math.sqrt(len(residuals) - 2)
    difference = clipped.difference / scale

    prior = _compute_adjusted_effect_sizes(training, moments, genes) ** 2
    prior /= RIDGE * prior.sum() + MIN_RIDGE * prior
    best = find_smallest_indices(-np.abs(_solve_discriminant(residuals, difference, prior)), max_genes)
    weight = _solve_discriminant(residuals.take(best, axis=1), difference[best], prior[best])
    if (class_distance := weight @ difference[best]) <= 0:
        return None
    weight /= class_distance * scale[best]
    offset = -float(weight @ clipped.midpoint[best])
    imputer = Imputer.from_moments(shortlist.take(best))
    model = SharedDiscriminant(imputer, centre[best], clip_radius[best], weight, offset, 1.0, 0.0)
    return training.genes[genes[best]], model


def _compute_adjusted_effect_sizes(training: TrainingSet, moments: Moments, genes: Indices) -> Floats:
    """Return the moderated effect sizes of `genes` after regressing out latent factors."""
    varying = np.flatnonzero(moments.pooled_variance)
    factors = fit_latent_factors(training, training.genes[varying], moments.take(varying), GeneTest(POOLED))
    adjusted = regress_out(factors, training, training.genes[genes], moments.take(genes))
    return compute_effect_sizes(compute_moments(adjusted, training.is_case))[1] + 1e-9


def _solve_discriminant(residuals: Floats, difference: Floats, prior: Floats) -> Floats:
    """Return (covariance + diag(1 / prior))⁻¹ · difference."""
    prior_sd = np.sqrt(prior)
    return prior_sd * solve_ridge_system(residuals * prior_sd, difference * prior_sd)
