"""Every maximal pattern of a matrix, as an Arrow stream of ids."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from phenosift.core import streams
from phenosift.core.matrix import Matrix
from phenosift.core.parameters import EnumerationParameters
from phenosift_server.engine.estimators.splash.search import enumerate_patterns
from phenosift_server.engine.estimators.splash.search_kernels import Int32Indices
from phenosift_server.engine.executor import TaskExecutor


class Enumeration:
    """Iterating yields the stream's chunks. Afterwards, `truncated` is whether the search budget was exhausted."""

    def __init__(self, matrix: Matrix, parameters: EnumerationParameters, executor: TaskExecutor) -> None:
        self._sample_encoder = _IdListEncoder(matrix.samples)
        self._gene_encoder = _IdListEncoder(matrix.genes)
        self._schema = pa.schema([("samples", self._sample_encoder.type), ("genes", self._gene_encoder.type)])
        self._pattern_batches = enumerate_patterns(matrix.values, parameters, executor)
        self.truncated = False

    def __iter__(self) -> Iterator[bytes]:
        return streams.write_batches(self._schema, self._build_record_batches())

    def _build_record_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._pattern_batches:
            self.truncated = batch.truncated
            samples = self._sample_encoder.encode(batch.sample_offsets, batch.samples)
            genes = self._gene_encoder.encode(batch.gene_offsets, batch.genes)
            yield pa.record_batch([samples, genes], self._schema)


class _IdListEncoder:
    """Dictionary-encodes lists of ids with the narrowest index type, since transfer dominates the cost."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids, self._index_dtype = pa.array(ids), np.min_scalar_type(-len(ids))
        self.type = pa.list_(pa.dictionary(pa.from_numpy_dtype(self._index_dtype), pa.string()))

    def encode(self, offsets: Int32Indices, indices: Int32Indices) -> pa.Array:
        narrow_indices = indices.astype(self._index_dtype, copy=False)
        ids = pa.DictionaryArray.from_arrays(narrow_indices, self._ids, safe=False)
        return pa.ListArray.from_arrays(offsets, ids)
