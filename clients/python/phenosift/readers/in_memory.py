"""Read AnnData objects and DataFrames. The input is neither modified nor referenced by the result."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.text_normalization import format_cell, format_cells
from phenosift.readers import limits
from phenosift.readers.cells import Block, Floats
from phenosift.readers.layout import Axis, Layout, build_annotations
from phenosift.readers.sheets import Sheet


def read_anndata(adata: Any, layer: str | None) -> Layout:
    """Copy X, or `layer`, of an AnnData."""
    parents = {"X": adata} if adata.X is not None else {}
    if adata.raw is not None:
        parents["raw.X"] = adata.raw
    layers = [name for name in adata.layers if name is not None]
    name, notes = select_layer(layer, [*parents, *layers])
    matrix, var = (adata.layers[name], adata.var) if name in layers else (parents[name].X, parents[name].var)
    limits.check_shape(*matrix.shape)
    if hasattr(matrix, "to_memory"):  # a backed sparse matrix
        matrix = matrix.to_memory()
    blocks = [Block(copy_to_dense(matrix))]
    return Layout("AnnData", _read_axis(adata.obs), _read_axis(var), blocks, "samples-in-rows", notes=notes)


def read_frame(table: "pd.DataFrame | pd.Series[Any]") -> Sheet:
    """Read a DataFrame or Series as a sheet. Its index becomes a column, unless it is the default index."""
    if isinstance(table, pd.Series):
        table = table.to_frame("label" if table.name is None else table.name)
    index = table.index
    is_default_index = index.name is None and isinstance(index, pd.RangeIndex) and index.start == 0
    levels = [] if is_default_index else [index.get_level_values(level) for level in range(index.nlevels)]
    id_columns = {format_cell(level.name): _format_column(level) for level in levels}
    return Sheet({**id_columns, **_read_axis(table.reset_index(drop=True)).annotations})


def select_layer(layer: str | None, choices: Collection[str]) -> tuple[str, tuple[str, ...]]:
    """Return the name of the matrix to read, and a note that lists the other `choices`.

    Raises:
        InvalidInput: `layer`, or "X" if it is None, is not among `choices`.
    """
    name = layer or "X"
    if name not in choices:
        advice = f"Set the layer to one of {format_list(choices)}." if choices else "Save it with its values."
        raise InvalidInput(f"it has no matrix {format_list([name])}. {advice}", "UNKNOWN_LAYER")
    others = [choice for choice in choices if choice != name]
    note = f"The values are from {format_list([name])}; other layers: {format_list(others)}."
    return name, (note,) if others else ()


def copy_to_dense(matrix: Any) -> Floats:
    """Return a new C-ordered float64 array with the values of a dense or sparse `matrix`."""
    if hasattr(matrix, "toarray"):
        return np.asarray(matrix.astype(np.float64, copy=False).toarray(order="C"))
    return np.array(matrix, dtype=np.float64, order="C")


def _read_axis(frame: pd.DataFrame) -> Axis:
    columns = (_format_column(cells) for _, cells in frame.items())
    return Axis(_format_column(frame.index), build_annotations(format_cells(frame.columns), columns))


def _format_column(cells: "pd.Series[Any] | pd.Index") -> list[str]:
    # As a Python float, a float32 would print with spurious digits.
    return format_cells(cells.to_numpy() if cells.dtype == np.float32 else cells.to_numpy(dtype=object))
