"""A DuckDB connection that threads share, and that can be reopened while they read."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from phenosift_server.storage.duckdb_file import connect_database

Cursor = duckdb.DuckDBPyConnection


class SharedConnection:
    """Gives each thread its own cursor. The caller serializes writes with `disconnect` and `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread_state = threading.local()
        self._reconnect_lock = threading.RLock()
        self._readers_changed = threading.Condition()
        self._reader_count = 0
        self._connect()

    def get_cursor(self) -> Cursor:
        """Return this thread's cursor."""
        state = self._thread_state
        if getattr(state, "connection", None) is not self._connection:
            state.cursor = self._connection.cursor()
            state.connection = self._connection
        cursor: Cursor = state.cursor
        return cursor

    def is_in_place(self) -> bool:
        """Return whether the path still names the file that is open."""
        if self._is_same_file():
            return True
        with self._reconnect_lock:  # `disconnect` may be replacing the file
            return self._is_same_file()

    def read_file(self, offset: int, size_bytes: int) -> bytes:
        """Return up to `size_bytes` bytes of the DuckDB file, from `offset`."""
        with self._reconnect_lock:
            return os.pread(self._file.fileno(), size_bytes, offset)

    @contextmanager
    def hold_open(self) -> Iterator[None]:
        """Keep the connection open during a read. Must not be nested."""
        with self._reconnect_lock, self._readers_changed:
            self._reader_count += 1
        try:
            yield
        finally:
            with self._readers_changed:
                self._reader_count -= 1
                self._readers_changed.notify_all()

    @contextmanager
    def disconnect(self) -> Iterator[None]:
        """Close the connection for the duration of the block, while readers wait."""
        with self._reconnect_lock:
            self.close()
            try:
                yield
            finally:
                self._connect()

    def close(self) -> None:
        """Wait for the readers, and close the connection."""
        with self._reconnect_lock, self._readers_changed:
            self._readers_changed.wait_for(lambda: self._reader_count == 0)
            if not self._is_same_file():  # a checkpoint would delete the WAL of the store now at this path
                with suppress(duckdb.Error):
                    self._connection.execute("PRAGMA disable_checkpoint_on_shutdown")
            self._connection.close()
            self._file.close()

    def _connect(self) -> None:
        self._file_status = self._path.stat()
        self._connection = connect_database(self._path)
        # Closing any descriptor of the file drops DuckDB's POSIX lock, so this one stays open.
        self._file = self._path.open("rb", buffering=0)

    def _is_same_file(self) -> bool:
        try:
            return os.path.samestat(self._path.stat(), self._file_status)
        except FileNotFoundError:
            return False
