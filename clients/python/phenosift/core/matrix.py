"""The expression matrix and its wire format, which datasets.proto specifies."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from blake3 import blake3

from phenosift.core import streams
from phenosift.core.errors import InvalidInput, format_list

Values = np.ndarray[Any, np.dtype[np.float64]]
Block = tuple[list[str], Values]
_GENE_KEYS = ("genes", "symbols", "descriptions")


@dataclass(frozen=True, eq=False)
class Matrix:
    """Values as the user gave them: samples × genes, NaN where missing. Only its loader may write to them.

    Ids are trimmed and not empty, in the user's order. Sample ids are unique; gene ids may repeat.
    A matrix that was decoded is in C order.
    """

    values: Values
    samples: tuple[str, ...]
    genes: tuple[str, ...]
    symbols: tuple[str, ...] = ()  # one per gene ("" where unknown), or none at all
    descriptions: tuple[str, ...] = ()  # likewise

    def split(self, max_bytes: int) -> Iterator["Matrix"]:
        """Yield consecutive samples, in parts of about `max_bytes`."""
        row_count = max(1, max_bytes // (8 * len(self.genes) + 256))
        for start in range(0, len(self.samples), row_count):
            rows = slice(start, start + row_count)
            yield replace(self, values=self.values[rows], samples=self.samples[rows])

    def encode(self) -> Iterator[bytes]:
        """Return the Arrow stream, in chunks."""
        gene_count = len(self.genes)
        schema = pa.schema(
            [("sample", pa.string()), ("values", pa.list_(pa.float64(), gene_count))],
            {key: _to_cached_json(getattr(self, key)) for key in _GENE_KEYS if getattr(self, key)},
        )
        batches = (
            pa.record_batch([ids, pa.FixedSizeListArray.from_arrays(values.reshape(-1), gene_count)], schema)
            for ids, values in self._iterate_blocks()
        )
        return streams.write_batches(schema, batches)

    def hash(self) -> str:
        """Return the content hash under which a service stores this matrix."""
        return _compute_summary([getattr(self, key) for key in _GENE_KEYS], self._iterate_blocks()).hash

    def _iterate_blocks(self) -> Iterator[Block]:
        for part in self.split(streams.CHUNK_BYTES):
            yield list(part.samples), np.ascontiguousarray(part.values)


@dataclass(frozen=True)
class Summary:
    """A dataset's hash and shape. The hash does not depend on the stream's batch boundaries."""

    hash: str
    sample_count: int
    gene_count: int


def summarize_stream(source: pa.NativeFile) -> Summary:
    """Validate the Arrow stream `source` one batch at a time, and return its summary.

    Raises:
        InvalidInput: The stream is malformed, or its ids are invalid.
    """
    with streams.translate_arrow_errors():
        reader = streams.open_stream(source)
        return _compute_summary(_read_gene_lists(reader.schema), _read_blocks(reader))


def decode(data: bytes) -> Matrix:
    """Return the matrix in the Arrow stream `data`.

    Raises:
        InvalidInput: The stream is malformed, or its ids are invalid.
    """
    with streams.translate_arrow_errors():
        reader = streams.open_stream(pa.BufferReader(data))
        gene_lists = _read_gene_lists(reader.schema)
        blocks = list(_read_blocks(reader))
    samples = validate_sample_ids(sample for ids, _ in blocks for sample in ids)
    values = blocks[0][1] if len(blocks) == 1 else np.concatenate([values for _, values in blocks])
    return Matrix(values, samples, *gene_lists)


def load(source: pa.NativeFile, sample_count: int) -> Matrix:
    """Read a matrix without a second copy of its values.

    Args:
        source: A stream that `summarise` has validated.
        sample_count: From its summary.

    Returns:
        A writable matrix.
    """
    reader = pa.ipc.open_stream(source)
    gene_lists = _read_gene_lists(reader.schema)
    values = np.empty((sample_count, len(gene_lists[0])))
    samples: list[str] = []
    for ids, block in _read_blocks(reader):
        values[len(samples) : len(samples) + len(ids)] = block
        samples += ids
    return Matrix(values, validate_sample_ids(samples), *gene_lists)


def trim_ids(ids: Iterable[str | None], kind: str) -> tuple[str, ...]:
    """Strip whitespace from `ids`, and apply `check_ids`."""
    return check_ids(tuple([text.strip() if text else "" for text in ids]), kind)


def check_ids(ids: tuple[str, ...], kind: str) -> tuple[str, ...]:
    """Return the trimmed `ids` of the `kind` "sample" or "gene".

    Raises:
        InvalidInput: EMPTY_MATRIX or EMPTY_ID.
    """
    if not ids:
        raise InvalidInput(f"The matrix has no {kind}s.", "EMPTY_MATRIX")
    if not all(ids):
        raise InvalidInput(f"The id of {kind} number {ids.index('') + 1} is empty.", "EMPTY_ID")
    return ids


def validate_sample_ids(ids: Iterable[str | None]) -> tuple[str, ...]:
    """Return `ids` trimmed.

    Raises:
        InvalidInput: EMPTY_MATRIX, EMPTY_ID or DUPLICATE_SAMPLES.
    """
    samples = trim_ids(ids, "sample")
    if len(set(samples)) < len(samples):
        repeated = format_list(sample for sample, count in Counter(samples).items() if count > 1)
        raise InvalidInput(f"Sample ids must be unique; these repeat: {repeated}.", "DUPLICATE_SAMPLES")
    return samples


def _compute_summary(gene_lists: Sequence[tuple[str, ...]], blocks: Iterable[Block]) -> Summary:
    digest = blake3(_to_json(gene_lists), max_threads=2)
    samples: list[str] = []
    for ids, values in blocks:
        digest.update(values.reshape(-1).view(np.uint8).data)
        samples += ids
    digest.update(_to_json(validate_sample_ids(samples)))
    return Summary(digest.hexdigest(), len(samples), len(gene_lists[0]))


def _to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


_to_cached_json = lru_cache(maxsize=3)(_to_json)  # a script sends the same genes with every sample


def _read_gene_lists(schema: pa.Schema) -> list[tuple[str, ...]]:
    types = dict(zip(schema.names, schema.types, strict=True))
    ids, values = types.get("sample"), types.get("values")
    if not (
        ids in (pa.string(), pa.large_string(), pa.string_view())
        and isinstance(values, pa.FixedSizeListType)
        and (pa.types.is_floating(values.value_type) or pa.types.is_integer(values.value_type))
    ):
        actual_columns = format_list(f"{name}: {kind}" for name, kind in types.items())
        raise ValueError(
            f"it needs `sample` (string) and `values` (fixed-size list of numbers), not {actual_columns}"
        )
    metadata = schema.metadata or {}
    lists = [_parse_gene_list(key, metadata.get(key.encode(), b"[]")) for key in _GENE_KEYS]
    for key, texts in zip(_GENE_KEYS, lists, strict=True):
        if len(texts) != values.list_size and texts:
            raise ValueError(f"rows hold {values.list_size} values, but `{key}` lists {len(texts)}")
    return lists


@lru_cache(maxsize=12)  # a lab system sends the same genes with every sample
def _parse_gene_list(key: str, text: bytes) -> tuple[str, ...]:
    items = json.loads(text)
    if not isinstance(items, list) or set(map(type, items)) - {str} or (key == "genes" and not items):
        raise ValueError(f"the schema's metadata needs `{key}` as a JSON array of strings")
    "".join(items).encode()  # JSON can encode lone surrogates, which nothing downstream can store
    return trim_ids(items, "gene") if key == "genes" else tuple(items)


def _read_blocks(reader: pa.RecordBatchStreamReader) -> Iterator[Block]:
    for batch in reader:
        batch.validate(full=True)
        rows = batch.column("values")
        if rows.null_count:
            raise ValueError("a sample has no list of values")
        values = rows.flatten().to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        yield batch.column("sample").to_pylist(), values.reshape(len(rows), rows.type.list_size)
