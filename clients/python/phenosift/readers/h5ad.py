"""h5ad files, by AnnData's on-disk specification, including its earlier versions.

The anndata package is not used: it cannot check sizes before it allocates, and is slow to import.
"""

import math
from typing import Any

import numpy as np

from phenosift.core.errors import Error, InvalidInput
from phenosift.core.text_normalization import format_cell, format_cells
from phenosift.readers import limits
from phenosift.readers.cells import Block
from phenosift.readers.file_format import FileFormat
from phenosift.readers.hdf5 import Hdf5File, Node, open_hdf5
from phenosift.readers.in_memory import copy_to_dense, select_layer
from phenosift.readers.layout import Axis, Layout
from phenosift.readers.source import Source, make_corruption_error

_SPARSE_ATTRIBUTES = ("shape", "h5sparse_shape", "encoding-type", "h5sparse_format")
_FRAME_ATTRIBUTES = ("_index", "column-order", "categories")


def read_matrix(source: Source) -> Layout:
    """Read X, or `source.layer`, with `obs` and `var` as annotations."""
    try:
        with open_hdf5(source.path, _SPARSE_ATTRIBUTES + _FRAME_ATTRIBUTES) as file:
            return _read_layout(file, source.layer)
    except Error:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise make_corruption_error(error) from error


def _read_layout(file: Hdf5File, layer: str | None) -> Layout:
    if "obs" not in file or "var" not in file:
        message = "it is HDF5, but not h5ad: it lacks obs or var. Save it with anndata."
        raise InvalidInput(message, "UNKNOWN_FORMAT")
    paths = {}
    if "X" in file and (file["X"].dtype is None or file["X"].shape is not None):  # not a null dataset
        paths["X"] = "X", "var"
    for prefix in ("raw.", "raw/"):
        if f"{prefix}X" in file:
            paths["raw.X"] = f"{prefix}X", f"{prefix}var"
    if "layers" in file:
        paths |= {name: (f"layers/{name}", "var") for name in file["layers"].children}
    name, notes = select_layer(layer, paths)
    matrix_path, var_path = paths[name]
    values = _read_values(file, file[matrix_path])
    samples, genes = _read_axis(file, file["obs"]), _read_axis(file, file[var_path])
    if values.shape != (len(samples.ids), len(genes.ids)):
        raise ValueError(f"{name} has shape {values.shape}, not {len(samples.ids), len(genes.ids)}")
    return Layout("h5ad", samples, genes, [Block(values)], "samples-in-rows", notes=notes)


def _read_values(file: Hdf5File, node: Node) -> Any:
    if node.dtype is not None:
        limits.check_shape(*node.shape)
        return file.read(node, np.float64)
    import scipy.sparse

    shape = tuple(map(int, node.attributes.get("shape", node.attributes.get("h5sparse_shape", ()))))
    limits.check_shape(*shape)
    encoding = format_cell(node.attributes.get("encoding-type", node.attributes.get("h5sparse_format")))
    sparse_classes = {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array}
    arrays = (
        _read_array(file, f"{node.name}/{part}", math.prod(shape) + 1)
        for part in ("data", "indices", "indptr")
    )
    matrix = sparse_classes[encoding.removesuffix("_matrix")](tuple(arrays), shape=shape)
    # An index out of range would write outside the dense array.
    matrix.check_format(full_check=True)
    return copy_to_dense(matrix)


def _read_axis(file: Hdf5File, node: Node) -> Axis:
    if node.dtype is not None:  # early versions store a table as a record array
        records = _read_array(file, node.name)
        index_name, *names = records.dtype.names
        columns = {}
        for name in names:
            if records[name].ndim == 1:
                path = f"uns/{name}_categories"
                columns[name] = _decode(file, records[name], path if path in file else None)
        return Axis(_decode(file, records[index_name]), columns)
    ids = _read_column(file, f"{node.name}/{format_cell(node.attributes['_index'])}")
    names = format_cells(np.atleast_1d(node.attributes.get("column-order", [])))
    limits.check_size(len(ids) * len(names), limits.MAX_SHEET_CELLS, "annotations")
    columns = {name: _read_column(file, f"{node.name}/{name}") for name in names}
    return Axis(ids, {name: cells for name, cells in columns.items() if len(cells) == len(ids)})


def _read_column(file: Hdf5File, path: str) -> list[str]:
    node = file[path]
    if node.dtype is not None:
        return _decode(file, _read_array(file, path), node.attributes.get("categories"))
    if "codes" in node.children:
        return _decode(file, _read_array(file, f"{path}/codes"), f"{path}/categories")
    if "mask" in node.children:
        cells = zip(_read_column(file, f"{path}/values"), _read_array(file, f"{path}/mask"), strict=True)
        return ["" if is_masked else cell for cell, is_masked in cells]
    return []


def _decode(file: Hdf5File, cells: Any, categories_path: str | None = None) -> list[str]:
    if categories_path is None:
        return format_cells(cells if cells.dtype == np.float32 else cells.tolist())
    categories = _read_column(file, categories_path)
    return [categories[code] if code >= 0 else "" for code in cells.tolist()]


def _read_array(file: Hdf5File, path: str, max_size: int = limits.MAX_ROWS) -> Any:
    node = file[path]
    size = math.prod(node.shape)
    limits.check_size(size, max_size, f"entries in {path!r}")
    limits.check_size(size * node.dtype.itemsize, limits.MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
    return file.read(node)


FORMAT = FileFormat("h5ad", lambda source: source.has_signature(b"\x89HDF"), read_matrix, options=("layer",))
