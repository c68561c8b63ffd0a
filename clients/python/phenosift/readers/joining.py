"""Join sheets to a matrix by id, and infer the matrix's orientation from the matching ids."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from phenosift.core.dataset import Dataset, Orientation
from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.labels import format_unmatched_ids
from phenosift.core.text_normalization import normalize_name
from phenosift.readers import column_names
from phenosift.readers.layout import Annotations, Layout, build_frame, select_gene_annotations
from phenosift.readers.sheets import Sheet

_ALIGNMENT_FILE_SUFFIX = re.compile(
    r"([._/\\-]?(Aligned|sortedByCoord|out|sorted|sort|markdup|dedup|accepted_hits))*\.(bam|sam|cram)$"
)


@dataclass(frozen=True)
class _Match:
    """A column of a sheet that holds ids of the matrix. `cells` maps each such id to its text in the column."""

    sheet: Sheet
    column_name: str
    cells: dict[str, str]

    def find_rows(self) -> dict[str, int]:
        rows = {cell: row for row, cell in enumerate(self.sheet.columns[self.column_name])}
        return {matrix_id: rows[cell] for matrix_id, cell in self.cells.items()}

    def get_priority(self) -> tuple[bool, bool]:
        key, is_first = normalize_name(self.column_name), self.column_name == next(iter(self.sheet.columns))
        is_plausible = bool(key) and (is_first or column_names.may_be_id_column(self.column_name))
        return key in column_names.SAMPLE_ID, is_plausible


def collect_cells(sheets: Sequence[Sheet]) -> set[str]:
    """Return every non-empty cell of `sheets`: the candidates for sample ids."""
    return {cell for sheet in sheets for cells in sheet.columns.values() for cell in cells} - {""}


def infer_orientation(layout: Layout, sheets: Sequence[Sheet], known_genes: Collection[str]) -> Layout:
    """Return `layout` with the orientation that `sheets` or `known_genes` show, and a note that states it."""
    rows, columns, genes = layout.rows.ids, layout.columns.ids, set(known_genes)
    row_fraction, column_fraction = (
        _compute_match_fraction(sheets, rows),
        _compute_match_fraction(sheets, columns),
    )
    row_gene_count, column_gene_count = len(genes.intersection(rows)), len(genes.intersection(columns))
    # Numbered genes and numbered samples match by chance, so numeric ids must match in most rows.
    is_transposed = row_fraction > column_fraction and (row_fraction > 0.5 or not all(map(str.isdigit, rows)))
    if is_transposed or column_fraction:
        evidence = "as the sample sheet's ids show"
    elif row_gene_count != column_gene_count:
        is_transposed, evidence = column_gene_count > row_gene_count, "as the model's gene ids show"
    else:
        evidence = "by convention; if samples are in rows, set the orientation"
    orientation: Orientation = "samples-in-rows" if is_transposed else "genes-in-rows"
    notes = [f"{'Samples' if is_transposed else 'Genes'} are in rows, {evidence}."]
    if layout.set_aside:
        notes.append(f"Columns not read as values: {format_list(layout.set_aside)}.")
    return replace(layout, orientation=orientation, notes=(*layout.notes, *notes))


def join_samples(data: Dataset, sheets: Sequence[Sheet], id_column: str | None) -> Dataset:
    """Add a sample sheet's columns to the sample annotations.

    Args:
        data: The dataset.
        sheets: The candidate sheets: several only for a workbook.
        id_column: The sheet's id column, or None to infer it.

    Returns:
        A new dataset, with notes on unmatched ids.

    Raises:
        InvalidInput: No column or several columns hold the sample ids, or a sample has conflicting rows.
    """
    if sheets[0].is_positional:
        return _join_by_position(data, sheets[0])
    ids = list(data.expression.index)
    match = _select_id_column(sheets, ids, id_column)
    sheet_ids, rows = match.sheet.columns[match.column_name], match.find_rows()
    if match.column_name in set(ids) - rows.keys():
        message = f"its first row is about the sample {format_list([match.column_name])}. Add a header row."
        raise InvalidInput(message, "NO_HEADER")
    columns = {
        name: cells for name, cells in match.sheet.columns.items() if name not in (match.column_name, "")
    }
    _check_repeated_rows(sheet_ids, columns, set(match.cells.values()))
    notes = list(match.sheet.notes)
    unused_ids = sorted(set(sheet_ids) - set(match.cells.values()) - {""})
    if unmatched_ids := [sample for sample in ids if sample not in rows]:
        notes.append(
            f"Samples with no row in the sheet, and so no label ({len(unmatched_ids):,} of {len(ids):,}): "
            f"{format_unmatched_ids(unmatched_ids, unused_ids)}."
        )
    if unused_ids:
        notes.append(
            f"Rows of the sheet with no sample in the matrix ({len(unused_ids):,}): {format_list(unused_ids)}."
        )
    return _add_annotations(data, _align_columns(columns, rows, ids), notes)


def join_genes(data: Dataset, sheets: Sequence[Sheet]) -> Dataset:
    """Return `data` with the symbols and descriptions of the best-matching of `sheets`.

    Raises:
        InvalidInput: No sheet has symbols or descriptions, or none holds the gene ids.
    """
    ids = list(data.expression.columns)
    candidates = [sheet for sheet in sheets if select_gene_annotations(sheet.columns)]
    if not candidates:
        message = f"it has the columns {format_list(sheets[0].columns)}. Call one 'symbol' or 'description'."
        raise InvalidInput(message, "NO_GENE_FACTS")
    match = max(_find_matches(candidates, ids), key=lambda match: len(match.cells), default=None)
    if not match:
        message = f"no column holds the matrix's gene ids, such as {format_list(ids[:3])}. Add one."
        raise InvalidInput(message, "NO_MATCHING_GENES")
    columns = _align_columns(select_gene_annotations(match.sheet.columns), match.find_rows(), ids)
    genes = data.genes.copy()
    for name, cells in build_frame(columns, data.genes.index).items():
        genes[name] = cells.where(cells.notna(), genes[name].to_numpy()) if name in genes else cells
    unmatched_count = len(set(ids)) - len(match.cells)
    notes = (f"Genes with no row in the gene table: {unmatched_count:,}.",) if unmatched_count else ()
    return replace(data, genes=genes, notes=data.notes + notes)


def _join_by_position(data: Dataset, sheet: Sheet) -> Dataset:
    for labels in sheet.columns.values():
        if len(labels) != len(data.expression):
            raise InvalidInput(
                f"it has {len(labels):,} labels, but the matrix has {len(data.expression):,} samples. A CLS file is "
                "joined by position, so give the one that was made for this matrix.",
                "SIZE_MISMATCH",
            )
    class_counts = Counter(sheet.columns["label"]).most_common(8)
    summary = ", ".join(f"{count:,} {format_list([label])}" for label, count in class_counts)
    notes = [*sheet.notes, f"The CLS file labels the samples in order: {summary}."]
    return _add_annotations(data, sheet.columns, notes)


def _find_matches(sheets: Sequence[Sheet], ids: Sequence[str]) -> list[_Match]:
    matrix_ids = set(ids) - {""} if sheets else set()
    # featureCounts names a sample by its alignment file; a sheet usually gives only the file's stem.
    paths = [matrix_id for matrix_id in matrix_ids if matrix_id.endswith(("bam", "sam", "cram"))]
    stems = {path: re.split(r"[/\\]", _ALIGNMENT_FILE_SUFFIX.sub("", path[-300:]))[-1] for path in paths}
    name_counts = Counter([*stems.values(), *matrix_ids])
    stems = {path: stem for path, stem in stems.items() if stem and name_counts[stem] == 1}
    matches = []
    for sheet in sheets:
        for index, (name, column) in enumerate(sheet.columns.items()):
            sheet_ids = set(column)
            cells = {path: stem for path, stem in stems.items() if stem in sheet_ids}
            cells |= {matrix_id: matrix_id for matrix_id in matrix_ids & sheet_ids}
            # Some ages or batch numbers may equal numeric ids by chance.
            may_be_chance = index and not column_names.may_be_id_column(name) and all(map(str.isdigit, cells))
            if cells and not (may_be_chance and len(cells) < len(matrix_ids)):
                matches.append(_Match(sheet, name, cells))
    return matches


def _compute_match_fraction(sheets: Sequence[Sheet], ids: Sequence[str]) -> float:
    return max((len(match.cells) / len(set(ids)) for match in _find_matches(sheets, ids)), default=0.0)


def _select_id_column(sheets: Sequence[Sheet], ids: Sequence[str], id_column: str | None) -> _Match:
    if id_column is not None:
        if all(id_column not in sheet.columns for sheet in sheets):
            message = (
                f"it has no column {format_list([id_column])}. Choose from {format_list(sheets[0].columns)}."
            )
            raise InvalidInput(message, "UNKNOWN_COLUMN")
        # As the first column, it is exempt from the test for chance matches.
        sheets = [
            replace(sheet, columns={id_column: sheet.columns[id_column], **sheet.columns})
            for sheet in sheets
            if id_column in sheet.columns
        ]
    matches = [match for match in _find_matches(sheets, ids) if id_column in (None, match.column_name)]
    if not matches:
        cells = [cell for sheet in sheets for column in sheet.columns.values() for cell in column[:2000]]
        raise InvalidInput(
            f"no column holds the matrix's sample ids, {format_unmatched_ids(ids, cells[:20_000])}. The sheet starts "
            f"with {format_list(cells[:3]) or 'only a header'}. Give it a row per sample, with the matrix's ids.",
            "NO_MATCHING_SAMPLES",
        )
    max_match_count = max(len(match.cells) for match in matches)
    candidates = [match for match in matches if 2 * len(match.cells) > max_match_count]
    worksheets = dict.fromkeys(match.sheet.worksheet for match in candidates)
    if len(worksheets) > 1:
        names = format_list(worksheets)
        message = f"the worksheets {names} all list the samples. Name one with the samples_sheet option."
        raise InvalidInput(message, "AMBIGUOUS_WORKSHEET")
    best = max(candidates, key=lambda match: (match.get_priority(), len(match.cells)))
    best_rows = best.find_rows()
    for match in candidates:
        is_conflicting = any(best_rows.get(sample, row) != row for sample, row in match.find_rows().items())
        if is_conflicting and match.get_priority() == best.get_priority():
            raise InvalidInput(
                f"the columns {format_list([best.column_name, match.column_name])} both hold sample ids, in different "
                "rows. Name the right one with the id_column option.",
                "AMBIGUOUS_ID_COLUMN",
            )
    return best


def _check_repeated_rows(sheet_ids: Sequence[str], columns: Annotations, used_ids: Collection[str]) -> None:
    first_rows: dict[str, int] = {}
    for row, sample in enumerate(sheet_ids):
        first_row = first_rows.setdefault(sample, row)
        if first_row == row or sample not in used_ids:
            continue
        if conflicts := [name for name, cells in columns.items() if cells[row] != cells[first_row]]:
            raise InvalidInput(
                f"the sample {format_list([sample])} has several rows, which differ in {format_list(conflicts)}. "
                "Keep one row per sample.",
                "DUPLICATE_SAMPLE",
            )


def _align_columns(columns: Annotations, rows: dict[str, int], ids: Sequence[str]) -> Annotations:
    indices = list(map(rows.get, ids))
    return {name: ["" if row is None else cells[row] for row in indices] for name, cells in columns.items()}


def _add_annotations(data: Dataset, columns: Annotations, notes: list[str]) -> Dataset:
    if replaced := [name for name in columns if name in data.samples]:
        notes.append(f"The sheet's {format_list(replaced)} replaced the matrix file's own.")
    frames = [build_frame(columns, data.samples.index), data.samples.drop(columns=replaced)]
    return replace(data, samples=pd.concat(frames, axis=1), notes=(*data.notes, *notes))
