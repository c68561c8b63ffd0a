"""Helpers shared by the storage tests."""

from phenosift.v1.scoring_pb2 import Scoring

UNVALIDATED = {"label": "outcome", "case": "relapse", "validate": False}


def make_scoring(sample_id, seconds=1_700_000_000):
    return Scoring(
        request_id="request",
        caller="lims",
        create_time={"seconds": seconds},
        model="selection/models/example",
        call={"sample": sample_id, "call": "relapse", "score": 1.5},
    )


def get_sample_ids(scorings):
    return sorted(scoring.call.sample for scoring in scorings)


def find_files_containing(directory, text):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return [path for path in paths if text.encode() in path.read_bytes()]


def flip_bit(data, offset, mask=4):
    corrupt_data = bytearray(data)
    corrupt_data[offset] ^= mask
    return bytes(corrupt_data)
