"""The client side of the stream of maximal patterns."""

import io
import warnings
from collections.abc import Generator, Iterator
from typing import Self

import pyarrow as pa

from phenosift.core.errors import LimitExceeded
from phenosift.core.files import PathLike, write_atomically
from phenosift.v1.patterns_pb2 import EnumeratePatternsResponse

_MAX_TABLE_BYTES = 4 << 30


class PatternStream:
    """Record batches with the list columns `samples` and `genes`. Closing it early stops the search."""

    def __init__(self, responses: Generator[EnumeratePatternsResponse]) -> None:
        self._source = _ResponseReader(responses)
        self._reader = pa.ipc.open_stream(self._source)
        self.schema: pa.Schema = self._reader.schema
        self.truncated = False  # whether the work budget was exhausted; set at the end of the stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.responses.close()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._reader
        self.truncated = any(response.truncated for response in self._source.responses)
        if self.truncated:
            warnings.warn(
                "The work budget is exhausted, so some patterns are missing. Raise `budget`.", stacklevel=2
            )

    def read_all(self) -> pa.Table:
        """Return the remaining patterns as one table.

        Raises:
            LimitExceeded: TOO_MANY_PATTERNS, above 4 GiB.
        """
        batches, total_bytes = [], 0
        for batch in self:
            batches.append(batch)
            total_bytes += batch.get_total_buffer_size()
            if total_bytes > _MAX_TABLE_BYTES:
                raise LimitExceeded(
                    f"The patterns take over {_MAX_TABLE_BYTES >> 30} GiB. Use stream_patterns, or a smaller "
                    "delta, or larger min_samples or min_genes.",
                    "TOO_MANY_PATTERNS",
                )
        return pa.Table.from_batches(batches, self.schema).replace_schema_metadata(self._build_metadata())

    def to_parquet(self, path: PathLike) -> int:
        """Stream the patterns into the Parquet file at `path`.

        Returns:
            The number of patterns.

        Raises:
            InvalidInput: UNWRITABLE_FILE.
        """
        import pyarrow.parquet as parquet

        pattern_count = 0
        with (
            write_atomically(path) as draft_path,
            parquet.ParquetWriter(draft_path, self.schema, store_schema=False) as writer,
        ):
            for batch in self:
                writer.write_batch(batch)
                pattern_count += len(batch)
            writer.add_key_value_metadata(self._build_metadata())
        return pattern_count

    def _build_metadata(self) -> dict[str, str]:
        return {"truncated": str(self.truncated).lower()}


class _ResponseReader(io.IOBase):
    """The responses' bytes, as a file for Arrow to read."""

    def __init__(self, responses: Generator[EnumeratePatternsResponse]) -> None:
        self.responses, self._unread = responses, memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:  # type: ignore[override]
        pieces = []
        while size:
            self._unread = self._unread or memoryview(next(self.responses).data)
            pieces.append(self._unread[:size])
            self._unread, size = self._unread[size:], size - len(pieces[-1])
        return b"".join(pieces)
