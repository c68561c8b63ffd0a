"""Runs SPLASH on the normalized cases to find candidate patterns for the cover, and selects δ."""

import math
from functools import partial

import numpy as np

from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.estimators.splash.normalization import Normalization
from phenosift_server.engine.estimators.splash.scoring import SubgroupDensity, fit_published_density
from phenosift_server.engine.estimators.splash.search import find_top_patterns
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import Flags, Floats, Indices, Record

DELTA_GRID = tuple(step / 100 for step in range(5, 16))
MIN_PATTERN_COUNT, MAX_PATTERN_COUNT = 10, 50
SEED_BUDGET = 2_000_000
MIN_MATCH_FRACTION = 0.75


class DiscoveredPattern(Record, frozen=True):
    """A discovered pattern, as positions in the searched cases and genes."""

    cases: Indices
    genes: Indices
    delta: float
    log_p: float
    model: SubgroupDensity


class PatternSearch:
    """The searches of one fit. `truncated` records whether any exhausted `search_budget`.

    Args:
        cases: Values of shape (case_count, gene_count).
        normalization: That of the same genes.
        parameters: The size, significance and budget limits.
        executor: Runs the searches.
    """

    def __init__(
        self,
        cases: Floats,
        normalization: Normalization,
        parameters: PatternParameters,
        executor: TaskExecutor,
    ) -> None:
        self.cases, self.normalization, self.v = cases, normalization, normalization.transform(cases)
        self.parameters = parameters
        self._search = partial(find_top_patterns, min_genes=parameters.min_genes, executor=executor)
        self.truncated = False

    def find_most_significant(self) -> list[DiscoveredPattern]:
        """Return the top patterns at the configured δ, else at the smallest δ with enough, else at the largest."""
        for delta in (self.parameters.delta,) if self.parameters.delta else DELTA_GRID:
            patterns = self._find_significant(delta, MAX_PATTERN_COUNT, self.parameters.search_budget)
            if len(patterns) >= MIN_PATTERN_COUNT:
                break
        return patterns

    def find_for_uncovered_cases(self, top: list[DiscoveredPattern]) -> list[DiscoveredPattern]:
        """Return, for each case that the patterns `top` leave uncovered, the best pattern that contains it.

        These searches share one budget, since a large cohort can need hundreds.
        """
        if len(top) < MAX_PATTERN_COUNT:
            return []
        terms = (p.model.compute_normalized_terms(self.v.take(p.genes, axis=1)) for p in top)
        scores = [pattern_terms.sum(axis=1) for pattern_terms in terms]
        uncovered = np.flatnonzero(np.max(scores, axis=0) <= 0).tolist()
        budget = self.parameters.search_budget // max(len(uncovered), 1)
        extra_patterns = {
            pattern.cases.tobytes(): pattern
            for case in uncovered
            for pattern in self._find_significant(top[0].delta, 1, budget, case)
        }
        known_keys = {pattern.cases.tobytes() for pattern in top}
        return [pattern for key, pattern in extra_patterns.items() if key not in known_keys]

    def find_seeds(
        self, cases: Indices, genes: Indices, delta: float, min_samples: int, count: int
    ) -> list[Flags]:
        """Return the member masks, over all cases, of the top patterns of a short search, significant or not.

        A case that was not searched joins a pattern if it is within δ of the centre in most of the genes.

        Args:
            cases: Positions of the cases to search.
            genes: Positions of the genes to search.
            delta: The maximum range of a gene.
            min_samples: The minimum number of cases in a pattern.
            count: The maximum number of patterns.
        """
        v = self._mask_basal(delta).take(genes, axis=1)
        budget = min(self.parameters.search_budget, SEED_BUDGET)
        size = max(min_samples, self.parameters.min_samples)
        top = self._search(v[cases], delta=delta, min_samples=size, count=count, max_log_p=0.0, budget=budget)
        # Seeds need no exact search, so only a budget lowered by the user counts as truncation.
        self.truncated |= top.patterns.truncated and budget < SEED_BUDGET
        seeds = []
        for i in range(len(top.log_p)):
            indices, seed_genes = top.patterns.get_pattern(i)
            seed_cases, values = cases[indices], v.take(seed_genes, axis=1)
            is_near_centre = np.abs(values - values[seed_cases].mean(axis=0)) <= delta
            members = is_near_centre.mean(axis=1) > MIN_MATCH_FRACTION
            members[cases] = np.isin(cases, seed_cases)
            seeds.append(members)
        return seeds

    def _find_significant(
        self, delta: float, count: int, budget: int, required_sample: int | None = None
    ) -> list[DiscoveredPattern]:
        search = partial(self._search, required_sample=required_sample, count=count, budget=budget)
        size, max_log_p = self.parameters.min_samples, math.log(self.parameters.max_p)
        top = search(self._mask_basal(delta), delta=delta, min_samples=size, max_log_p=max_log_p)
        self.truncated |= top.patterns.truncated
        patterns = []
        for i, log_p in enumerate(top.log_p):
            cases, genes = (ids.astype(np.int64) for ids in top.patterns.get_pattern(i))
            model = fit_published_density(self.normalization.take(genes), self.v[np.ix_(cases, genes)], delta)
            patterns.append(DiscoveredPattern(cases, genes, delta, float(log_p), model))
        return patterns

    def _mask_basal(self, delta: float) -> Floats:
        return self.normalization.mask_common_basal(self.cases, self.v, delta)
