"""Receiving an Arrow stream into a draft file."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from phenosift.core import matrix
from phenosift.core.errors import LimitExceeded
from phenosift.core.files import sync_path
from phenosift_server.storage.files import require_space

_SYNC_INTERVAL_BYTES = 16 << 20


class Upload:
    """Writes up to `max_bytes` to `file`, and syncs in the background while more arrives or is validated."""

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        self.path = Path(file.name)
        self._file = file
        self._max_bytes = max_bytes
        self._synced_bytes = 0
        self._sync_executor = ThreadPoolExecutor(1, "phenosift-disk")  # its thread ends on garbage collection
        self._sync_futures: list[Future[None]] = []

    def write(self, data: bytes) -> None:
        """Append `data` to the stream.

        Raises:
            LimitExceeded: UPLOAD_TOO_LARGE or DISK_FULL.
        """
        if self._file.tell() + len(data) > self._max_bytes:
            raise LimitExceeded(
                f"A dataset may have at most {self._max_bytes >> 20:,} MiB.", "UPLOAD_TOO_LARGE"
            )
        require_space(self.path.parent, len(data))
        self._file.write(data)
        if self._file.tell() - self._synced_bytes >= _SYNC_INTERVAL_BYTES:
            self._start_sync()

    def finish(self) -> matrix.Summary:
        """Validate the complete stream, and return its hash and shape.

        Raises:
            InvalidInput: If the stream is not a valid matrix.
        """
        self._file.flush()
        self._start_sync()
        with pa.memory_map(str(self.path)) as source:
            summary = matrix.summarize_stream(source)
        for future in self._sync_futures:
            future.result()
        return summary

    def _start_sync(self) -> None:
        self._synced_bytes = self._file.tell()
        self._sync_futures.append(self._sync_executor.submit(sync_path, self.path))
