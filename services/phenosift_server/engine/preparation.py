"""From the user's matrix to the pipeline that every fit shares."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.labels import format_unmatched_ids
from phenosift.core.matrix import Matrix
from phenosift.core.parameters import PreprocessingParameters
from phenosift_server.engine.config import PipelineConfig
from phenosift_server.engine.estimators import create_estimator
from phenosift_server.engine.estimators.mdss.estimator import MdssEstimator
from phenosift_server.engine.model_selection.pipeline import Pipeline
from phenosift_server.engine.preprocessing import detection
from phenosift_server.engine.preprocessing.alignment import (
    Alignment,
    align_genes,
    disambiguate_gene_ids,
    index_ids,
)
from phenosift_server.engine.preprocessing.gene_filter import find_measured_genes
from phenosift_server.engine.preprocessing.normalizer import Normalizer
from phenosift_server.engine.preprocessing.preprocessed_matrix import PreprocessedMatrix
from phenosift_server.engine.preprocessing.registry import TRANSFORMERS
from phenosift_server.engine.preprocessing.scaling import (
    MIN_GENES_FOR_SIZE_FACTORS,
    SCALE_DESCRIPTIONS,
    Scaling,
)
from phenosift_server.engine.preprocessing.summary import summarize_training
from phenosift_server.engine.preprocessing.transformer import Transformer
from phenosift_server.engine.preprocessing.zeros import fit_zero_mask
from phenosift_server.engine.samples.cohort import Cohort
from phenosift_server.engine.samples.duplicate_detection import SampleFingerprints
from phenosift_server.engine.types import Floats, Indices, Record

_LOG_TRANSFORM_DESCRIPTIONS = {
    "counts": "passed through log2 after adding about one count per million",
    "raw": "passed through arcsinh",
}


class Preparation(Record, frozen=True):
    """The pipeline, and what the final model keeps of its preprocessing."""

    pipeline: Pipeline
    gene_ids: tuple[str, ...]  # of each column, ascending
    transformers: tuple[Transformer, ...]
    fingerprints: SampleFingerprints
    notes: tuple[str, ...]


def find_genes(matrix: Matrix, cohort: Cohort, config: PipelineConfig) -> tuple[tuple[str, ...], list[str]]:
    """Return `find_measured_genes`, with the checks and notes of a signature's genes.

    Raises:
        InvalidInput: The genes cannot be used.
    """
    gene_ids, notes = find_measured_genes(matrix, cohort.rows, config.preprocessing)
    if config.genes and (absent_ids := sorted(set(config.genes) - set(gene_ids))):
        if len(absent_ids) == len(set(config.genes)):
            raise InvalidInput(
                f"The matrix has none of the signature's genes: {format_unmatched_ids(config.genes, gene_ids)}. "
                "Use a signature with the same kind of gene id.",
                "NO_MATCHING_GENES",
            )
        notes.append(
            f"Genes of the signature that the matrix lacks ({len(absent_ids):,}): {format_list(absent_ids)}."
        )
    return gene_ids, notes


def prepare_pipeline(
    matrix: Matrix, cohort: Cohort, config: PipelineConfig, *, overwrite: bool
) -> Preparation:
    """Preprocess the training samples. With `overwrite`, the result takes the memory of `matrix.values`."""
    gene_ids, gene_notes = find_genes(matrix, cohort, config)
    gene_indices, parameters, strata = index_ids(gene_ids), config.preprocessing, cohort.outcome.strata
    alignment = align_genes(disambiguate_gene_ids(matrix.genes), gene_indices)
    fingerprints = SampleFingerprints.from_matrix(matrix, cohort.rows, alignment)
    values = _rearrange_in_place(matrix.values if overwrite else matrix.values.copy(), cohort.rows, alignment)
    missing_counts = np.zeros(len(gene_ids), np.int64)
    for sample in values:
        missing_counts += np.isnan(sample)
    estimator = create_estimator(config)
    selector = None if isinstance(estimator, MdssEstimator) else MdssEstimator.from_config(config)
    selector_matrix = None
    if (
        selector
        and (selector_parameters := config.signature_preprocessing)
        and selector_parameters != parameters
    ):
        selector_matrix = preprocess_in_place(
            values.copy(), strata, gene_indices, replace(config, preprocessing=selector_parameters)
        )[0]
    preprocessed, transformers = preprocess_in_place(values, strata, gene_indices, config)

    all_rows, selectable_genes = (
        np.arange(len(values)),
        np.delete(np.arange(len(gene_ids)), preprocessed.named_references),
    )
    varying_genes = preprocessed.find_varying_genes(all_rows, selectable_genes)
    minority_counts = np.minimum(missing_counts, len(values) - missing_counts)[selectable_genes]
    candidates = selectable_genes[(minority_counts >= detection.MIN_COUNT) & parameters.preprocess]
    signature_genes = np.array(
        [gene_indices[gene] for gene in config.genes if gene in gene_indices], np.int64
    )
    pipeline, fold_transformers = Pipeline(
        config=config,
        estimator=estimator,
        matrix=preprocessed,
        values=preprocessed.values,
        transformer_classes=tuple(TRANSFORMERS),
        subjects=cohort.subjects,
        varying_genes=varying_genes,
        missing_counts=missing_counts,
        detection_candidates=candidates,
        is_undetected=np.array([np.isnan(sample[candidates]) for sample in values]),
        fixed_genes=np.intersect1d(signature_genes, np.union1d(varying_genes, candidates))
        if config.genes
        else None,
        selector=selector,
        selector_matrix=selector_matrix,
    ).fit_transformers(all_rows)
    notes = [
        _describe_scaling(preprocessed.scaling, parameters, gene_ids),
        *gene_notes,
        *_describe_filter(
            len(selectable_genes), missing_counts[varying_genes], len(values), parameters.max_missing
        ),
    ]
    return Preparation(pipeline, gene_ids, (*transformers, *fold_transformers), fingerprints, tuple(notes))


def preprocess_in_place(
    values: Floats, strata: Indices, gene_indices: dict[str, int], config: PipelineConfig
) -> tuple[PreprocessedMatrix, list[Transformer]]:
    """Apply size factors and the logarithm to `values`, and return the steps that do the same to a new sample."""
    parameters = config.preprocessing
    named_references = np.unique(
        [gene_indices[gene] for gene in parameters.reference_genes if gene in gene_indices]
    )
    matrix = PreprocessedMatrix.from_values(values, parameters, strata, named_references.astype(np.int64))
    scaling, locations = matrix.fit_scaling(np.arange(len(values)))
    is_automatic = (
        scaling.is_applied and parameters.scale_samples == "auto" and scaling.scale_name != "percent"
    )
    shifts_outliers = (
        is_automatic and not scaling.is_normalized and values.shape[1] >= MIN_GENES_FOR_SIZE_FACTORS
    )
    summary = summarize_training(scaling, values, locations, strata, shifts_outliers)
    transformers = [Normalizer(scaling, summary, config.validation.decline_novel), scaling.log_transform]
    if scaling.is_applied:
        transformers.insert(0, fit_zero_mask(scaling, summary, values, locations, strata))
    return matrix.apply_scaling(scaling, locations, in_place=True), transformers


def _rearrange_in_place(source: Floats, rows: Indices, alignment: Alignment) -> Floats:
    """These rows, aligned, in the memory of `source`. A row moves to a consumed one's slot before it is overwritten."""
    gene_count = len(alignment.columns)
    values = source.reshape(-1)[: len(rows) * gene_count].reshape(-1, gene_count)
    slot_of_row, row_in_slot = list(range(len(source))), list(range(len(source)))
    for index, row in enumerate(rows):
        free_slot = slot_of_row[row]
        sample = alignment.gather_genes(source[free_slot])
        displaced_row = row_in_slot[index]
        source[free_slot], row_in_slot[free_slot], slot_of_row[displaced_row] = (
            source[index],
            displaced_row,
            free_slot,
        )
        values[index] = sample
    return values


def _describe_scaling(scaling: Scaling, parameters: PreprocessingParameters, gene_ids: Sequence[str]) -> str:
    steps = ["normalized by each sample's size factor"] if scaling.is_normalized else []
    if reference_ids := [gene_ids[column] for column in scaling.reference_genes]:
        origin = "" if parameters.reference_genes else "most stable "
        steps = [f"normalized by the {origin}reference genes {format_list(reference_ids, 20)}"]
    if scaling.is_applied and scaling.scale != "log":
        steps.append(_LOG_TRANSFORM_DESCRIPTIONS[scaling.scale])
    verb = "recognised" if parameters.scale == "auto" else "declared"
    treatment = ", then ".join(steps) or "used as given"
    return f"The values were {verb} as {SCALE_DESCRIPTIONS[scaling.scale_name]}, and {treatment}."


def _describe_filter(
    gene_count: int, missing_counts: Indices, sample_count: int, max_missing: float
) -> list[str]:
    """`missing_counts` has an entry for each gene that varies."""
    is_sparse = missing_counts > max_missing * sample_count
    counts = {
        "Genes excluded as constant": gene_count - len(missing_counts),
        f"Genes missing in over {max_missing:.0%} of the samples, used only if detection differs by class": (
            is_sparse.sum()
        ),
        "Missing values, left out of statistics or imputed from training samples": missing_counts[
            ~is_sparse
        ].sum(),
    }
    return [f"{description}: {count:,}." for description, count in counts.items() if count]
