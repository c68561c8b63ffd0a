"""A run's result tables, as `phenosift.core.schemas` lays them out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from phenosift.core.matrix import Matrix
from phenosift.core.schemas import MODEL_TABLES
from phenosift_server.engine.config import Design
from phenosift_server.engine.estimators.base import TableContext
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.metrics.discrimination import compute_error_curve
from phenosift_server.engine.model.predictor import Predictor
from phenosift_server.engine.model_selection.cross_validation import CrossValidation
from phenosift_server.engine.model_selection.fold_evaluation import ValidationPlan
from phenosift_server.engine.model_selection.verdict import compute_finding_p_values
from phenosift_server.engine.preprocessing.alignment import disambiguate_gene_ids
from phenosift_server.engine.preprocessing.transformer import invert_transformers
from phenosift_server.engine.samples.cohort import Cohort
from phenosift_server.engine.types import DECLINED, Columns, Floats, Record, TrainingSet


class RunResults(Record, frozen=True):
    """All that the tables are made from."""

    matrix: Matrix
    design: Design
    cohort: Cohort
    plan: ValidationPlan
    predictor: Predictor
    training_sets: tuple[TrainingSet, ...]  # of each contrast's final model
    cross_validation: CrossValidation | None
    null_statistics: Floats


def concatenate_parts(schema: pa.Schema, parts: Iterable[Columns]) -> pa.Table:
    """Return the parts one below another. A string fills a whole column; NaN, and a column left out, are null."""
    batches = []
    for part in parts:
        row_count = next(len(column) for column in part.values() if not isinstance(column, str))
        arrays = [_to_array(part.get(field.name), field.type, row_count) for field in schema]
        batches.append(pa.record_batch(arrays, schema=schema))
    return pa.Table.from_batches(batches, schema).combine_chunks()


def build_tables(results: RunResults, executor: TaskExecutor) -> dict[str, pa.Table]:
    """Return every table of the model file. The estimator may run permutation tests of its findings for them."""
    predictor, null_statistics = results.predictor, results.null_statistics
    parts: defaultdict[str, list[Columns]] = defaultdict(list)
    parts["samples"].append(_tabulate_samples(results))
    parts["profiles"].append(_tabulate_profiles(results))
    parts["permutations"].append({"permutation": np.arange(len(null_statistics)) + 1, "auc": null_statistics})
    annotations = _find_annotations(results)
    for index, contrast in enumerate(results.cohort.outcome.get_contrasts()):
        context = TableContext(
            results.training_sets[index],
            predictor.gene_ids,
            results.cohort.sample_ids,
            partial(invert_transformers, predictor.transformers),
            partial(compute_finding_p_values, results.plan, index, executor),
            executor,
        )
        tables = [("genes", _tabulate_genes(results, index, context, annotations))]
        tables += results.plan.pipeline.estimator.build_tables(predictor.contrasts[index].model, context)
        if results.cross_validation:
            tables += _tabulate_validation(
                results.cross_validation, index, context, predictor.rule.spec.class_names
            )
        for name, columns in tables:
            parts[name].append({"case": contrast.case_name, **columns})
    return {name: concatenate_parts(schema, parts[name]) for name, schema in MODEL_TABLES.items()}


def _to_array(column: Any, data_type: pa.DataType, row_count: int) -> pa.Array:
    if column is None:
        return pa.nulls(row_count, data_type)
    return pa.array([column] * row_count if isinstance(column, str) else column, data_type, from_pandas=True)


def _tabulate_samples(results: RunResults) -> Columns:
    cohort, sample_ids = results.cohort, sorted(results.matrix.samples)
    roles = dict.fromkeys(cohort.sample_ids, "training") | dict.fromkeys(cohort.exclusion_reasons, "excluded")
    columns = {
        "sample": sample_ids,
        "label": [cohort.labels.get(sample) for sample in sample_ids],
        "role": [roles.get(sample, "neutral") for sample in sample_ids],
        "reason": [cohort.exclusion_reasons.get(sample) for sample in sample_ids],
    }
    for name, annotation in (("group", results.design.groups), ("batch", results.design.batches)):
        values = {sample.strip(): value.strip() for sample, value in annotation.items()}
        columns[name] = [values.get(sample) or None for sample in sample_ids]
    return columns


def _find_annotations(results: RunResults) -> dict[str, dict[str, str]]:
    """Symbols and descriptions by gene. Of a repeated gene's, the first in alphabetical order."""
    used_ids = {results.predictor.gene_ids[gene] for gene in results.predictor.get_used_genes()}
    column_ids = disambiguate_gene_ids(results.matrix.genes)
    annotations = {}
    for name, values in (("symbol", results.matrix.symbols), ("description", results.matrix.descriptions)):
        pairs = (
            (gene, value)
            for gene, value in zip(column_ids, values, strict=False)
            if gene in used_ids and value
        )
        annotations[name] = dict(sorted(pairs, reverse=True))
    return annotations


def _tabulate_genes(
    results: RunResults, index: int, context: TableContext, annotations: dict[str, dict[str, str]]
) -> Columns:
    contrast = results.predictor.contrasts[index]
    positions, genes = contrast.model.get_used_positions(), contrast.model.get_used_genes()
    gene_ids = context.get_gene_ids(genes)
    columns = {
        "gene": gene_ids,
        "mean_case": contrast.mean_case[positions],
        "mean_control": contrast.mean_control[positions],
    }
    columns |= {name: [values.get(gene) for gene in gene_ids] for name, values in annotations.items()}
    if results.cross_validation:
        columns["chosen_share"] = results.cross_validation.selection_frequency[index, genes]
    return columns | contrast.model.describe_genes()


def _tabulate_profiles(results: RunResults) -> Columns:
    predictor = results.predictor
    genes = np.concatenate([contrast.model.get_used_genes() for contrast in predictor.contrasts])
    genes = genes[np.sort(np.unique(genes, return_index=True)[1])]
    profiles = np.ascontiguousarray(results.plan.pipeline.values[:, genes].T)
    return {
        "gene": [predictor.gene_ids[gene] for gene in genes],
        "modelled": list(profiles),
        "values": list(invert_transformers(predictor.transformers, profiles)),
    }


def _tabulate_validation(
    cross_validation: CrossValidation, index: int, context: TableContext, class_names: Sequence[str]
) -> Iterator[tuple[str, Columns]]:
    predictions, contrast = cross_validation.predictions, cross_validation.outcome.get_contrasts()[index]
    members = np.flatnonzero(contrast.is_member)
    scores, is_case = predictions.scores[index, members], contrast.is_case[members]
    held_out = {
        "sample": context.get_sample_ids(members % predictions.sample_count),
        "repeat": cross_validation.repeats[members] + 1,
        "fold": cross_validation.folds[members] + 1,
        "is_case": is_case,
        "score": scores,
        "probability": cross_validation.probabilities[index, members],
        "call": [
            None if call == DECLINED else class_names[call] for call in predictions.calls[members].tolist()
        ],
    }
    yield "held_out", held_out
    curve_columns = "threshold", "false_positive_rate", "false_negative_rate"
    yield "thresholds", dict(zip(curve_columns, compute_error_curve(scores, is_case), strict=True))
    frequencies = cross_validation.selection_frequency[index]
    genes = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
    yield "stability", {"gene": context.get_gene_ids(genes), "chosen_share": frequencies[genes]}
