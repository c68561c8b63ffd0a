"""Convert in-memory data to a `Matrix`: a Dataset, DataFrame, AnnData, NumPy array, or Polars or Arrow table.

The input is never modified.
"""

import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from phenosift.core.dataset import Dataset
from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.labels import normalize_label
from phenosift.core.matrix import Matrix, Values, check_ids, validate_sample_ids
from phenosift.core.sample_annotations import find_sample_annotations, is_sample_annotation
from phenosift.core.text_normalization import (
    MISSING_VALUES,
    describe_non_detections,
    format_cell,
    format_cells,
    is_non_detection,
)

Data = Any
# The name of a sample annotation; a Series or mapping by sample id; or a sequence in row order.
Annotation = Any

_ROW_NUMBER_COLUMN = re.compile(r"unnamed: \d+|level_\d|index|row|id|sample(_?id)?", re.IGNORECASE)
# In fewer rows, a gene's values could be consecutive integers by chance.
_MIN_NUMBERED_ROW_COUNT = 6


class Cohort:
    """A matrix and its sample annotations.

    Rows are samples, unless only the transpose matches `model_genes` or the ids of one of `annotations`.
    An array has no ids: its samples are numbered, its genes are x0, x1 and so on, and it is joined by position.

    Args:
        data: The expression values.
        annotations: The label, groups and batch that will be requested; None entries are ignored.
        model_genes: The model's gene ids for scoring, or None for training.

    Raises:
        InvalidInput: `data` has an unsupported type, invalid ids or a non-numeric value.
    """

    def __init__(
        self, data: Data, annotations: Iterable[Annotation] = (), model_genes: Collection[str] | None = None
    ) -> None:
        annotations = [annotation for annotation in annotations if annotation is not None]
        is_dataset = isinstance(data, Dataset)
        self.is_array = isinstance(data, np.ndarray) or hasattr(data, "toarray")
        self._index = data.index if isinstance(data, pd.DataFrame) else None
        dataset = _to_dataset(data, list(map(get_annotation_name, annotations)))
        frame, self._sheet, gene_table = dataset.expression, dataset.samples, dataset.genes
        rows, columns = _format_ids(frame.index), _format_ids(frame.columns)
        indexed = [] if is_dataset else filter(_has_sample_ids, annotations)
        annotated_samples = {sample for annotation in indexed for sample in _format_ids(annotation.keys())}
        has_samples_in_columns = _matches_only(annotated_samples, columns, rows)
        if not self.is_array and (has_samples_in_columns or _matches_only(model_genes or (), rows, columns)):
            frame, rows, columns = frame.T, columns, rows
            self._index, self._sheet, gene_table = None, pd.DataFrame(), pd.DataFrame()
        self._frame, self._samples, self._columns = frame, validate_sample_ids(rows), columns

        if model_genes is not None:
            excluded = self._find_text_annotations(annotations)
        else:
            excluded = self._find_named_annotations(annotations)
            # `read` has already separated a Dataset's annotations.
            if not is_dataset and not self.is_array:
                excluded = find_non_gene_columns(frame, columns, _find_row_numbers(frame, columns), excluded)
        gene_lists = [columns, *(_format_ids(gene_table.get(name, ())) for name in ("symbol", "description"))]
        if excluded:
            kept = [index for index in range(len(columns)) if index not in excluded]
            frame = frame.iloc[:, kept]
            gene_lists = [tuple(cells[index] for index in kept) if cells else () for cells in gene_lists]
        gene_ids, symbols, descriptions = gene_lists
        values = convert_to_numbers(frame)
        self.matrix = Matrix(values, self._samples, check_ids(gene_ids, "gene"), symbols, descriptions)

    def join_annotation(self, annotation: Annotation) -> dict[str, str]:
        """Join an annotation to the samples.

        Args:
            annotation: A column name, a Series or mapping by sample id, a sequence in row order, or None.

        Returns:
            The annotation as text by sample id; "" where a sample has none.

        Raises:
            InvalidInput: The column does not exist, or the values cannot be matched to the samples.
        """
        if annotation is None:
            return {}
        if isinstance(annotation, str):
            ids, values = self._samples, self._get_column(annotation).tolist()
        elif isinstance(annotation, Mapping | pd.Series) and not self._is_positional(annotation):
            ids, values = _format_ids(annotation.keys()), [value for _, value in annotation.items()]
            # Rows numbered from 0 would match samples numbered from 1, each shifted by one.
            if not (_has_sample_ids(annotation) or "0" in self._samples or set(ids) >= set(self._samples)):
                raise InvalidInput(
                    f"A Series is joined by its index, which here only numbers its rows, and the samples are "
                    f"{format_list(self._samples, 3)}. Index it by sample id, or give a list in the samples' order.",
                    "NO_MATCHING_SAMPLES",
                )
        else:
            ids, values = self._samples, np.asarray(annotation, dtype=object).tolist()
            if np.shape(values) != (len(ids),):
                raise InvalidInput(
                    f"Labels of shape {np.shape(values)} were given for {len(ids)} samples.", "LABEL_COUNT"
                )
        texts: dict[str, str] = {}
        for sample, text in zip(ids, format_cells(values), strict=True):
            texts[sample] = texts.get(sample) or text
            if text and texts[sample] != text:
                raise InvalidInput(
                    f"Sample {sample!r} is given twice, as {format_list([texts[sample], text])}.",
                    "DUPLICATE_SAMPLES",
                )
        return texts

    def get_annotations(self, is_selected: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name, and the text by sample id, of each column whose name satisfies `is_selected`."""
        for table, names in self._get_tables():
            for index, name in enumerate(names):
                if is_selected(name):
                    yield name, dict(zip(self._samples, _format_ids(table.iloc[:, index]), strict=True))

    def _get_tables(self) -> list[tuple[pd.DataFrame, tuple[str, ...]]]:
        return [(self._sheet, _format_ids(self._sheet.columns)), (self._frame, self._columns)]

    def _is_positional(self, annotation: Annotation) -> bool:
        """A Series taken from the table is joined by position, even if the ids came from another column."""
        if not isinstance(annotation, pd.Series):
            return False
        has_table_index = self._index is not None and annotation.index.equals(self._index)
        return self.is_array or (has_table_index and len(annotation) == len(self._samples))

    def _get_column(self, name: str) -> "pd.Series[Any]":
        for table, names in self._get_tables():
            matches = _find_columns(name, names)
            matches = [index for index in matches if names[index] == format_cell(name)] or matches
            if len(matches) == 1:
                return table.iloc[:, matches[0]]
        advice = (
            f"The samples have {format_list(_format_ids(self._sheet.columns), 30)}."
            if len(self._sheet.columns)
            else "The data has no sample annotations. Give a sample sheet, or if the column is in the matrix "
            "and samples are in rows, set the orientation."
        )
        raise InvalidInput(f"There is no column {name!r}. {advice}", "UNKNOWN_COLUMN")

    def _find_named_annotations(self, annotations: list[Annotation]) -> set[int]:
        """Find the columns that hold one of `annotations`. A gene that only shares its name (ESR1) is kept."""
        indices = set()
        for annotation in filter(get_annotation_name, annotations):
            texts = self.join_annotation(annotation)
            expected_keys = [normalize_label(texts.get(sample, "")) for sample in self._samples]
            for index in _find_columns(get_annotation_name(annotation), self._columns):
                pairs = zip(expected_keys, _format_ids(self._frame.iloc[:, index]), strict=True)
                if all(not key or key == normalize_label(cell) for key, cell in pairs):
                    indices.add(index)
        return indices

    def _find_text_annotations(self, annotations: list[Annotation]) -> set[int]:
        """Find the non-numeric annotations. A model ignores numeric ones, as it does any unknown gene."""
        if _is_numeric(self._frame):
            return set()
        indices = {index for index, name in enumerate(self._columns) if is_sample_annotation(name)}
        for annotation in annotations:
            indices.update(_find_columns(get_annotation_name(annotation), self._columns))
        return {index for index in indices if not _is_numeric(self._frame.iloc[:, [index]])}


def get_annotation_name(annotation: Annotation) -> str:
    """Return the column name or Series name of `annotation`, or "" if it has none."""
    return annotation if isinstance(annotation, str) else format_cell(getattr(annotation, "name", None))


def find_non_gene_columns(
    frame: pd.DataFrame, names: Sequence[str], known: Collection[int] = (), requested: Collection[int] = ()
) -> set[int]:
    """Find the sample annotations in a training table, and warn of them.

    Args:
        frame: Samples × columns.
        names: The column names as text.
        known: Indices of columns already known not to be genes.
        requested: Indices of columns that the user named as annotations, which need no warning.

    Returns:
        The indices of all columns that are not genes.
    """
    indices = find_sample_annotations(
        names, lambda index: frame.iloc[:, index].to_numpy(), {*known, *requested}
    )
    if inferred := [names[index] for index in sorted(indices.difference(requested))]:
        warnings.warn(f"Read as sample annotations, not as genes: {format_list(inferred)}.", stacklevel=3)
    return indices


def convert_to_numbers(frame: pd.DataFrame) -> Values:
    """Convert a table to float64, and warn of any qPCR non-detections.

    Args:
        frame: Samples × genes.

    Returns:
        The values, with NaN for missing values and non-detections. May be a view of `frame`.

    Raises:
        InvalidInput: A cell holds other text.
    """
    if _has_numpy_dtype(frame):
        return frame.to_numpy(np.float64)
    if _is_numeric(frame):
        return frame.to_numpy(np.float64, na_value=np.nan)
    cells = frame.to_numpy(object)
    numbers = pd.to_numeric(pd.Series(cells.ravel()), errors="coerce")
    values: Values = numbers.to_numpy(np.float64, na_value=np.nan).reshape(cells.shape)
    non_detection_count = 0
    for row, column in np.argwhere(np.isnan(values) & ~pd.isna(cells)):
        text = format_cell(cells[row, column])
        if is_non_detection(text):
            non_detection_count += 1
        elif text not in MISSING_VALUES:
            raise InvalidInput(
                f"Sample {format_list([frame.index[row]])}, gene {format_list([frame.columns[column]])} holds "
                f"{format_list([cells[row, column]])}, which is not a number. Drop columns that are not genes.",
                "NOT_A_NUMBER",
            )
    for note in describe_non_detections(non_detection_count):
        warnings.warn(note, stacklevel=3)
    return values


def _format_ids(index: Any) -> tuple[str, ...]:
    return tuple(format_cells(index.tolist() if hasattr(index, "tolist") else index))


def _has_sample_ids(annotation: Annotation) -> bool:
    if isinstance(annotation, pd.Series):
        return not annotation.index.equals(pd.RangeIndex(len(annotation)))
    return isinstance(annotation, Mapping)


def _find_row_numbers(frame: pd.DataFrame, names: Sequence[str]) -> set[int]:
    """Row numbers would predict the labels of a table that is sorted by class."""
    indices = {index for index, name in enumerate(names) if _ROW_NUMBER_COLUMN.fullmatch(name)}
    # Among the genes, "ID" is an alias of ID1.
    indices -= {index for index in indices if names[index] == "ID" and 2 < index < len(names) - 1}
    first_column = frame.iloc[:, :1]
    if len(frame) >= _MIN_NUMBERED_ROW_COUNT and _is_numeric(first_column):
        steps = np.diff(first_column.to_numpy(np.float64, na_value=np.nan), axis=0)
        if steps.size and (steps == 1).all():
            indices.add(0)
    return indices


def _find_columns(name: str, names: Sequence[str]) -> list[int]:
    key = format_cell(name).casefold()
    return [index for index, candidate in enumerate(names) if candidate.casefold() == key]


def _matches_only(known_ids: Collection[str], axis: Sequence[str], other_axis: Sequence[str]) -> bool:
    ids = set(known_ids)
    return bool(ids) and ids.isdisjoint(other_axis) and not ids.isdisjoint(axis)


def _to_dataset(data: Data, annotation_names: list[str]) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        raise InvalidInput("Read the file first: phenosift.read(path, samples=...).", "UNSUPPORTED_DATA")
    if hasattr(data, "obs_names") and hasattr(data, "var_names"):
        from phenosift.readers import from_anndata

        return from_anndata(data)
    return Dataset(_to_frame(data, annotation_names), pd.DataFrame(), pd.DataFrame())


def _to_frame(data: Data, annotation_names: list[str]) -> pd.DataFrame:
    if isinstance(data, pd.Series):  # one sample, such as frame.loc["patient"]
        return data.to_frame("sample" if data.name is None else data.name).T
    if isinstance(data, pd.DataFrame):
        return _set_id_index(data, annotation_names)
    if hasattr(data, "__arrow_c_stream__"):
        return _set_id_index(pa.table(data).to_pandas(), annotation_names)
    array = data.toarray() if hasattr(data, "toarray") else data
    if not isinstance(array, np.ndarray) or array.ndim != 2:
        raise InvalidInput(
            "Data must be a Dataset, DataFrame, AnnData, 2-D array, or Polars or Arrow table of "
            f"samples × genes, not this {type(data).__name__}.",
            "UNSUPPORTED_DATA",
        )
    return pd.DataFrame(array, columns=[f"x{index}" for index in range(array.shape[1])], copy=False)


def _set_id_index(frame: pd.DataFrame, annotation_names: list[str]) -> pd.DataFrame:
    """Take the ids from the first column of a table that has only the default index."""
    if not isinstance(frame.index, pd.RangeIndex) or frame.columns.empty:
        return frame
    first_column = frame.columns[0]
    key = format_cell(first_column).casefold()
    if key and _find_columns(key, annotation_names):
        return frame
    if key in ("gene", "gene_id", "probe"):
        return frame.set_index(first_column).T
    is_text = pd.api.types.infer_dtype(frame.iloc[:, 0]) in ("string", "categorical")
    return frame.set_index(first_column) if is_text or key in ("sample", "sample_id", "id") else frame


def _has_numpy_dtype(frame: pd.DataFrame) -> bool:
    """Whether the common dtype is a NumPy number, which is much faster to check than each column's."""
    return frame.iloc[:0].to_numpy().dtype.kind in "fiub"


def _is_numeric(frame: pd.DataFrame) -> bool:
    return _has_numpy_dtype(frame) or all(dtype.kind in "fiub" for dtype in set(frame.dtypes))
