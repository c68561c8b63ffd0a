"""The format of a journal segment: frames of a length, a CRC-32 and a serialized RecordScoringsRequest."""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from phenosift.v1.scoring_pb2 import RecordScoringsRequest, Scoring

_HEADER = struct.Struct("<II")  # the payload's length and CRC-32
_PAYLOAD_START = b"\x12"  # the protobuf tag of `scorings`, the only field that is set


@dataclass(frozen=True)
class DecodedSegment:
    """The records that passed their checksums, and the number of bytes that belong to none."""

    scorings: list[Scoring]
    corrupt_byte_count: int


def encode_frames(scorings: Iterable[Scoring]) -> bytes:
    """Return one frame per record, so that a corrupt byte costs at most one record."""
    parts: list[bytes] = []
    for scoring in scorings:
        payload = RecordScoringsRequest(scorings=[scoring]).SerializeToString()
        parts += (_HEADER.pack(len(payload), zlib.crc32(payload)), payload)
    return b"".join(parts)


def decode_frames(data: bytes) -> DecodedSegment:
    """Decode the segment `data`, resynchronizing at the next valid frame after a corrupt one."""
    scorings: list[Scoring] = []
    corrupt_byte_count = start = 0
    while start < len(data):
        end = _get_declared_end(data, start)
        request = _parse_frame(data, start, end)
        if request is None:
            end = _find_next_frame(data, start)
            request = _parse_frame(data, start, end)  # succeeds if only the length was corrupt
        if request is None:
            corrupt_byte_count += end - start
        else:
            scorings.extend(request.scorings)
        start = end
    return DecodedSegment(scorings, corrupt_byte_count)


def _get_declared_end(data: bytes, start: int) -> int:
    return start + _HEADER.size + int.from_bytes(data[start : start + 4], "little")


def _parse_frame(data: bytes, start: int, end: int) -> RecordScoringsRequest | None:
    payload_start = start + _HEADER.size
    if not payload_start < end <= len(data):  # an empty payload would let zeroed bytes pass the checksum
        return None
    _, checksum = _HEADER.unpack_from(data, start)
    if zlib.crc32(memoryview(data)[payload_start:end]) != checksum:
        return None
    try:
        return RecordScoringsRequest.FromString(data[payload_start:end])
    except DecodeError:
        return None


def _find_next_frame(data: bytes, corrupt_start: int) -> int:
    """Return the offset of the first valid frame after `corrupt_start`, or the length of `data`."""
    payload_start = corrupt_start + _HEADER.size
    while (payload_start := data.find(_PAYLOAD_START, payload_start + 1)) != -1:
        start = payload_start - _HEADER.size
        if _parse_frame(data, start, _get_declared_end(data, start)) is not None:
            return start
    return len(data)
