"""Which columns of a training matrix are genes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.labels import format_unmatched_ids, is_spreadsheet_date
from phenosift.core.matrix import Matrix
from phenosift.core.parameters import PreprocessingParameters
from phenosift.core.scale import LOG_LIMIT, detect_scale
from phenosift.genes.control_probes import is_control_probe, is_read_counter
from phenosift_server.engine.preprocessing.alignment import disambiguate_gene_ids
from phenosift_server.engine.preprocessing.reference_genes import to_log_values
from phenosift_server.engine.preprocessing.scaling import MIN_GENES_FOR_SIZE_FACTORS, compute_probe_stride
from phenosift_server.engine.types import Floats, Indices

_MAX_ANNOTATION_COUNT = 10


def find_measured_genes(
    matrix: Matrix, rows: Indices, parameters: PreprocessingParameters
) -> tuple[tuple[str, ...], list[str]]:
    """Return the ids of the genes that have a value in some of `rows`, ascending, and notes on the other columns.

    Raises:
        InvalidInput: No gene varies, a column is far off the scale, or the reference genes cannot be used.
    """
    minimum, maximum = np.full((2, len(matrix.genes)), np.nan)
    for row in rows:
        np.fmin(minimum, matrix.values[row], out=minimum)
        np.fmax(maximum, matrix.values[row], out=maximum)
    column_ids = disambiguate_gene_ids(matrix.genes)
    non_genes = _find_non_genes(column_ids, parameters)
    is_gene = ~np.isnan(minimum) & np.fromiter((name not in non_genes for name in column_ids), np.bool_)
    if not (minimum < maximum)[is_gene].any():
        raise InvalidInput(
            f"None of the {len(matrix.genes):,} genes varies over the training samples; check the matrix.",
            "NO_VARYING_GENES",
        )
    gene_ids = {column_ids[column] for column in np.flatnonzero(is_gene).tolist()}
    if parameters.preprocess and parameters.scale == "auto":
        _reject_off_scale_columns(matrix, rows, np.where(is_gene, np.fmax(-minimum, maximum), np.nan))
    if parameters.reference_genes:
        _check_reference_genes(matrix, rows, parameters.reference_genes, gene_ids)
    notes = _describe_ids(column_ids, matrix.genes)
    if empty_count := len(set(column_ids) - non_genes - gene_ids):
        notes.append(f"Genes excluded for having no value: {empty_count:,}.")
    if non_genes:
        notes.append(
            f"Control probes and read counters, excluded ({len(non_genes):,}): {format_list(sorted(non_genes))}."
        )
    return tuple(sorted(gene_ids)), notes


def _find_non_genes(column_ids: Sequence[str], parameters: PreprocessingParameters) -> set[str]:
    """The read counters and, unless values are used as given, the control probes that are no reference genes."""
    non_genes = set(filter(is_read_counter, column_ids))
    control_probes = set(filter(is_control_probe, column_ids)) if parameters.preprocess else set()
    if 2 * len(control_probes) < len(column_ids):  # otherwise they are what is being studied
        non_genes |= control_probes
    return non_genes - set(parameters.reference_genes)


def _check_reference_genes(
    matrix: Matrix, rows: Indices, reference_genes: Sequence[str], gene_ids: set[str]
) -> None:
    if unknown_ids := sorted(set(reference_genes) - gene_ids):
        raise InvalidInput(
            f"reference_genes names genes with no value in the matrix: "
            f"{format_unmatched_ids(unknown_ids, gene_ids)}.",
            "UNKNOWN_REFERENCE_GENE",
        )
    values = matrix.values[rows[:, None], np.flatnonzero(np.isin(matrix.genes, reference_genes))]
    log_values = to_log_values(values, "log" if detect_scale(values) in ("log", "percent") else "raw")
    if unusable_rows := rows[np.isnan(log_values).all(axis=1)].tolist():
        raise InvalidInput(
            f"No gene of reference_genes is detected in {format_list(matrix.samples[row] for row in unusable_rows)}. "
            "Remove those samples' labels, or name other reference genes.",
            "REFERENCE_GENES_UNDETECTED",
        )


def _reject_off_scale_columns(matrix: Matrix, rows: Indices, maxima: Floats) -> None:
    """A column that is far above log values in nearly every sample may be an annotation, such as days to relapse.

    One that is high in only some samples may be a marker. `maxima` holds each column's largest absolute value.
    """
    high_columns, other_columns = np.flatnonzero(maxima > LOG_LIMIT), np.flatnonzero(maxima <= LOG_LIMIT)
    if (
        not 0
        < len(high_columns)
        <= min(_MAX_ANNOTATION_COUNT, len(other_columns) / MIN_GENES_FOR_SIZE_FACTORS)
    ):
        return
    lower_deciles, medians = np.nanquantile(
        np.abs(matrix.values[rows[:, None], high_columns]), [0.1, 0.5], axis=0
    )
    other_maximum = maxima[other_columns].max()
    # Linear values thin out towards their largest, and so leave no such gap.
    is_always_high = lower_deciles > np.quantile(maxima[other_columns], 0.98)
    off_scale_columns = high_columns[is_always_high & (medians > max(2 * LOG_LIMIT, 4 * other_maximum))]
    probes = other_columns[:: compute_probe_stride(len(other_columns))]
    if len(off_scale_columns) and detect_scale(matrix.values[rows[:, None], probes]) in ("log", "percent"):
        raise InvalidInput(
            f"The values of {format_list(sorted(matrix.genes[column] for column in off_scale_columns))} reach "
            f"{maxima[off_scale_columns].max():.3g}, among genes that look like log values up to {other_maximum:.3g}. "
            "Remove what is an annotation and no gene, or declare the scale as log or raw.",
            "OFF_SCALE_GENE",
        )


def _describe_ids(column_ids: Sequence[str], original_ids: Sequence[str]) -> list[str]:
    notes = []
    if repeat_counts := {name: count for name, count in Counter(column_ids).items() if count > 1}:
        notes.append(
            f"Repeated gene ids were collapsed to the mean of their rows ({len(repeat_counts):,} ids on "
            f"{sum(repeat_counts.values()):,} rows): {format_list(sorted(repeat_counts))}."
        )
    if date_ids := sorted(filter(is_spreadsheet_date, original_ids)):
        notes.append(
            "Gene ids that look like symbols which a spreadsheet turned into dates were kept and never merged "
            f"({len(date_ids):,}): {format_list(date_ids)}."
        )
    return notes
