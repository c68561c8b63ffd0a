"""Runs the steps of pattern discovery, from a training set to a catalog."""

import math

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.estimators.splash.catalog import Catalog, Pattern
from phenosift_server.engine.estimators.splash.cover import find_greedy_cover
from phenosift_server.engine.estimators.splash.discovery import DiscoveredPattern, PatternSearch
from phenosift_server.engine.estimators.splash.normalization import fit_normalization
from phenosift_server.engine.estimators.splash.refinement import Refinement
from phenosift_server.engine.estimators.splash.scoring import compute_promiscuity
from phenosift_server.engine.estimators.splash.shared import SharedFit, fit_shared_pattern
from phenosift_server.engine.estimators.splash.variation import select_search_genes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.statistics.blocks import gather_values
from phenosift_server.engine.statistics.gene_tests import compute_false_discovery_rates, compute_gene_p_values
from phenosift_server.engine.statistics.moments import Moments, compute_training_moments
from phenosift_server.engine.types import Flags, Floats, Indices, Record, TrainingSet

# Where subgroups hold most cases, and the product of their p is this small, they are the finding. The shared
# pattern then has only as many genes as there are others that differ at SHARED_FDR, which may be none.
DECISIVE_LOG_P, SHARED_FDR = -10.0, 0.05
SHARED_QUANTILES = (0.1, 0.9)  # quantiles of the cases


class _Discovery(Record, frozen=True):
    rows: Indices  # searched
    columns: Indices
    candidates: tuple[DiscoveredPattern, ...]
    dropped_count: int
    truncated: bool


def fit_catalog(
    training: TrainingSet, parameters: PatternParameters, executor: TaskExecutor, *, order_only: bool = False
) -> Catalog:
    """Discover the patterns of the training cases, and select their cover.

    Args:
        training: The training samples.
        parameters: The search and model parameters.
        executor: Runs the searches.
        order_only: Whether calibration may be skipped where it does not change the order of scores.

    Returns:
        The catalog; an empty one, with its reason, if there is no pattern.

    Raises:
        LimitExceeded: The search is too large.
        Cancelled: The executor was stopped.
    """
    moments = compute_training_moments(training)
    discovery = _discover_patterns(training, moments, parameters, executor)
    patterns = _build_subgroup_patterns(training, discovery, parameters)
    cover = [pattern for pattern in patterns if pattern.in_cover]
    size = _choose_shared_size(training, moments, cover, parameters)
    # Calibration dominates the shared pattern's cost, and changes no order unless there are subgroups.
    calibrate = bool(cover) or not order_only
    if size and (shared := fit_shared_pattern(training, moments, size, executor, calibrate=calibrate)):
        patterns[: len(cover)] = _add_shared_pattern(training, cover, shared)
    return _build_catalog(patterns, discovery, parameters)


def compute_best_log_p(training: TrainingSet, parameters: PatternParameters, executor: TaskExecutor) -> float:
    """Return the smallest log p that `fit_catalog` would find with the same arguments; 0 without a subgroup."""
    moments = compute_training_moments(training)
    discovery = _discover_patterns(training, moments, parameters, executor, best_only=True)
    return min((candidate.log_p for candidate in discovery.candidates), default=0.0)


def _discover_patterns(
    training: TrainingSet,
    moments: Moments,
    parameters: PatternParameters,
    executor: TaskExecutor,
    best_only: bool = False,
) -> _Discovery:
    genes = select_search_genes(training, moments, parameters, executor)
    controls = gather_values(training, training.genes[genes], rows=training.rows[~training.is_case])
    kept, normalization = fit_normalization(controls, training.scale, parameters)
    columns = training.genes[genes[kept]]
    rows = training.rows[training.is_case]
    if parameters.refine:  # the samples of one subject would make a subgroup by themselves
        rows = rows[np.sort(np.unique(training.subjects[training.is_case], return_index=True)[1])]
    search = PatternSearch(gather_values(training, columns, rows=rows), normalization, parameters, executor)
    if len(rows) < parameters.min_samples or len(columns) < parameters.min_genes:
        candidates = []
    elif parameters.refine:
        controls, searched_moments = controls.take(kept, axis=1), moments.take(genes[kept])
        refinement = Refinement(search, controls, searched_moments, len(training.genes), training.seed)
        candidates = refinement.find_subgroups()
    else:
        candidates = search.find_most_significant()
        candidates += [] if best_only else search.find_for_uncovered_cases(candidates)
    return _Discovery(rows, columns, tuple(candidates), len(genes) - len(kept), search.truncated)


def _build_subgroup_patterns(
    training: TrainingSet, discovery: _Discovery, parameters: PatternParameters
) -> list[Pattern]:
    """Return patterns with those of the cover first; none if they cover no case. Genes are matrix columns."""
    patterns, coverage = [], []
    for candidate in discovery.candidates:
        rows, columns = discovery.rows[candidate.cases], discovery.columns[candidate.genes]
        scores = candidate.model.compute_terms(gather_values(training, columns)).sum(axis=1)
        coverage.append(scores[training.is_case] > 0)
        members = training.values[np.ix_(rows, columns)]
        pattern = Pattern(
            rows=rows,
            genes=columns,
            low=np.fmin.reduce(members),
            high=np.fmax.reduce(members),
            delta=candidate.delta,
            log_p=candidate.log_p,
            promiscuity=compute_promiscuity(scores[~training.is_case]),
            in_cover=False,
            model=candidate.model,
        )
        patterns.append(pattern)
    cover = find_greedy_cover(coverage, [pattern.promiscuity for pattern in patterns], parameters.max_cover)
    others = [pattern for index, pattern in enumerate(patterns) if cover and index not in cover]
    return [replace(patterns[index], in_cover=True) for index in cover] + others


def _choose_shared_size(
    training: TrainingSet, moments: Moments, cover: list[Pattern], parameters: PatternParameters
) -> int:
    size = parameters.shared_genes
    is_decisive = sum(pattern.log_p for pattern in cover) < DECISIVE_LOG_P
    if size and is_decisive and 2 * _get_member_mask(training, cover).sum() > training.is_case.sum():
        others = ~np.isin(training.genes, _concatenate_indices([pattern.genes for pattern in cover]))
        p_values = compute_gene_p_values("pooled_t", moments)[others]
        size = min(size, int((compute_false_discovery_rates(p_values) <= SHARED_FDR).sum()))
    return size


def _add_shared_pattern(training: TrainingSet, cover: list[Pattern], shared: SharedFit) -> list[Pattern]:
    """Return the cover's subgroups with their weights and biases, followed by the shared pattern.

    A subgroup is partly redundant with the shared pattern. Its weight is 1 if that pattern's held-out scores are at
    chance on its members, and approaches 0 as they become confident.
    """

    def compute_uncertainty(members: Flags) -> float:
        return min(1.0, 2 * float(expit(-shared.held_out[members]).mean()))

    case_count = training.is_case.sum()
    ungrouped_count = case_count - _get_member_mask(training, cover).sum() + 1
    bias = compute_uncertainty(training.is_case) * math.log(ungrouped_count / (case_count + 1))
    weighted = []
    for pattern in cover:
        members = _get_member_mask(training, [pattern])
        weight = compute_uncertainty(members)
        log_prior_odds = math.log(members.sum() / ungrouped_count)
        weighted.append(replace(pattern, weight=weight, bias=bias + weight * log_prior_odds))
    values = gather_values(training, shared.columns)
    low, high = _compute_quantile_interval(values[training.is_case])
    pattern = Pattern(
        rows=training.rows[training.is_case],
        genes=shared.columns,
        low=low,
        high=high,
        delta=math.nan,
        log_p=math.nan,
        promiscuity=compute_promiscuity(shared.model.compute_terms(values[~training.is_case]).sum(axis=1)),
        in_cover=True,
        model=shared.model,
        weight=0.0,
        bias=bias,
    )
    return [*weighted, pattern]


def _get_member_mask(training: TrainingSet, patterns: list[Pattern]) -> Flags:
    """Return which training rows are cases of a subject in any of `patterns`."""
    is_listed = np.isin(training.rows, _concatenate_indices([pattern.rows for pattern in patterns]))
    return np.asarray(training.is_case & np.isin(training.subjects, training.subjects[is_listed]))


def _compute_quantile_interval(values: Floats) -> Floats:
    """Return each column's nearest-rank quantiles, ignoring NaN. np.nanquantile is far slower."""
    last_rank = (~np.isnan(values)).sum(axis=0) - 1
    ranks = np.rint(np.outer(SHARED_QUANTILES, last_rank)).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)


def _build_catalog(patterns: list[Pattern], discovery: _Discovery, parameters: PatternParameters) -> Catalog:
    genes = np.unique(_concatenate_indices([pattern.genes for pattern in patterns]))
    patterns = [replace(pattern, genes=np.searchsorted(genes, pattern.genes)) for pattern in patterns]
    used_positions = _concatenate_indices([pattern.genes for pattern in patterns if pattern.in_cover])
    deltas = {pattern.delta for pattern in patterns if pattern.kind == "subgroup"}
    reason = f"No pattern of {parameters.min_samples} or more cases has p ≤ {parameters.max_p:g} and covers a case."
    return Catalog(
        genes=genes,
        used_positions=used_positions[np.sort(np.unique(used_positions, return_index=True)[1])],
        patterns=tuple(patterns),
        delta=deltas.pop() if len(deltas) == 1 else None,
        dropped_gene_count=discovery.dropped_count,
        truncated=discovery.truncated,
        empty_reason="" if patterns else reason,
    )


def _concatenate_indices(parts: list[Indices]) -> Indices:
    return np.concatenate([np.empty(0, np.int64), *parts])
