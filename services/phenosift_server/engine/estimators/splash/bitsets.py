"""Sets as rows of 64-bit words, in which member s is bit s % 64 of word s // 64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from phenosift_server.engine.types import Flags, Indices

Words = np.ndarray[Any, np.dtype[np.uint64]]


def pack(members: Flags) -> Words:
    """Return the bitset of the true entries of the boolean vector `members`."""
    words = np.zeros(-(-len(members) // 64), np.uint64)
    indices = np.flatnonzero(members).astype(np.uint64)
    np.bitwise_or.at(words, indices >> 6, 1 << (indices & 63))
    return words


def unpack(words: Words) -> Indices:
    """Return the members of the bitset `words`, ascending."""
    return np.flatnonzero(words[:, None] >> np.arange(64, dtype=np.uint64) & 1)


def _define_popcount(_context: Any, _word: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, words: Any) -> Any:
        return builder.ctpop(words[0])

    return types.int64(types.uint64), generate_code


def _define_trailing_zeros(_context: Any, _word: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, words: Any) -> Any:
        return builder.cttz(words[0], context.get_constant(types.boolean, False))

    return types.uint64(types.uint64), generate_code


# One machine instruction each; callable from kernels only.
popcount: Callable[[Any], int] = intrinsic(_define_popcount)  # the number of set bits
count_trailing_zeros: Callable[[Any], np.uint64] = intrinsic(
    _define_trailing_zeros
)  # the lowest set bit's index
