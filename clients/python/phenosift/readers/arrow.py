"""Parquet and Arrow IPC files, whose columns are named and typed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from phenosift.core.text_normalization import format_cell, format_cells
from phenosift.readers import limits
from phenosift.readers.cells import Block, Cell, Columns, Row, parse_values
from phenosift.readers.file_format import FileFormat
from phenosift.readers.header import Header
from phenosift.readers.layout import build_annotations
from phenosift.readers.sheets import Sheet
from phenosift.readers.source import Source, make_corruption_error
from phenosift.readers.table import Table

_PARQUET, _IPC_FILE, _IPC_STREAM = b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff"


def read_matrix(source: Source) -> Table:
    """Read a matrix as a plain table."""
    table = _load_table(source, limits.MAX_VALUES)
    is_numeric = [pa.types.is_floating(dtype) or pa.types.is_integer(dtype) for dtype in table.schema.types]

    def read_blocks(first_line: int, columns: Columns) -> Iterator[Block]:
        body = table.slice(first_line - 1)
        lines = range(first_line, first_line + body.num_rows)
        text_columns = [_format_column(body.column(index)) for index in columns.text_indices]
        values, non_detection_count = np.empty((len(columns.value_indices), body.num_rows)), 0
        for column_values, index in zip(values, columns.value_indices, strict=True):
            if is_numeric[index]:
                column_values[:] = body.column(index).to_numpy()
                continue
            id_and_value = Columns(["", columns.names[index]], [0], [1], columns.notation)
            pairs = zip(text_columns[0], _format_column(body.column(index)), strict=True)
            for offset, cells in enumerate(pairs):
                (column_values[offset],), count = parse_values(Row(lines[offset], cells), id_and_value)
                non_detection_count += count
        yield Block(values.T, lines, text_columns, non_detection_count)

    # The types identify the numeric columns. Only the first, which may hold ids, needs its real cells.
    head = table.slice(0, 100 if table.num_columns < 2000 else 5)
    head_columns: list[list[Cell]] = [
        [0.0] * head.num_rows if index and is_numeric[index] else list(_format_column(head.column(index)))
        for index in range(head.num_columns)
    ]
    rows = [Row(line, cells) for line, cells in enumerate(zip(*head_columns, strict=True), 1)]
    format_name = "Parquet" if source.has_signature(_PARQUET) else "Arrow"
    return Table(format_name, Header(0, table.column_names, rows), read_blocks)


def read_sheets(source: Source) -> list[Sheet]:
    """Read a sample sheet or gene table."""
    table = _load_table(source, limits.MAX_SHEET_CELLS)
    return [Sheet(build_annotations(table.column_names, map(_format_column, table.columns)))]


def _load_table(source: Source, max_cells: int) -> pa.Table:
    load = _load_parquet if source.has_signature(_PARQUET) else _load_ipc
    table = load(source.path, max_cells)
    table.validate(full=True)
    try:
        table = _move_index_first(table)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise make_corruption_error(error) from error
    names = ["" if name.startswith("__index_level_") else format_cell(name) for name in table.column_names]
    return table if names == table.column_names else table.rename_columns(names)


def _format_column(column: pa.ChunkedArray) -> list[str]:
    return format_cells(column.to_numpy() if pa.types.is_string(column.type) else column.to_pylist())


def _load_parquet(path: Path, max_cells: int) -> pa.Table:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        metadata = file.metadata
        _check_shape(metadata.num_rows, metadata.num_columns, max_cells)
        size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        limits.check_size(size, limits.MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
        return file.read()


def _load_ipc(path: Path, max_cells: int) -> pa.Table:
    row_count = 0
    with pa.OSFile(str(path)) as file:
        is_stream = file.read(len(_IPC_FILE)) != _IPC_FILE
        file.seek(0)
        if is_stream:
            stream, batches = pa.ipc.open_stream(file), []
            for batch in stream:
                batches.append(batch)
                row_count += batch.num_rows
                _check_shape(row_count, batch.num_columns, max_cells)
            return pa.Table.from_batches(batches, stream.schema)
        # Rows are counted in one column, so that the others are not decompressed.
        first_column = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=[0]))
        reader = pa.ipc.open_file(file)
        for index in range(first_column.num_record_batches):
            row_count += first_column.get_batch(index).num_rows
            _check_shape(row_count, len(reader.schema), max_cells)
        return reader.read_all()


def _check_shape(row_count: int, column_count: int, max_cells: int) -> None:
    limits.check_shape(row_count, column_count)
    limits.check_size(row_count * column_count, max_cells, "cells")


def _move_index_first(table: pa.Table) -> pa.Table:
    """pandas stores its index last, or a RangeIndex in the metadata only. The default index holds no ids."""
    for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, str):
            if (position := table.schema.get_field_index(index)) >= 0:
                table = table.remove_column(position).add_column(0, index, table.column(position))
        elif index["name"] or index["start"] or index["step"] != 1:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == table.num_rows:
                table = table.add_column(0, str(index["name"] or ""), pa.array(ids))
    return table


def matches(source: Source) -> bool:
    """Return whether the file is Parquet, an Arrow file or an Arrow stream."""
    return source.has_signature(_PARQUET, _IPC_FILE, _IPC_STREAM)


FORMAT = FileFormat("Parquet or Arrow", matches, read_matrix, read_sheets)
