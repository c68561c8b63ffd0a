"""Read HDF5 files through a subprocess.

On a corrupt file the HDF5 library can crash, or loop forever without handling signals. Each request therefore
has a CPU-time limit in proportion to its size, which a large file, slow storage or a busy machine cannot exceed.
"""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_BASE_CPU_SECONDS = 2.0
_CPU_SECONDS_PER_ELEMENT = 2e-6
_CPU_SECONDS_PER_CHUNK = 1e-4
_BLOCK_ELEMENT_COUNT = 1 << 18


@dataclass(frozen=True)
class Node:
    """The metadata of a group or dataset.

    Attributes:
        name: Its path in the file.
        attributes: Those requested in `open_hdf5`. An object reference is given as the object's path.
        children: The names of a group's members.
        shape: A dataset's shape; None for a group or a null dataset.
        dtype: A dataset's element type; None for a group.
        chunks: A chunked dataset's chunk shape.
        offset: The file offset of a numeric dataset that is stored contiguously, as a plain array.
    """

    name: str
    attributes: dict[str, Any]
    children: Sequence[str] = ()
    shape: Any = None
    dtype: Any = None
    chunks: tuple[int, ...] | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Hdf5File:
    """An open HDF5 file. Every method raises OSError if the library fails, crashes or times out."""

    path: Path
    attribute_names: tuple[str, ...]
    process: Any

    def __contains__(self, name: str) -> bool:
        return self._request("describe_node", name, ()) is not None

    def __getitem__(self, name: str) -> Node:
        fields = self._request("describe_node", name, self.attribute_names)
        if fields is None:
            raise KeyError(name)
        return Node(name, **fields)

    def read(self, node: Node, dtype: Any = None) -> Any:
        """Return the dataset `node` as a new array of `dtype`, with memory overhead for one block only."""
        array = np.empty(node.shape, node.dtype if dtype is None else dtype)
        row_size = max(math.prod(node.shape[1:]), 1)
        # Whole chunks, so that none is decompressed twice.
        chunk_row_count = node.chunks[0] if node.chunks else 1
        block_row_count = chunk_row_count * max(_BLOCK_ELEMENT_COUNT // (row_size * chunk_row_count), 1)
        for start in range(0, len(array), block_row_count):
            rows = slice(start, start + block_row_count)
            block = array[rows]
            if node.offset is None:
                chunk_count = block.size / math.prod(node.chunks) if node.chunks else 0
                cpu_seconds = block.size * _CPU_SECONDS_PER_ELEMENT + chunk_count * _CPU_SECONDS_PER_CHUNK
                block[...] = self._request("read_slice", node.name, rows, cpu_seconds=cpu_seconds)
            else:
                offset = node.offset + start * row_size * node.dtype.itemsize
                stored = np.fromfile(self.path, node.dtype, block.size, offset=offset)
                block[...] = stored.reshape(block.shape)
        return array

    def _request(self, handler: str, *arguments: object, cpu_seconds: float = 0) -> Any:
        try:
            pickle.dump((handler, arguments, _BASE_CPU_SECONDS + cpu_seconds), self.process.stdin)
            self.process.stdin.flush()
            response = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            raise OSError(f"the HDF5 library crashed or timed out at {arguments[0]}") from None
        if isinstance(response, OSError):
            raise response
        return response


@contextmanager
def open_hdf5(path: Path, attribute_names: tuple[str, ...]) -> Iterator[Hdf5File]:
    """Open the file at `path`, whose nodes will report `attribute_names`. The subprocess is killed on exit."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("hdf5_worker.py")), str(path)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    try:
        yield Hdf5File(path, attribute_names, process)
    finally:
        process.kill()
        with suppress(BrokenPipeError):
            process.communicate()
