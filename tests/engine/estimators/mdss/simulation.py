"""Simulated cohorts for the tests of selection."""

import numpy as np

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.fitting import fit_signature
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import TrainingSet

CHOICES = {field.name: declaration.choices for field, declaration in SelectionParameters.get_declarations()}


def simulate_cohort(seed, samples=16, genes=40, markers=8, effect=2.0, missing=0.0):
    """Normal noise; the first `markers` genes are higher in the cases and in the controls alternately."""
    rng = np.random.default_rng(seed)
    is_case = rng.permutation(np.arange(samples) % 2 == 0)
    values = rng.normal(size=(samples, genes))
    values[:, :markers] += np.outer(is_case - 0.5, effect * (-1) ** np.arange(markers))
    values[rng.random(values.shape) < missing] = np.nan
    return values, is_case


def build_training_set(values, is_case, subjects=None, rows=None, genes=None):
    rows = np.arange(len(values)) if rows is None else rows
    genes = np.arange(values.shape[1]) if genes is None else genes
    subjects = rows if subjects is None else subjects
    return TrainingSet(np.ascontiguousarray(values), "log", rows, is_case, subjects, genes, 0)


def fit_preset(values, is_case, preset="default", subjects=None, **changes):
    return fit_signature(
        build_training_set(values, is_case, subjects),
        SelectionParameters.from_preset(preset, **changes),
        TaskExecutor(),
    )
