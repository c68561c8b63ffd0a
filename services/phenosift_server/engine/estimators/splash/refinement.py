"""Refines SPLASH's patterns into subgroups by hill climbing on the Bayesian evidence.

One outlier value removes a gene or a member from a maximal pattern, so patterns serve only as seeds. The best
subgroup is removed and the search continues among the other cases, and then within each subgroup, which may be
two that have some markers in common.
"""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from phenosift_server.engine.estimators.splash.discovery import DiscoveredPattern, PatternSearch
from phenosift_server.engine.estimators.splash.evidence import Markers, SubgroupEvidence, compute_softplus
from phenosift_server.engine.estimators.splash.variation import WindowEnrichment
from phenosift_server.engine.sorting import select_largest_indices
from phenosift_server.engine.statistics.moments import Moments
from phenosift_server.engine.types import CASE, CONTROL, Flags, Floats, Record

# δ, the number of most enriched genes to search, and the minimum fraction of the cases in a seed.
# Without that minimum, a few highly correlated samples that agree in many genes would supply every seed.
SEED_SEARCHES = ((0.12, 100, 0.0), (0.2, 200, 0.3))
SEEDS_PER_SEARCH = 3
SEED_CASE_COUNT = 24  # the search is exponential in cases, so it runs on random subsamples
MAX_FAILED_DRAWS = 2  # consecutive subsamples without a subgroup, after which the search ends
MAX_ROUNDS, MAX_STEPS = 32, 8
SHIFT_PROBABILITY = 0.02  # the prior probability that a gene is shifted in all cases


class _Candidate(Record, frozen=True):
    markers: Markers
    pattern: DiscoveredPattern


class Refinement:
    """Finds the subgroups of one set of cases.

    Args:
        search: The cases, and the source of seeds.
        controls: Values of shape (control_count, gene_count).
        moments: The moments of the searched genes.
        genes: The number of genes before the variation filter.
        seed: Seeds the subsampling of cases.
    """

    def __init__(
        self, search: PatternSearch, controls: Floats, moments: Moments, genes: int, seed: int
    ) -> None:
        self.search = search
        self.evidence = evidence = SubgroupEvidence(search.v, search.normalization.transform(controls), genes)
        self.prior = evidence.prior_odds - _compute_shift_evidence(moments, evidence.pseudocount)
        self.enrichment = WindowEnrichment(evidence.cases, evidence.controls, evidence.pseudocount)
        self.rng = np.random.default_rng(seed)
        self.round_count = 0

    def find_subgroups(self) -> list[DiscoveredPattern]:
        """Return the subgroups with p ≤ `max_p`. One that splits is replaced by its parts."""
        parents = self._partition_cases(np.ones(len(self.search.cases), bool), self.prior, 0)
        return [pattern for parent in parents for pattern in self._split_subgroup(parent)]

    def _partition_cases(self, pool: Flags, prior: Floats, reserved_count: int) -> list[_Candidate]:
        """Return disjoint subgroups of `pool`, the first of which leaves at least `reserved_count` cases."""
        parameters = self.search.parameters
        subgroups: list[_Candidate] = []
        failed_draws = 0
        while pool.sum() >= parameters.min_samples + reserved_count and failed_draws < MAX_FAILED_DRAWS:
            if self.round_count == MAX_ROUNDS:
                self.search.truncated = True
                break
            self.round_count += 1
            max_size = pool.sum() - reserved_count
            candidates = [c for c in self._grow_candidates(pool, prior) if len(c.pattern.cases) <= max_size]
            best = min(candidates, key=lambda candidate: candidate.pattern.log_p, default=None)
            if best and best.pattern.log_p <= math.log(parameters.max_p):
                subgroups.append(best)
                pool, failed_draws, reserved_count = pool & ~best.markers.members, 0, 0
            else:
                failed_draws += 1 if pool.sum() > SEED_CASE_COUNT else MAX_FAILED_DRAWS
        return subgroups

    def _split_subgroup(self, parent: _Candidate) -> list[DiscoveredPattern]:
        """Return the parts of `parent`, and `parent` itself if enough of its members are in no part."""
        # A gene that marks the parent is no evidence for a part, though it then marks the part too.
        prior = self.prior.copy()
        prior[parent.markers.genes] -= compute_softplus(parent.markers.log_odds)
        min_samples = self.search.parameters.min_samples
        parts = []
        for part in self._partition_cases(parent.markers.members, prior, min_samples):
            markers = self.evidence.find_markers(part.markers.members, self.prior)
            genes, model = self.evidence.fit_density(markers, self.search.normalization)
            parts.append(replace(part.pattern, genes=genes, model=model))
        remaining_count = len(parent.pattern.cases) - sum(len(part.cases) for part in parts)
        return parts if remaining_count < min_samples else [*parts, parent.pattern]

    def _grow_candidates(self, pool: Flags, prior: Floats) -> Iterator[_Candidate]:
        visited: set[bytes] = set()
        for delta, seed in self._generate_seeds(pool, prior):
            markers = self._run_hill_climbing(seed & pool, pool, prior, visited)
            if markers and (pattern := self._test_subgroup(markers, pool, delta)):
                yield _Candidate(markers, pattern)

    def _generate_seeds(self, pool: Flags, prior: Floats) -> Iterator[tuple[float, Flags]]:
        parameters = self.search.parameters
        shuffled = self.rng.permutation(np.flatnonzero(pool))
        cases = np.sort(shuffled[: max(SEED_CASE_COUNT, parameters.min_samples)])
        is_parent_marker = prior < self.prior - math.log(2)
        enrichment = np.where(is_parent_marker, -np.inf, self.enrichment.compute_z_scores(pool))
        for default_delta, max_genes, min_fraction in SEED_SEARCHES:
            delta = parameters.delta or default_delta
            genes = select_largest_indices(enrichment, min(max_genes, int((~is_parent_marker).sum())))
            min_samples = round(min_fraction * len(cases))
            for seed in self.search.find_seeds(cases, genes, delta, min_samples, SEEDS_PER_SEARCH):
                yield delta, seed

    def _run_hill_climbing(
        self, members: Flags, pool: Flags, prior: Floats, visited: set[bytes]
    ) -> Markers | None:
        """Drop the members that lower the evidence, or else add the cases that raise it, until none does.

        None if the climb joins the path of an earlier seed, which `visited` holds.
        """
        path: set[bytes] = set()
        markers = None
        while len(path) < MAX_STEPS and members.tobytes() not in path:
            if members.tobytes() in visited:
                markers = None
                break
            path.add(members.tobytes())
            markers, size = self.evidence.find_markers(members, prior), members.sum()
            odds_against = (pool.sum() - size + 0.5) / (size + 0.5)
            has_gain = pool & (self.evidence.compute_gains(markers) > math.log(odds_against))
            retained = members & has_gain
            can_shrink = self.search.parameters.min_samples <= retained.sum() < size
            members = retained if can_shrink else members | has_gain
        visited |= path
        return markers

    def _test_subgroup(self, markers: Markers, pool: Flags, delta: float) -> DiscoveredPattern | None:
        """Take p as 1 / Bayes factor, corrected for correlated genes and for the selection of members."""
        n, j = int(pool.sum()), int(markers.members.sum())
        log_subset_count = math.log(math.comb(n, j))
        if markers.log_evidence <= log_subset_count:
            return None
        genes, model = self.evidence.fit_density(markers, self.search.normalization)
        if len(genes) < self.search.parameters.min_genes:
            return None
        log_p = log_subset_count - markers.log_evidence / model.redundancy
        return DiscoveredPattern(np.flatnonzero(markers.members), genes, delta, log_p, model)


def _compute_shift_evidence(moments: Moments, pseudocount: float) -> Floats:
    """Return each gene's log evidence for a shift common to all cases, which is not a subgroup.

    The Bayes factor is that of a shift of about one sd, with the same `pseudocount` as for subgroups.
    """
    size = 1 / (1 / np.maximum(moments.count[CASE], 1) + 1 / (moments.count[CONTROL] + pseudocount))
    variance = (moments.sum_squares / np.maximum(moments.count - 1, 1)).max(axis=0)
    t_squared = size * moments.difference**2 / np.maximum(variance, 1e-300)
    log_factor = (t_squared * size / (1 + size) - np.log1p(size)) / 2
    return np.asarray(np.logaddexp(math.log1p(-SHIFT_PROBABILITY), math.log(SHIFT_PROBABILITY) + log_factor))
