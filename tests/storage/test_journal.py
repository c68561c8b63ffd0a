"""The scoring journal recovers every readable record, reports the rest, and is never blocked by one record."""

import struct
import zlib

import pytest

import phenosift
from phenosift.v1.scoring_pb2 import RecordScoringsRequest
from phenosift_server.storage.journal import Journal
from tests.servers import ServerProcess, fetch_url, find_free_port, wait_until
from tests.storage.support import flip_bit, get_sample_ids, make_scoring

SAMPLE_IDS = [f"S{index}" for index in range(5)]


def open_journal(directory, deliver):
    """Return a journal that delivers only on `flush`."""
    journal = Journal(directory, deliver)
    journal.close()
    return journal


def append_samples(journal, sample_ids):
    journal.append(RecordScoringsRequest(scorings=map(make_scoring, sample_ids)))


def encode_released_frame(sample_ids):
    """Return a frame as release 0.1.0 wrote it: one per request."""
    payload = RecordScoringsRequest(scorings=map(make_scoring, sample_ids)).SerializeToString()
    return struct.pack("<II", len(payload), zlib.crc32(payload)) + payload


def read_quarantine(directory, suffix):
    return [path.read_bytes() for path in sorted(directory.glob(f"quarantine/*{suffix}"))]


def test_any_flipped_bit_loses_at_most_one_record_and_reports_it(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # for speed
    delivered = []
    journal = open_journal(tmp_path, delivered.extend)
    append_samples(journal, SAMPLE_IDS)
    (segment_path,) = tmp_path.glob("*.log")
    segment = segment_path.read_bytes()
    journal.flush()
    for offset in range(len(segment)):
        delivered.clear()
        corrupt_segment = flip_bit(segment, offset, mask=1 << offset % 8)
        segment_path.write_bytes(corrupt_segment)
        journal.flush()
        lost_count = len(SAMPLE_IDS) - len(delivered)
        assert lost_count in (0, 1)
        assert all(scoring in map(make_scoring, SAMPLE_IDS) for scoring in delivered)
        assert read_quarantine(tmp_path, ".corrupt") == [corrupt_segment] * lost_count
        assert len(read_quarantine(tmp_path, ".txt")) == lost_count
        for path in tmp_path.glob("quarantine/*"):
            path.unlink()


@pytest.mark.parametrize(
    ("corrupt", "expected_ids", "report_count"),
    [
        (lambda data: data, "abcde", 0),
        (lambda data: flip_bit(data, 2), "abcde", 0),
        (lambda data: flip_bit(data, 20), "cde", 1),
        (lambda data: bytes(32) + data[32:], "cde", 1),
        (lambda data: data[:-3], "abc", 1),
    ],
    ids=["intact", "length", "payload", "zeroed", "truncated"],
)
def test_segment_of_released_format_is_recovered(tmp_path, caplog, corrupt, expected_ids, report_count):
    delivered = []
    journal = open_journal(tmp_path, delivered.extend)
    segment = b"".join(map(encode_released_frame, ["ab", "c", "de"]))
    (tmp_path / "1.log").write_bytes(corrupt(segment))
    journal.flush()
    assert get_sample_ids(delivered) == list(expected_ids)
    assert len(read_quarantine(tmp_path, ".txt")) == report_count
    assert [record.reason for record in caplog.records] == ["DATA_LOSS"] * report_count


@pytest.mark.parametrize(
    "error",
    [
        phenosift.InvalidInput("Too long.", "BAD_SAMPLE_ID"),
        phenosift.LimitExceeded("The message is too large."),
        phenosift.Error("Internal error."),
        OverflowError(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_rejected_record_is_quarantined_and_others_are_delivered(tmp_path, error):
    long_id, delivered = "x" * 100_000, []

    def deliver(scorings):
        if long_id in get_sample_ids(scorings):
            raise error
        delivered.extend(scorings)

    journal = open_journal(tmp_path, deliver)
    append_samples(journal, ["a", long_id, "b", "c"])
    journal.flush()
    assert get_sample_ids(delivered) == ["a", "b", "c"]
    assert not list(tmp_path.glob("*.log"))
    assert read_quarantine(tmp_path, ".log") == [encode_released_frame([long_id])]
    assert len(read_quarantine(tmp_path, ".txt")) == 1


@pytest.mark.parametrize(
    "error",
    [
        phenosift.Unavailable("Unavailable."),
        phenosift.PermissionDenied("Refused.", "ROLE_TOO_LOW"),
        phenosift.InvalidInput("Wrong address.", "WRONG_SERVICE"),
        phenosift.LimitExceeded("Overloaded.", "BUSY"),
    ],
    ids=lambda error: error.reason,
)
def test_receiver_failure_keeps_records_for_retry(tmp_path, error):
    errors, delivered = [error], []

    def deliver(scorings):
        if errors:
            raise errors.pop()
        delivered.extend(scorings)

    journal = open_journal(tmp_path, deliver)
    append_samples(journal, SAMPLE_IDS)
    with pytest.raises(type(error)):
        journal.flush()
    journal.flush()
    assert get_sample_ids(delivered) == SAMPLE_IDS
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_scorer_exports_its_losses(tmp_path):
    journal_directory = tmp_path / "scorer/selection"
    journal_directory.mkdir(parents=True)
    (journal_directory / "1.log").write_bytes(flip_bit(encode_released_frame("a"), 20))
    monitor = f"127.0.0.1:{find_free_port()}"
    with (
        ServerProcess(tmp_path, "selection") as owner,
        ServerProcess(tmp_path, "scorer", "--selection", owner.address, "--monitor", monitor),
    ):
        wait_until(
            lambda: 'phenosift_data_losses{service="selection"} 1.0' in fetch_url(monitor, "/metrics")[1]
        )
