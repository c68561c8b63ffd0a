"""Arrow IPC streams as chunks of bytes, and the validation of untrusted streams."""

import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from phenosift.core.errors import Error, InvalidInput

CHUNK_BYTES = 1 << 20
END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


def split_chunks(data: bytes) -> Iterator[bytes]:
    """Split `data` into chunks that fit a gRPC message."""
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def write_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    """Yield the stream of `batches` with `schema` in chunks, holding one batch at a time."""
    sink = _ChunkSink()
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield from sink.drain_chunks()
    yield from sink.drain_chunks()


def write_table(table: pa.Table) -> bytes:
    """Return `table` as an Arrow stream."""
    return b"".join(write_batches(table.schema, table.combine_chunks().to_batches()))


def read_table(data: bytes) -> pa.Table:
    """Return the validated table in the stream `data`.

    Raises:
        InvalidInput: MALFORMED_ARROW.
    """
    with translate_arrow_errors():
        table = open_stream(pa.BufferReader(data)).read_all()
        table.validate(full=True)
        return table


def open_stream(source: pa.NativeFile) -> pa.RecordBatchStreamReader:
    """Open `source`. It must be complete and uncompressed, so that its size bounds the memory needed.

    Raises:
        InvalidInput: MALFORMED_ARROW.
    """
    if source.size() < 8 or source.read_at(8, source.size() - 8) != END_OF_STREAM:
        raise _make_malformed_error(
            "it does not end with the end-of-stream marker, so it is truncated or not a stream"
        )
    source.seek(0)
    for message in pa.ipc.MessageReader.open_stream(source):
        if _is_compressed(message):
            raise _make_malformed_error("its buffers are compressed; write it with no compression")
    if source.tell() != source.size():
        raise _make_malformed_error("more bytes follow its end-of-stream marker")
    source.seek(0)
    return pa.ipc.open_stream(source)


@contextmanager
def translate_arrow_errors() -> Iterator[None]:
    """Translate a parsing error in the block into InvalidInput (MALFORMED_ARROW)."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, struct.error) as error:
        raise _make_malformed_error(str(error)) from error


def _make_malformed_error(cause: str) -> InvalidInput:
    return InvalidInput(f"The Arrow stream cannot be read: {cause}.", "MALFORMED_ARROW")


def _is_compressed(message: pa.ipc.Message) -> bool:
    """pyarrow detects this only by decompressing, so follow Message.fbs: header, [data,] compression."""
    path = {"record batch": (2, 3), "dictionary": (2, 1, 3)}.get(message.type)
    if path is None:
        return False
    flatbuffer = message.metadata
    (table,) = struct.unpack_from("<I", flatbuffer)
    for field in path:
        vtable = table - struct.unpack_from("<i", flatbuffer, table)[0]
        slot = 4 + 2 * field
        if slot >= struct.unpack_from("<H", flatbuffer, vtable)[0]:
            return False
        (offset,) = struct.unpack_from("<H", flatbuffer, vtable + slot)
        if not offset:
            return False
        table += offset + struct.unpack_from("<I", flatbuffer, table + offset)[0]
    return True


class _ChunkSink(io.IOBase):
    """A sink that keeps what Arrow writes without copying it."""

    def __init__(self) -> None:
        self._pieces: list[memoryview] = []

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> None:
        self._pieces.append(memoryview(data).cast("B"))

    def drain_chunks(self) -> Iterator[bytes]:
        """Yield the written bytes in chunks, copying each byte once."""
        pieces, self._pieces = self._pieces, []
        chunk: list[memoryview] = []
        free_bytes = CHUNK_BYTES
        for piece in pieces:
            while len(piece) > free_bytes:
                yield b"".join([*chunk, piece[:free_bytes]])
                piece, chunk, free_bytes = piece[free_bytes:], [], CHUNK_BYTES
            chunk.append(piece)
            free_bytes -= len(piece)
        if chunk:
            yield b"".join(chunk)
