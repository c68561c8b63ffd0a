"""Runs whose genes were selected beforehand, on the same samples.

Such genes have seen every fold's labels, so each fold must select its own. That measures the final model only if
the same selection, on all the samples, gives those very genes. Otherwise no validation is possible.
"""

import dataclasses

import numpy as np
from msgspec.structs import replace

from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.model_selection.pipeline import Pipeline
from phenosift_server.engine.outcomes.base import Outcome

_UNREPEATABLE_SIGNATURE = (
    "This catalog cannot be cross-validated. Its signature was trained on some of these samples (going by their "
    "ids or values), but with other labels or samples, so its selection cannot be repeated in folds. Its "
    "probabilities may be too confident. Select a signature for these labels, or evaluate on another cohort."
)


def resolve_preselection(
    pipeline: Pipeline, outcome: Outcome, executor: TaskExecutor
) -> tuple[Pipeline, str]:
    """Return `pipeline` unchanged if folds can validate it; otherwise with validation off, and the reason."""
    config = pipeline.config
    if config.gene_list_source and config.validation.validate:
        reason = (
            "This model cannot be cross-validated: the matrix's genes were selected on these samples, by "
            f"{config.gene_list_source}, so every fold has seen its held-out labels. Its probabilities may be too "
            "confident. Train on the full matrix with max_genes and reference_genes, or evaluate on another cohort."
        )
    elif (
        pipeline.fixed_genes is not None
        and pipeline.selector
        and not _reselects_fixed_genes(pipeline, outcome, executor)
    ):
        pipeline, reason = replace(pipeline, selector=None, selector_matrix=None), _UNREPEATABLE_SIGNATURE
    else:
        return pipeline, ""
    validation = dataclasses.replace(config.validation, validate=False)
    return replace(pipeline, config=replace(config, validation=validation)), reason


def _reselects_fixed_genes(pipeline: Pipeline, outcome: Outcome, executor: TaskExecutor) -> bool:
    selections = [
        pipeline.select_genes(training, executor).genes for training in pipeline.build_training_sets(outcome)
    ]
    return pipeline.fixed_genes is not None and np.array_equal(
        np.unique(np.concatenate(selections)), pipeline.fixed_genes
    )
