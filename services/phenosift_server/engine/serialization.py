"""MessagePack without pickles, in which each array is an .npy file in extension type 1."""

import io
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")


def encode(value: object) -> bytes:
    """Return the bytes of a record, or of built-in containers, scalars and arrays."""
    return msgspec.msgpack.encode(value, enc_hook=_encode_numpy)


def decode(data: bytes, expected_type: type[T]) -> T:
    """Invert `encode`.

    Raises:
        ValueError: `data` does not hold an `expected_type`.
    """
    try:
        return msgspec.msgpack.decode(data, type=expected_type, ext_hook=_decode_array)
    except (msgspec.DecodeError, EOFError) as error:
        raise ValueError(str(error)) from error


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(value), allow_pickle=False)
    return msgspec.msgpack.Ext(1, buffer.getvalue())


def _decode_array(_code: int, data: memoryview) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)
