"""The Bayesian evidence that some cases form a subgroup: a probabilistic relaxation of δ-validity.

In a marker gene, the members' v are Gaussian about any centre, with a small unknown variance. In any other
gene they are distributed like the controls. Averaging over the unknowns gives each gene a Bayes factor, and
averaging over which genes are markers gives the evidence for the subgroup.
"""

import math

import numpy as np
from scipy.special import expit, gammaln

from phenosift_server.engine.estimators.splash.normalization import Normalization
from phenosift_server.engine.estimators.splash.scoring import SubgroupDensity, compute_log_peak
from phenosift_server.engine.kernel import kernel, subroutine
from phenosift_server.engine.sorting import find_smallest_indices, select_largest_indices
from phenosift_server.engine.types import Flags, Floats, Indices, Record

# The inverse-gamma prior of a marker's variance: an sd near 0.06, with the weight of four observations.
SHAPE, RATE = 2.0, 2.0 * 0.06**2
EXPECTED_MARKER_COUNT, MAX_MARKER_COUNT = 10, 50
OUTLIER_FRACTION = 0.05  # of a member's marker values, which are distributed like the controls
# The weight of F as a prior: a minimum, plus pseudo-observations per control where genes are independent.
PSEUDOCOUNT_PER_CONTROL, MIN_PSEUDOCOUNT = 6.0, 4.0
MAX_CORRELATED_CONTROLS = 64

# The rows of a table of genes. VARIANCE is a new member's, about the centre; CONTROL_DENSITY is the log of the
# controls' density there.
COUNT, CENTRE, SUM_SQUARES, VARIANCE, CONTROL_DENSITY, LOG_ODDS = range(6)


class Markers(Record, frozen=True):
    """The genes with the highest marker odds for one set of cases."""

    members: Flags
    genes: Indices
    table: Floats
    log_evidence: float

    @property
    def log_odds(self) -> Floats:
        """The posterior log odds that each gene is a marker."""
        return np.asarray(self.table[LOG_ODDS])


class SubgroupEvidence:
    """Computes the evidence for sets of cases.

    Args:
        cases: Normalized values of shape (case_count, gene_count).
        controls: Normalized values of shape (control_count, gene_count).
        total_genes: The number of genes before the variation filter.
    """

    def __init__(self, cases: Floats, controls: Floats, total_genes: int) -> None:
        self.cases, self.controls = np.ascontiguousarray(cases), np.ascontiguousarray(controls)
        redundancy = _estimate_redundancy(controls[:MAX_CORRELATED_CONTROLS])
        self.pseudocount = MIN_PSEUDOCOUNT + PSEUDOCOUNT_PER_CONTROL * len(controls) / redundancy
        marker_fraction = EXPECTED_MARKER_COUNT / max(total_genes, 4 * EXPECTED_MARKER_COUNT)
        self.prior_odds = math.log(marker_fraction / (1 - marker_fraction))
        self._log_no_marker = total_genes * math.log1p(-marker_fraction)
        count = np.maximum(np.arange(len(cases) + 2), 1)
        log_normalizer = ((count - 1) * math.log(2 * math.pi) + np.log(count)) / 2
        log_gamma_ratio = gammaln(SHAPE + (count - 1) / 2) - gammaln(SHAPE)
        self._constants = log_gamma_ratio + SHAPE * math.log(RATE) - log_normalizer

    def find_markers(self, members: Flags, prior: Floats) -> Markers:
        """Return the most probable markers of a set of cases, and its log evidence.

        Args:
            members: A mask of shape (case_count,).
            prior: Each gene's prior log odds of being a marker, of shape (gene_count,).
        """
        table = np.zeros((6, len(prior)))
        total = _compute_marker_odds(self.cases, members, prior, self._constants, table)
        shortlist = select_largest_indices(table[LOG_ODDS], 2 * MAX_MARKER_COUNT)
        table = table.take(shortlist, axis=1)
        # The remaining genes can at most offset the prior's penalty for expected markers.
        remainder = min(total - compute_softplus(table[LOG_ODDS]).sum() + self._log_no_marker, 0.0)
        _adjust_for_controls(self.controls, shortlist, self.pseudocount, table)
        best = select_largest_indices(table[LOG_ODDS], MAX_MARKER_COUNT)
        table = table.take(best, axis=1)
        log_evidence = float(compute_softplus(table[LOG_ODDS]).sum() + remainder)
        return Markers(members, shortlist[best], table, log_evidence)

    def compute_gains(self, markers: Markers) -> Floats:
        """Return, for each case, the log evidence with it in `markers.members` minus that without it."""
        gains = np.zeros(len(self.cases))
        _accumulate_gains(self.cases, markers.members, markers.genes, markers.table, self._constants, gains)
        return gains

    def fit_density(self, markers: Markers, normalization: Normalization) -> tuple[Indices, SubgroupDensity]:
        """Return the `markers` with odds above 1, best first, and a new member's predictive density on them.

        Args:
            markers: A result of `find_markers`.
            normalization: That of all searched genes.
        """
        order = find_smallest_indices(-markers.log_odds, len(markers.genes))
        kept = order[(markers.log_odds[order] > 0) & (markers.table[COUNT, order] > 1)]
        genes = markers.genes[kept]
        _, centre, _, variance, control_density, log_odds = markers.table[:, kept]
        width, inlier_probability = np.sqrt(variance), expit(log_odds) * (1 - OUTLIER_FRACTION)
        log_floor = np.log1p(-inlier_probability)
        peak = np.log(inlier_probability) + compute_log_peak(width) - control_density
        fields = normalization.take(genes), np.ascontiguousarray(centre), width, peak, log_floor
        terms = SubgroupDensity(*fields, 1.0).compute_normalized_terms(self.controls.take(genes, axis=1))
        # Correlated genes make the controls' scores vary more than the sum of their terms would.
        redundancy = max(1.0, float(terms.sum(axis=1).var() / (terms.var(axis=0).sum() + 1e-9)))
        return genes, SubgroupDensity(*fields, redundancy)


def compute_softplus(log_odds: Floats) -> Floats:
    """Return log(1 + exp(`log_odds`)), elementwise."""
    return np.asarray(np.logaddexp(0.0, log_odds))


def _estimate_redundancy(controls: Floats) -> float:
    """Return the gene count over the effective number of independent genes, from the controls' correlations."""
    if len(controls) < 3:
        return math.inf
    centred = np.where(np.isnan(controls), 0.0, controls - 0.5)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
    correlations = (centred @ centred.T)[np.triu_indices(len(centred), 1)]
    return max(1.0, float(correlations.var() * controls.shape[1]))


@subroutine
def _compute_log_bayes_factor(constants: Floats, count: float, squares: float) -> float:
    """Return the log Bayes factor of a marker against the uniform, from the members' sum of squares."""
    constant: float = constants[int(count)]
    return constant - (SHAPE + max(count - 1, 0.0) / 2) * math.log(RATE + max(squares, 0.0) / 2)


@subroutine
def _compute_softplus(log_odds: float) -> float:
    return max(log_odds, 0.0) + math.log1p(math.exp(-abs(log_odds)))


@kernel
def _compute_marker_odds(
    cases: Floats, members: Flags, prior: Floats, constants: Floats, table: Floats
) -> float:
    """Fill a table of zeros as if the controls were uniform. Returns the sum of log(1 + odds)."""
    count, centre, squares, log_odds = table[COUNT], table[CENTRE], table[SUM_SQUARES], table[LOG_ODDS]
    for i in range(len(cases)):
        if members[i]:
            for g in range(len(prior)):
                is_present = cases[i, g] == cases[i, g]
                v = cases[i, g] if is_present else 0.0
                count[g] += 1.0 if is_present else 0.0
                centre[g] += v
                squares[g] += v * v
    total = 0.0
    for g in range(len(prior)):
        centre[g] /= max(count[g], 1.0)
        squares[g] = max(squares[g] - count[g] * centre[g] * centre[g], 0.0)
        log_odds[g] = prior[g] + _compute_log_bayes_factor(constants, count[g], squares[g])
        if log_odds[g] > -12:
            total += _compute_softplus(log_odds[g])
    return total


@kernel
def _adjust_for_controls(controls: Floats, genes: Indices, pseudocount: float, table: Floats) -> None:
    """Replace the uniform by the controls that really lie in the members' window.

    F is only an estimate, and a poor one for ties, tails and few controls. So the window's probability is left
    uncertain, as in a Pólya urn: each member that falls there makes the next less surprising.
    """
    for k in range(len(genes)):
        count = max(table[COUNT, k], 1.0)
        variance = (2 * RATE + table[SUM_SQUARES, k]) / (2 * SHAPE + count - 1) * (1 + 1 / count)
        table[VARIANCE, k] = variance
        window = math.sqrt(2 * math.pi * variance)
        window_count, total = pseudocount * window, pseudocount
        for i in range(len(controls)):
            distance = controls[i, genes[k]] - table[CENTRE, k]
            if distance == distance:
                window_count += math.exp(-distance * distance / (2 * variance))
                total += 1
        log_numerator = math.lgamma(window_count + count) - math.lgamma(window_count)
        log_probability = log_numerator - math.lgamma(total + count) + math.lgamma(total)
        table[CONTROL_DENSITY, k] = log_probability / count - math.log(window)
        table[LOG_ODDS, k] -= table[COUNT, k] * table[CONTROL_DENSITY, k]


@kernel
def _accumulate_gains(
    cases: Floats, members: Flags, genes: Indices, table: Floats, constants: Floats, gains: Floats
) -> None:
    for k in range(len(genes)):
        count, squares = table[COUNT, k], table[SUM_SQUARES, k]
        current_evidence = _compute_softplus(table[LOG_ODDS, k])
        log_prior = table[LOG_ODDS, k] - _compute_log_bayes_factor(constants, count, squares)
        for i in range(len(cases)):
            distance = cases[i, genes[k]] - table[CENTRE, k]
            if distance == distance:
                sign = -1.0 if members[i] else 1.0
                new_squares = squares + sign * distance * distance * count / max(count + sign, 1.0)
                log_factor = _compute_log_bayes_factor(constants, count + sign, new_squares)
                log_odds = log_prior + log_factor - sign * table[CONTROL_DENSITY, k]
                gains[i] += sign * (_compute_softplus(log_odds) - current_evidence)
