"""Deleting the provisional dataset of a refused run."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from phenosift.core.errors import Conflict, Error
from phenosift.core.streams import CHUNK_BYTES
from phenosift_server.storage.database import Database
from phenosift_server.storage.datasets import Datasets

RETRY_WINDOW_SECONDS = 300.0
_MAX_UNLINKED_FILES = 16


@dataclass(frozen=True)
class _UnlinkedFile:
    file: BinaryIO
    size_bytes: int
    deadline: float


class SubmissionGuard:
    """Deletes a provisional dataset once each of its uploaders has had a run on it refused. Thread-safe.

    The unlinked file stays open for `RETRY_WINDOW_SECONDS`, so that a corrected or retried request can restore
    the dataset without a second upload. Nothing else can reach that file, and it does not survive the process.
    """

    def __init__(self, database: Database, datasets: Datasets) -> None:
        self._database = database
        self._datasets = datasets
        self._lock = threading.Lock()  # taken before the database's lock
        self._in_flight_counts: Counter[str] = Counter()
        self._refused_callers: defaultdict[str, set[str]] = defaultdict(set)
        self._unlinked_files: dict[str, _UnlinkedFile] = {}

    @contextmanager
    def track(self, dataset_name: str, caller: str) -> Iterator[None]:
        """Treat an exception in the block as the refusal of a run of `caller` on `dataset_name`. May be nested."""
        with self._lock:
            self._restore_dataset(dataset_name, caller)
            self._in_flight_counts[dataset_name] += 1
        try:
            yield
        except Exception:
            with self._lock:
                self._refused_callers[dataset_name].add(caller)
            raise
        finally:
            with self._lock:
                self._in_flight_counts -= Counter([dataset_name])
            with suppress(Error, OSError):  # on a full disk, the store's maintenance retries
                self.clean_up()

    def clean_up(self) -> None:
        """Apply the refusals of datasets that no submission is using, and close expired files."""
        with self._lock:
            for name, unlinked in list(self._unlinked_files.items()):
                if unlinked.deadline <= time.monotonic() or len(self._unlinked_files) > _MAX_UNLINKED_FILES:
                    self._unlinked_files.pop(name).file.close()
            for name in self._refused_callers.keys() - self._in_flight_counts.keys():
                self._apply_refusals(name, self._refused_callers[name])
                del self._refused_callers[name]

    def close(self) -> None:
        """Close all unlinked files."""
        with self._lock:
            while self._unlinked_files:
                self._unlinked_files.popitem()[1].file.close()

    def _apply_refusals(self, name: str, refused_callers: set[str]) -> None:
        with self._database.lock:
            uploaders = self._datasets.get_uploaders(name)
            if uploaders is None:
                return
            remaining_uploaders = [uploader for uploader in uploaders if uploader not in refused_callers]
            if not remaining_uploaders:
                self._delete_dataset(name)
            elif remaining_uploaders != uploaders:
                with self._database.open_transaction():
                    self._datasets.set_uploaders(name, remaining_uploaders)

    def _delete_dataset(self, name: str) -> None:
        path = self._datasets.files.get_path(name)
        if path.exists() and name not in self._unlinked_files:
            deadline = time.monotonic() + RETRY_WINDOW_SECONDS
            self._unlinked_files[name] = _UnlinkedFile(path.open("rb"), path.stat().st_size, deadline)
        with suppress(Conflict):  # an imported model refers to it
            self._datasets.delete(name)

    def _restore_dataset(self, name: str, caller: str) -> None:
        unlinked = self._unlinked_files.pop(name, None)
        if unlinked is not None:
            with unlinked.file as file, self._datasets.start_upload(unlinked.size_bytes) as upload:
                while chunk := file.read(CHUNK_BYTES):
                    upload.write(chunk)
                self._datasets.add(upload, caller)
