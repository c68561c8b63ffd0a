"""An append-only log of scoring records, so that Classify waits for no database or network."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from phenosift.core.errors import Error, InvalidInput, LimitExceeded, NotFound
from phenosift.core.files import sync_descriptor, sync_path
from phenosift.v1.scoring_pb2 import RecordScoringsRequest, Scoring
from phenosift_server.storage.files import is_disk_full
from phenosift_server.storage.frames import decode_frames, encode_frames
from phenosift_server.storage.periodic import PeriodicTask
from phenosift_server.storage.quarantine import Quarantine

SEGMENT_SUFFIX = ".log"
_DELIVERY_INTERVAL_SECONDS = 1.0
_BATCH_SIZE = 5000
# A smaller batch cannot exceed a size limit, so a LimitExceeded error is about the receiver's load.
_SMALL_BATCH_BYTES = 64 << 10


class Journal:
    """Keeps scoring records on disk until a background thread has delivered them. Thread-safe.

    Args:
        directory: Holds the segment files.
        deliver: Stores a batch of records, ignoring duplicates.
        quarantine: Receives corrupt segments and rejected records; by default, one inside `directory`.
    """

    def __init__(
        self,
        directory: Path,
        deliver: Callable[[Sequence[Scoring]], object],
        quarantine: Quarantine | None = None,
    ) -> None:
        directory.mkdir(exist_ok=True)
        self.quarantine = quarantine or Quarantine(directory)
        self._directory = directory
        self._deliver = deliver
        self._segment: BinaryIO | None = None
        self._is_stalled = False
        self._append_lock = threading.Lock()
        self._delivery_lock = threading.Lock()
        self._delivery = PeriodicTask(
            f"Delivery of the scoring records in {directory}",
            self._deliver_segments,
            _DELIVERY_INTERVAL_SECONDS,
        )

    def append(self, records: RecordScoringsRequest) -> None:
        """Append `records`, which are durable when this returns.

        Raises:
            OSError: If the disk is full or fails.
        """
        frames = encode_frames(records.scorings)
        with self._append_lock:
            descriptor = os.dup(self._write_frames(frames))
        try:
            sync_descriptor(descriptor)  # outside the lock, so that concurrent requests share the wait
        finally:
            os.close(descriptor)

    def flush(self) -> None:
        """Deliver all appended records. If the receiver's disk is full, they remain in `read_backlog`.

        Raises:
            Error: Any other failure of `deliver` that is not the fault of a record.
        """
        try:
            self._deliver_segments()
        except (Error, OSError) as error:
            if not is_disk_full(error):
                raise

    def read_backlog(self) -> list[Scoring]:
        """Return the undelivered records if the last delivery failed, and otherwise none."""
        if not self._is_stalled:
            return []
        with self._delivery_lock:
            segments = [decode_frames(path.read_bytes()) for path in self._list_segments()]
        return [scoring for segment in segments for scoring in segment.scorings]

    def close(self) -> None:
        """Attempt a last delivery, and stop the background thread."""
        self._delivery.close()

    def _write_frames(self, frames: bytes) -> int:
        """Write all of `frames` or none, and return the segment's descriptor."""
        if self._segment is None:
            path = self._directory / f"{time.time_ns():020}{SEGMENT_SUFFIX}"
            path.touch(mode=0o600, exist_ok=False)
            sync_path(self._directory)
            self._segment = path.open("ab", buffering=0)
        segment = self._segment
        initial_size = segment.tell()
        remaining = memoryview(frames)
        try:
            while remaining:
                remaining = remaining[segment.write(remaining) :]
        except OSError:
            with suppress(OSError):
                segment.truncate(initial_size)  # a partial frame would be reported as a loss
            self._close_segment()
            raise
        return segment.fileno()

    def _close_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment is not None:
            segment.close()

    def _list_segments(self) -> list[Path]:
        return sorted(self._directory.glob(f"*{SEGMENT_SUFFIX}"))

    def _deliver_segments(self) -> None:
        with self._delivery_lock:
            # Listed outside the append lock, and first, so that none of these segments is still open below.
            paths = set(self._list_segments())
            with self._append_lock:
                if self._segment is not None:
                    paths.add(Path(self._segment.name))
                self._close_segment()
            try:
                for path in sorted(paths):
                    self._deliver_segment(path)
            except Exception:
                self._is_stalled = True
                raise
            self._is_stalled = False

    def _deliver_segment(self, path: Path) -> None:
        data = path.read_bytes()
        segment = decode_frames(data)
        rejected: list[tuple[Scoring, str]] = []
        for start in range(0, len(segment.scorings), _BATCH_SIZE):
            rejected += self._deliver_batch(segment.scorings[start : start + _BATCH_SIZE])
        if segment.corrupt_byte_count:
            self.quarantine.report_loss(
                f"{segment.corrupt_byte_count:,} of the {len(data):,} bytes of the scoring journal {path.name} "
                f"are corrupt or truncated. {len(segment.scorings):,} record(s) were recovered from the rest.",
                data,
                ".corrupt",
            )
        if rejected:
            reasons = ", ".join(sorted({reason for _, reason in rejected}))
            self.quarantine.report_loss(
                f"{len(rejected):,} scoring record(s) were rejected by their service ({reasons}).",
                encode_frames(scoring for scoring, _ in rejected),
                SEGMENT_SUFFIX,
            )
        path.unlink()
        sync_path(self._directory)  # or a power loss could bring back records that were deleted since

    def _deliver_batch(self, batch: Sequence[Scoring]) -> list[tuple[Scoring, str]]:
        """Deliver `batch`, bisecting it on rejection. Return the rejected records, with the reasons."""
        try:
            self._deliver(batch)
        except Exception as error:
            if not _is_rejection(error, batch):
                raise
            if len(batch) == 1:
                return [(batch[0], error.reason if isinstance(error, Error) else type(error).__name__)]
            middle = len(batch) // 2
            return self._deliver_batch(batch[:middle]) + self._deliver_batch(batch[middle:])
        return []


def _is_rejection(error: Exception, batch: Sequence[Scoring]) -> bool:
    """Return whether the content of `batch` caused `error`, so that a retry would fail too."""
    if isinstance(error, OSError | MemoryError) or is_disk_full(error):
        return False
    if isinstance(error, LimitExceeded):
        batch_bytes = sum(scoring.ByteSize() for scoring in batch)
        return error.reason != "BUSY" and batch_bytes > _SMALL_BATCH_BYTES
    if isinstance(error, InvalidInput | NotFound):
        return error.reason != "WRONG_SERVICE"
    return not isinstance(error, Error) or error.code == "INTERNAL"
