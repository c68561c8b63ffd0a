"""Read expression matrices, sample sheets and gene tables."""

import io
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from phenosift.core.dataset import Dataset, Orientation
from phenosift.core.errors import InvalidInput, format_list
from phenosift.readers import in_memory, joining, registry
from phenosift.readers.cells import DecimalMark
from phenosift.readers.layout import build_dataset
from phenosift.readers.sheets import Sheet
from phenosift.readers.source import Source, translate_errors
from phenosift.readers.table import Table, read_table

__all__ = ["DecimalMark", "Orientation", "from_anndata", "read"]

SheetInput = str | os.PathLike[str] | pd.DataFrame


def read(
    path: str | os.PathLike[str],
    samples: SheetInput | None = None,
    *,
    genes: SheetInput | None = None,
    sheet: str | None = None,
    layer: str | None = None,
    orientation: Orientation | None = None,
    known_genes: Collection[str] = (),
    samples_sheet: str | None = None,
    id_column: str | None = None,
    decimal: DecimalMark | None = None,
    encoding: str = "utf-8",
) -> Dataset:
    """Read a matrix with its sample and gene annotations.

    Args:
        path: The matrix file. The format is detected from its content, not its name.
        samples: A sample sheet, joined by id; or a CLS file, whose labels become the column `label`.
        genes: A table of gene ids with a `symbol` or `description` column.
        sheet: The worksheet of the matrix, if several qualify.
        layer: The h5ad layer to read instead of X, or "raw.X".
        orientation: "genes-in-rows" or "samples-in-rows". By default it is inferred from the ids in
            `samples` or `known_genes`; failing that, genes are in rows.
        known_genes: The gene ids of the model that will score the samples.
        samples_sheet: The worksheet of `samples`, if several qualify.
        id_column: The id column of `samples`, if several qualify.
        decimal: The decimal mark, if the values are ambiguous or have thousands separators.
        encoding: The encoding of text files that have no byte-order mark.

    Returns:
        The matrix as samples × genes, with its annotations and notes.

    Raises:
        InvalidInput: A file is missing, corrupt or ambiguous, or an option is invalid.
        LimitExceeded: A file exceeds a size limit or the available memory.
    """
    _check_options(orientation, decimal, encoding)
    matrix_path = _expand_path(path)
    with Source(matrix_path, encoding, decimal, sheet, layer) as source:
        with translate_errors(matrix_path):
            content = registry.read_matrix(source)
        sheets = []
        if samples is not None:
            # A workbook that holds both the matrix and the sample sheet is searched without the matrix.
            is_path = isinstance(samples, str | os.PathLike)
            is_same_file = is_path and _expand_path(samples).resolve() == matrix_path.resolve()
            matrix_worksheet = content.worksheet if is_same_file and isinstance(content, Table) else None
            sheets = _read_sheets(samples, "samples", encoding, samples_sheet, matrix_worksheet)
        id_sheets = [candidate for candidate in sheets if not candidate.is_positional]
        if not id_sheets and (samples_sheet, id_column) != (None, None):
            raise InvalidInput("samples_sheet and id_column need a sample sheet with ids.", "BAD_OPTION")
        with translate_errors(matrix_path):
            if isinstance(content, Table):
                content = read_table(content, matrix_path.name, decimal, joining.collect_cells(id_sheets))
            if orientation or content.orientation:
                layout = replace(content, orientation=orientation or content.orientation)
            else:
                layout = joining.infer_orientation(content, id_sheets, known_genes)
            data = build_dataset(layout, known_genes)
    if samples is not None:
        with translate_errors(_get_name(samples, "samples")):
            data = joining.join_samples(data, sheets, id_column)
    if genes is not None:
        gene_sheets = _read_sheets(genes, "genes", encoding)
        with translate_errors(_get_name(genes, "genes")):
            data = joining.join_genes(data, gene_sheets)
    return data


def from_anndata(adata: Any, layer: str | None = None) -> Dataset:
    """Copy an AnnData into a Dataset.

    Args:
        adata: The AnnData, in memory or backed. Its `obs` becomes the sample annotations.
        layer: The layer to copy instead of X, or "raw.X".

    Returns:
        A Dataset that shares no memory with `adata`.

    Raises:
        InvalidInput: The layer does not exist, or the ids are invalid.
    """
    with translate_errors("AnnData"):
        return build_dataset(in_memory.read_anndata(adata, layer))


def _read_sheets(
    table: SheetInput,
    argument: str,
    encoding: str,
    worksheet: str | None = None,
    matrix_worksheet: str | None = None,
) -> list[Sheet]:
    with translate_errors(_get_name(table, argument)):
        if isinstance(table, pd.DataFrame | pd.Series):
            if worksheet is not None:
                raise InvalidInput("the samples_sheet option needs a workbook. Omit it.", "BAD_OPTION")
            return [in_memory.read_frame(table)]
        path = _expand_path(table)
        with Source(path, encoding, sheet=worksheet, matrix_worksheet=matrix_worksheet) as source:
            return registry.read_sheets(source)


def _expand_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"Expected the path of a file, but got a {type(path).__name__}.", "BAD_OPTION")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser fails on Excel's "~$" files


def _get_name(table: SheetInput, argument: str) -> Path | str:
    return Path(table) if isinstance(table, str | os.PathLike) else argument


def _check_options(orientation: str | None, decimal: str | None, encoding: str) -> None:
    for name, value, choices in (
        ("orientation", orientation, get_args(Orientation)),
        ("decimal", decimal, get_args(DecimalMark)),
    ):
        if value is not None and value not in choices:
            message = f"The {name} is {format_list([value])}. Choose from {format_list(choices)}."
            raise InvalidInput(message, "BAD_OPTION")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError):
        message = f"There is no encoding {format_list([encoding])}. Name one such as 'utf-8' or 'cp1252'."
        raise InvalidInput(message, "BAD_OPTION") from None
