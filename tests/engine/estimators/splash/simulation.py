"""Cohorts with planted subgroups, and helpers to fit and score them."""

import numpy as np

from phenosift.core.parameters import PatternParameters
from phenosift_server.engine.estimators.splash import fitting
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import TrainingSet

MARKERS = 10


def simulate_cohort(seed, sizes=(8, 8), *, controls=48, ungrouped=0, genes=400, shift=0.0):
    """Cases first. Subgroup i is tight on genes 10i to 10i + 9; all cases are shifted on the last 20."""
    rng = np.random.default_rng(seed)
    cases = sum(sizes) + ungrouped
    values = rng.standard_normal((cases + controls, genes))
    for index, size in enumerate(sizes):
        start = sum(sizes[:index])
        centres = np.random.default_rng(index).choice([-1.0, 1.0], MARKERS)
        block = rng.normal(centres, 0.2, (size, MARKERS))
        values[start : start + size, index * MARKERS : (index + 1) * MARKERS] = block
    values[:cases, -20:] += shift
    return values, np.arange(len(values)) < cases


def build_training_set(values, is_case, *, rows=None, scale="log", subjects=None, genes=None):
    rows = np.arange(len(values)) if rows is None else rows
    genes = np.arange(values.shape[1]) if genes is None else genes
    return TrainingSet(
        values, scale, rows, is_case[rows], rows if subjects is None else subjects[rows], genes, 0
    )


def fit_preset(data, preset="default", **changes):
    return fitting.fit_catalog(data, PatternParameters.from_preset(preset, **changes), TaskExecutor())


def score_samples(catalog, values):
    return catalog.score(values[:, catalog.genes]).score


def get_subgroups(catalog):
    return [pattern for pattern in catalog.cover if pattern.kind == "subgroup"]
