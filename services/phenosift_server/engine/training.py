"""A run from start to end: check, preprocess, fit, calibrate, validate, tabulate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from phenosift.core.errors import format_list
from phenosift.core.matrix import Matrix
from phenosift.v1 import results_pb2
from phenosift_server.engine.config import Design, PipelineConfig
from phenosift_server.engine.decision.imputation_cost import select_probe_samples
from phenosift_server.engine.decision.novelty import fit_novelty_detector
from phenosift_server.engine.decision.rule import DecisionRule
from phenosift_server.engine.estimators import create_estimator
from phenosift_server.engine.estimators.base import FittedModel
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.model.predictor import ContrastModel, Predictor
from phenosift_server.engine.model.tables import RunResults, build_tables
from phenosift_server.engine.model_selection.cross_validation import calibrate_and_validate
from phenosift_server.engine.model_selection.fold_evaluation import ValidationPlan
from phenosift_server.engine.model_selection.nested_selection import resolve_preselection
from phenosift_server.engine.model_selection.permutation import build_permutation_scheme
from phenosift_server.engine.model_selection.splitters import count_subjects
from phenosift_server.engine.model_selection.verdict import decide_verdict, run_permutation_test
from phenosift_server.engine.preparation import Preparation, find_genes, prepare_pipeline
from phenosift_server.engine.preprocessing.transformer import invert_transformers
from phenosift_server.engine.samples.cohort import assemble_cohort
from phenosift_server.engine.types import Floats, Indices, TrainingSet

_VALIDATION_OFF = "Validation was turned off, so nothing is known of how well this model predicts."


@dataclass(frozen=True)
class TrainingResult:
    """The contents of a model file."""

    predictor: Predictor
    findings: results_pb2.Findings
    tables: dict[str, pa.Table]


def check_input(matrix: Matrix, design: Design, config: PipelineConfig) -> None:
    """Raise the InvalidInput that `train_model` would raise for these arguments, without fitting anything."""
    create_estimator(config)
    find_genes(matrix, assemble_cohort(matrix, design, config.validation.validate), config)


def train_model(
    matrix: Matrix, design: Design, config: PipelineConfig, executor: TaskExecutor, *, overwrite: bool = False
) -> TrainingResult:
    """Fit and validate a model. The result depends on ids and values, never on their order or on `executor`.

    Args:
        matrix: The user's values.
        design: The labels, subjects and batches.
        config: The estimator and its parameters.
        executor: Runs the folds and permutations.
        overwrite: Reuse the memory of `matrix.values`, which saves a copy and destroys them.

    Raises:
        InvalidInput: The input cannot be trained on.
        Cancelled: The executor was stopped.
    """
    cohort = assemble_cohort(matrix, design, config.validation.validate)
    preparation = prepare_pipeline(matrix, cohort, config, overwrite=overwrite)
    outcome, strata = cohort.outcome, cohort.outcome.strata
    pipeline, skip_reason = resolve_preselection(preparation.pipeline, outcome, executor)
    fold_count = min(config.validation.folds, int(count_subjects(strata, cohort.subjects, 0).min()))
    plan = ValidationPlan(
        pipeline, outcome, build_permutation_scheme(strata, cohort.subjects, cohort.batches), fold_count
    )

    training_sets = tuple(pipeline.build_training_sets(outcome))
    models = [pipeline.fit(training, executor, "model") for training in training_sets]
    rule, cross_validation = calibrate_and_validate(plan, executor)
    predictor = _build_predictor(preparation, strata, training_sets, models, rule)
    null_statistics = np.zeros(0)
    validation = results_pb2.Validation(verdict="not_run", reason=skip_reason or _VALIDATION_OFF)
    if cross_validation is not None:
        null_statistics = run_permutation_test(plan, cross_validation.test_statistic, executor)
        failures = (
            ["Training on all samples gave no model."] if any(model.empty_reason for model in models) else []
        )
        validation = decide_verdict(
            plan, cross_validation, null_statistics, [*failures, *cohort.rejection_reasons]
        )

    results = RunResults(
        matrix, design, cohort, plan, predictor, training_sets, cross_validation, null_statistics
    )
    tables = build_tables(results, executor)
    pipeline.estimator.assess_findings(tables, validation)
    scaling = pipeline.matrix.scaling
    findings = results_pb2.Findings(
        contrasts=_summarize_contrasts(results),
        validation=validation,
        scale=scaling.scale_name,
        reference_genes=[predictor.gene_ids[column] for column in scaling.reference_genes],
        notes=[*preparation.notes, *cohort.notes, *_describe_models(predictor)],
        sample_count=len(matrix.samples),
        gene_count=len(matrix.genes),
    )
    return TrainingResult(predictor, findings, tables)


def _build_predictor(
    preparation: Preparation,
    strata: Indices,
    training_sets: tuple[TrainingSet, ...],
    models: list[FittedModel],
    rule: DecisionRule,
) -> Predictor:
    contrast_models = []
    for training, model in zip(training_sets, models, strict=True):
        user_values = invert_transformers(
            preparation.transformers, training.values[training.rows[:, None], model.genes]
        )
        means = _compute_means(user_values[training.is_case]), _compute_means(user_values[~training.is_case])
        contrast_models.append(ContrastModel(model, training.detection.restrict_to(model.genes), *means))
    values = preparation.pipeline.values
    if preparation.pipeline.config.validation.decline_novel:
        used_genes = np.unique(np.concatenate([model.get_used_genes() for model in models]))
        rule = replace(rule, novelty=fit_novelty_detector(values, np.arange(len(values)), strata, used_genes))
    input_genes = np.unique(np.concatenate([model.genes for model in models]))
    probe_samples = values[select_probe_samples(strata)[:, None], input_genes]
    return Predictor(
        preparation.gene_ids,
        preparation.transformers,
        tuple(contrast_models),
        rule,
        probe_samples,
        preparation.fingerprints,
    )


def _compute_means(values: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0))


def _describe_models(predictor: Predictor) -> Iterator[str]:
    if len(genes := predictor.get_detection_genes()):
        yield (
            f"Genes selected for being detected at all; a missing value is a non-detection ({len(genes):,}): "
            f"{format_list(predictor.gene_ids[gene] for gene in genes)}."
        )
    yield from dict.fromkeys(note for contrast in predictor.contrasts for note in contrast.model.get_notes())


def _summarize_contrasts(results: RunResults) -> Iterator[results_pb2.Contrast]:
    predictor, cross_validation = results.predictor, results.cross_validation
    for index, contrast in enumerate(results.cohort.outcome.get_contrasts()):
        model, training = predictor.contrasts[index].model, results.training_sets[index]
        threshold = predictor.rule.calibrations[index].threshold
        has_own_rule = model.score(training.values[training.rows[:1, None], model.genes]).call is not None
        summary = results_pb2.Contrast(
            case=contrast.case_name,
            control=contrast.control_name,
            case_count=int(training.is_case.sum()),
            control_count=int((~training.is_case).sum()),
            genes=[predictor.gene_ids[gene] for gene in model.get_used_genes()],
            empty_reason=model.empty_reason,
            threshold=None if has_own_rule else threshold,
        )
        if cross_validation:
            performance = cross_validation.outcome.measure_performance(cross_validation.predictions, index)
            summary.performance.CopyFrom(performance)
        summary.MergeFrom(model.describe_contrast(threshold))
        yield summary
