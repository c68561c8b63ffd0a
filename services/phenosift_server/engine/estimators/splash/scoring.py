"""Pattern scores: log-likelihood ratios against the controls, with one term per gene."""

import math

import numpy as np
from scipy.special import expit

from phenosift_server.engine.estimators.splash.normalization import Normalization
from phenosift_server.engine.statistics.imputation import Imputer
from phenosift_server.engine.types import Flags, Floats, Record


class SubgroupDensity(Record, frozen=True):
    """Per gene, the members' density in v: a Gaussian plus a uniform outlier component. The controls' is 1."""

    normalization: Normalization
    centre: Floats
    width: Floats
    log_peak: Floats
    log_floor: Floats  # bounds the penalty of one outlier gene; -inf for no bound
    redundancy: float  # the gene count over the effective number of independent genes

    def compute_terms(self, values: Floats) -> Floats:
        """Return each gene's log-likelihood ratio in the shape of `values`; 0 for a missing value."""
        return self.compute_normalized_terms(self.normalization.transform(values))

    def compute_normalized_terms(self, v: Floats) -> Floats:
        """Return `compute_terms` for values that are already normalized."""
        is_missing = np.isnan(v)
        distance = np.where(is_missing, 0.0, v - self.centre) / self.width
        log_density = np.logaddexp(self.log_peak - distance**2 / 2, self.log_floor)
        return np.where(is_missing, 0.0, log_density / self.redundancy)

    def simulate_scores(self, is_member: Flags, rng: np.random.Generator) -> Floats:
        """Return a simulated score for each entry of `is_member`, from the effective number of independent genes."""
        shape = len(is_member), len(self.centre)
        peak_probability = expit(self.log_peak - compute_log_peak(self.width) - self.log_floor)
        is_in_peak = is_member[:, None] & (rng.random(shape) < peak_probability)
        v = np.where(is_in_peak, rng.normal(self.centre, self.width, shape), rng.random(shape))
        effective_count = round(shape[1] / self.redundancy) or 1
        terms = rng.permuted(self.compute_normalized_terms(v), axis=1)[:, :effective_count]
        return np.asarray(terms.mean(axis=1) * shape[1])


class SharedDiscriminant(Record, frozen=True):
    """A discriminant for what all cases share. Soft clipping bounds each gene's term by its weight."""

    imputer: Imputer
    centre: Floats
    clip_radius: Floats  # the distance from `centre` at which a gene's term saturates
    weight: Floats
    offset: float
    score_sd: float  # the sd of held-out scores within a class
    separation: float  # the distance between the classes' held-out scores, in such sds

    def compute_terms(self, values: Floats) -> Floats:
        """Return each gene's term of each score, in the shape of `values`."""
        clipped = apply_soft_clipping(self.imputer.impute_missing(values), self.centre, self.clip_radius)
        return clipped * self.weight + self.offset / len(self.weight)

    def simulate_scores(self, is_case: Flags, rng: np.random.Generator) -> Floats:
        """Return a simulated score for each entry of `is_case`."""
        return np.asarray(rng.normal(self.score_sd * self.separation * (is_case - 0.5), self.score_sd))


def apply_soft_clipping(values: Floats, centre: Floats, clip_radius: Floats) -> Floats:
    """Return x / √(1 + x²) for x = (values − centre) / clip_radius; 0 where a value is missing.

    Args:
        values: Shape (sample_count, gene_count), NaN where missing.
        centre: Shape (gene_count,).
        clip_radius: Shape (gene_count,).
    """
    distance: Floats = np.subtract(values, centre, order="C")
    distance[np.isnan(distance)] = 0.0
    denominator = distance * distance
    denominator += clip_radius * clip_radius
    distance /= np.sqrt(denominator, out=denominator)
    return distance


def compute_log_peak(width: Floats) -> Floats:
    """Return the log density of a Gaussian at its centre, for each standard deviation in `width`."""
    return np.asarray(-np.log(width * math.sqrt(2 * math.pi)))


def fit_published_density(normalization: Normalization, member_v: Floats, delta: float) -> SubgroupDensity:
    """Return the paper's density, Normal(pattern mean, δ/2).

    Args:
        normalization: That of the pattern's genes.
        member_v: The members' normalized values, of shape (member_count, gene_count).
        delta: The δ at which the pattern was found.
    """
    width = np.full(member_v.shape[1], delta / 2)
    centre, log_floor = member_v.mean(axis=0), np.full(len(width), -np.inf)
    return SubgroupDensity(normalization, centre, width, compute_log_peak(width), log_floor, 1.0)


def compute_promiscuity(control_scores: Floats) -> float:
    """Return the sum of the positive `control_scores`, which measures how well a pattern matches controls."""
    return float(np.maximum(control_scores, 0.0).sum())
