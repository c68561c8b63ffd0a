"""A catalog of patterns, and how it classifies a sample."""

import math
from typing import Literal

import numpy as np

from phenosift.v1 import results_pb2
from phenosift_server.engine.estimators.base import FittedModel, ToUserUnits
from phenosift_server.engine.estimators.splash.scoring import SharedDiscriminant, SubgroupDensity
from phenosift_server.engine.types import DECLINED, Columns, Floats, Indices, Record, Scores

SIMULATION_SIZE = 2000  # samples per class for the predicted error rates


class Pattern(Record, frozen=True):
    """A set of cases, a set of genes, and each gene's interval over those cases."""

    rows: Indices  # of training.values
    genes: Indices  # positions in Catalog.genes
    low: Floats  # in the units of training.values
    high: Floats
    delta: float  # NaN for the shared pattern, which no search found; likewise log_p
    log_p: float
    promiscuity: float
    in_cover: bool
    model: SubgroupDensity | SharedDiscriminant
    weight: float = 1.0  # in the cover, a pattern counts as weight × its score + bias
    bias: float = 0.0

    @property
    def kind(self) -> Literal["subgroup", "shared"]:
        """Whether this is a subgroup or the shared pattern."""
        return "shared" if isinstance(self.model, SharedDiscriminant) else "subgroup"

    def compute_terms(self, values: Floats) -> Floats:
        """Return terms of shape (sample_count, len(genes)) from `values` over all of the catalog's genes."""
        return self.model.compute_terms(values.take(self.genes, axis=1))


class Catalog(FittedModel, frozen=True):
    """Patterns, those of the cover first. Each `values` below has shape (sample_count, len(genes)).

    A sample's score is the maximum over the cover of weight × pattern score + bias. The shared pattern applies to
    every case, so its own score is always added; its entry in the maximum represents the cases in no subgroup.
    """

    used_positions: Indices  # positions in `genes` that scores depend on, best first
    patterns: tuple[Pattern, ...]
    delta: float | None  # None unless all subgroups were found at the same δ
    dropped_gene_count: int  # searched genes with fewer than two distinct controls above basal
    truncated: bool

    @property
    def cover(self) -> tuple[Pattern, ...]:
        """The patterns that scores depend on."""
        return tuple(pattern for pattern in self.patterns if pattern.in_cover)

    def get_used_positions(self) -> Indices:
        return self.used_positions

    def score(self, values: Floats) -> Scores:
        """A sample that scores 0 or less matches no pattern. An empty catalog declines every sample."""
        if not self.patterns:
            no_match = np.full(len(values), -1)
            return Scores(np.full(len(values), np.nan), np.full(len(values), DECLINED), no_match)
        score, best_indices = self._combine_scores(_score_each_pattern(self.cover, values))
        return Scores(score, pattern=np.where(score > 0, best_indices, -1))

    def score_patterns(self, values: Floats) -> Floats:
        """Return unweighted scores of shape (sample_count, pattern_count)."""
        return _score_each_pattern(self.patterns, values)

    def compute_contributions(self, values: Floats) -> Floats:
        """Return each gene's term of each score. A pattern's bias is divided equally among its genes."""
        contributions = np.zeros(values.shape)
        if not self.patterns:
            return contributions
        best_indices = self._combine_scores(_score_each_pattern(self.cover, values))[1]
        for index, pattern in enumerate(self.cover):
            terms, is_best = pattern.compute_terms(values), (best_indices == index)[:, None]
            weighted = is_best * (pattern.weight * terms + pattern.bias / len(pattern.genes))
            contributions[:, pattern.genes] += weighted + terms if pattern.kind == "shared" else weighted
        return contributions

    def describe_sample(self, sample: Floats, to_user_units: ToUserUnits) -> Columns:
        """Each gene is compared with the interval of the matching pattern, or else of the first that has it."""
        if not self.patterns:
            return {}
        scores, best_indices = self._combine_scores(_score_each_pattern(self.cover, sample[None]))
        matched = best_indices[scores > 0].tolist()
        numbers, (low, high) = np.zeros(len(sample), np.int64), np.full((2, len(sample)), np.nan)
        for index in [*reversed(range(len(self.cover))), *matched]:
            pattern = self.patterns[index]
            numbers[pattern.genes] = index + 1
            low[pattern.genes], high[pattern.genes] = pattern.low, pattern.high
        return {
            "pattern": numbers[self.used_positions],
            "low": to_user_units(low[self.used_positions]),
            "high": to_user_units(high[self.used_positions]),
            "position": [_locate_value(sample[gene], low[gene], high[gene]) for gene in self.used_positions],
        }

    def describe_contrast(self, threshold: float) -> results_pb2.Contrast:
        cover_size = len(self.cover)
        contrast = results_pb2.Contrast(cover_size=cover_size, truncated=self.truncated, delta=self.delta)
        if self.patterns:
            rates = self.predict_error_rates(threshold)
            contrast.predicted_false_positive_rate, contrast.predicted_false_negative_rate = rates
        return contrast

    def get_notes(self) -> list[str]:
        note = "Genes left out of the search, as under two controls have distinct values above basal"
        return [f"{note}: {self.dropped_gene_count:,}."] if self.dropped_gene_count else []

    def predict_error_rates(self, threshold: float) -> tuple[float, float]:
        """Return the false positive and false negative rates at `threshold`, simulated from the model's densities."""
        if not self.patterns:
            return 0.0, 1.0
        rng = np.random.default_rng(0)
        grouped_rows = {row for pattern in self.cover if pattern.kind == "subgroup" for row in pattern.rows}
        sizes = np.array([len(p.rows) - len(grouped_rows) * (p.kind == "shared") for p in self.cover])
        sources = rng.choice(len(sizes), SIMULATION_SIZE, p=sizes / sizes.sum())
        controls = self._simulate_scores(np.full(SIMULATION_SIZE, -1), rng)
        cases = self._simulate_scores(sources, rng)
        return float((controls > threshold).mean()), float((cases <= threshold).mean())

    def _combine_scores(self, scores: Floats) -> tuple[Floats, Indices]:
        """Return each sample's score and best pattern index, from `scores` of shape (sample_count, cover_size)."""
        cover = self.cover
        weighted_scores = scores * [pattern.weight for pattern in cover] + [pattern.bias for pattern in cover]
        is_shared = [pattern.kind == "shared" for pattern in cover]
        return weighted_scores.max(axis=1) + scores[:, is_shared].sum(axis=1), weighted_scores.argmax(axis=1)

    def _simulate_scores(self, sources: Indices, rng: np.random.Generator) -> Floats:
        """Return the scores of simulated members of the patterns `sources`; -1 is a control."""
        scores = [
            pattern.model.simulate_scores(sources >= 0 if pattern.kind == "shared" else sources == index, rng)
            for index, pattern in enumerate(self.cover)
        ]
        return self._combine_scores(np.column_stack(scores))[0]


def _score_each_pattern(patterns: tuple[Pattern, ...], values: Floats) -> Floats:
    scores = np.empty((len(values), len(patterns)))
    for index, pattern in enumerate(patterns):
        scores[:, index] = pattern.compute_terms(values).sum(axis=1)
    return scores


def _locate_value(value: float, low: float, high: float) -> str | None:
    if math.isnan(value + low):
        return None
    # A training sample's size factor can differ in the last digits between training and scoring.
    tolerance = 1e-9 * max(abs(low), abs(high))
    return "below" if value < low - tolerance else "above" if value > high + tolerance else "inside"
