"""The matrix of a request, in any of its three encodings, within a memory budget."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache

import numpy as np
import pyarrow as pa

from phenosift.core import matrix, streams
from phenosift.core.errors import InvalidInput, format_list
from phenosift.v1.datasets_pb2 import Genes, PlainMatrix, Samples
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs.memory import MemoryBudget

# A matrix that needs less memory than this is not counted, so that small calls never wait for large ones.
_MIN_RESERVATION_BYTES = 4 << 20
_RESULT_BYTES_PER_SAMPLE = 2048  # its call and its scoring record, as Python objects and as messages


@contextmanager
def open_inline_matrix(
    samples: Samples, budget: MemoryBudget, executor: TaskExecutor | None = None
) -> Iterator[matrix.Matrix]:
    """Decode the values in a request, reserving their decoded size for the duration of the block.

    Args:
        samples: The request's `samples` field.
        budget: The budget to reserve from.
        executor: If set, wait for memory until it is stopped.

    Raises:
        InvalidInput: The values are missing or malformed.
        LimitExceeded: The decoded matrix does not fit in `budget`.
    """

    def reserve(sample_count: int, value_count: int) -> AbstractContextManager[None]:
        size_bytes = 8 * value_count + _RESULT_BYTES_PER_SAMPLE * sample_count
        if size_bytes < _MIN_RESERVATION_BYTES:
            return nullcontext()
        return budget.reserve(size_bytes, f"A request with {sample_count:,} samples", executor)

    if samples.HasField("arrow"):
        stream = samples.arrow
        if len(stream) <= streams.CHUNK_BYTES:  # counting first would slow a single sample down
            decoded = matrix.decode(stream)
            with reserve(len(decoded.samples), decoded.values.size):
                yield decoded
        else:
            with reserve(*_count_arrow_values(stream)):
                yield matrix.decode(stream)
    elif samples.HasField("plain"):
        rows = samples.plain.samples
        with reserve(len(rows), len(rows) * len(samples.plain.genes.ids)):
            yield _decode_plain(samples.plain)
    else:
        raise InvalidInput("The request has no values: set samples.arrow or samples.plain.", "NO_SAMPLES")


def _count_arrow_values(stream: bytes) -> tuple[int, int]:
    """Return the numbers of samples and of values, without converting narrow types to float64."""
    sample_count = value_count = 0
    with streams.translate_arrow_errors():
        for batch in streams.open_stream(pa.BufferReader(stream)):
            row_length = sum(getattr(field.type, "list_size", 0) for field in batch.schema)
            sample_count += batch.num_rows
            value_count += batch.num_rows * row_length
    return sample_count, value_count


def _decode_plain(plain: PlainMatrix) -> matrix.Matrix:
    gene_ids = _parse_gene_ids(plain.genes.SerializeToString())
    sample_ids = matrix.validate_sample_ids(sample.id for sample in plain.samples)
    for sample in plain.samples:
        if len(sample.values) != len(gene_ids):
            raise InvalidInput(
                f"Sample {format_list([sample.id])} has {len(sample.values):,} values for {len(gene_ids):,} genes.",
                "RAGGED_MATRIX",
            )
    values = np.empty((len(sample_ids), len(gene_ids)))
    for row, sample in zip(values, plain.samples, strict=True):
        # The packed doubles end the serialized message. Reading them there creates no Python floats.
        sample.DiscardUnknownFields()
        row[:] = np.frombuffer(sample.SerializeToString()[-row.nbytes :], "<f8")
    return matrix.Matrix(values, sample_ids, gene_ids)


@lru_cache(maxsize=4)  # a lab system sends the same genes with every sample
def _parse_gene_ids(serialized_genes: bytes) -> tuple[str, ...]:
    return matrix.trim_ids(Genes.FromString(serialized_genes).ids, "gene")
