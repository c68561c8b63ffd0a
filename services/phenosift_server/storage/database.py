"""One service's database: queries, transactions, copies, and erasure of deleted rows."""

import logging
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from phenosift.core.errors import Conflict, Error, InvalidInput, LimitExceeded, Unavailable
from phenosift.core.files import sync_path
from phenosift.core.streams import CHUNK_BYTES, split_chunks
from phenosift_server.storage.connection import SharedConnection
from phenosift_server.storage.duckdb_file import BLOCK_BYTES, clear_draft, create_database, get_wal_path
from phenosift_server.storage.files import publish_file, release_ballast, require_space
from phenosift_server.storage.migrations import LATEST_VERSION, apply_migrations
from phenosift_server.storage.quarantine import Quarantine
from phenosift_server.storage.recovery import record_commit_count, recover_database

Row = dict[str, Any]

_HEADER_BYTES = 3 * 4096  # the start of a DuckDB file, which every checkpoint changes
# After a failed checkpoint, DuckDB refuses all queries until it is reopened and has replayed its WAL.
_CONNECTION_ERRORS = (duckdb.FatalException, duckdb.ConnectionException)
_COUNT_COMMIT = """
    UPDATE store_state SET commit_count = commit_count + 1, is_erasure_pending = is_erasure_pending OR ?
"""

log = logging.getLogger(__name__)


def get_utc_now() -> datetime:
    """Return the current time as it is stored: in UTC, without a zone."""
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    """Creates or recovers the DuckDB file at `path`, and migrates it to `LATEST_VERSION`.

    Thread-safe: reads run concurrently, and writers are serialized by `lock`.

    Raises:
        Conflict: NEWER_FORMAT, or UNREADABLE_WORKSPACE if the file is locked or corrupt.
        InvalidInput: UNREADABLE_WORKSPACE, if DuckDB does not support the path.
    """

    def __init__(self, path: Path, quarantine: Quarantine) -> None:
        if "?" in str(path):  # DuckDB parses the rest as a URL query, and writes its WAL elsewhere
            raise InvalidInput(
                f"DuckDB cannot use {path}. Choose a path without '?'.", "UNREADABLE_WORKSPACE"
            )
        self.path = path
        self.lock = threading.RLock()
        self._quarantine = quarantine
        self._transaction_thread: int | None = None
        self._is_closed = False
        try:
            if not path.exists():
                create_database(path)
            state = recover_database(path, quarantine)
            self._connection = SharedConnection(path)
        except duckdb.Error as error:
            raise Conflict(
                f"Cannot open {path}; close any program that has it open. DuckDB reports: {error}",
                "UNREADABLE_WORKSPACE",
            ) from None
        self._commit_count = state.commit_count
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            clear_draft(path)
            if state.schema_version < LATEST_VERSION:
                with self.open_transaction(erase=True):  # also erases what earlier releases deleted
                    apply_migrations(self._connection.get_cursor(), state.schema_version)
            cleanup.pop_all()

    def close(self) -> None:
        """Close the database, after any transaction or read in progress."""
        with self.lock:
            self._is_closed = True
            self._connection.close()

    def is_in_place(self) -> bool:
        """Return False if the file was moved or replaced. DuckDB would then write to another store's WAL."""
        return self._connection.is_in_place()

    def require_in_place(self) -> None:
        """Check `is_in_place`.

        Raises:
            Conflict: STORE_MOVED.
        """
        if not self.is_in_place():
            raise Conflict(
                "The workspace was moved or replaced while in use. Restart the service.", "STORE_MOVED"
            )

    def get_size_bytes(self) -> int:
        """Return the combined size of the DuckDB file and its WAL."""
        with self.lock:
            return sum(path.stat().st_size for path in (self.path, get_wal_path(self.path)) if path.exists())

    def fetch_rows(self, query: str, *parameters: object, incoming: pa.Table | None = None) -> list[Row]:
        """Run a statement, inside this thread's transaction if it has one. A write must have one.

        Args:
            query: The SQL statement.
            parameters: The values of its placeholders.
            incoming: A table that the statement can read under the name `incoming`.

        Returns:
            The result's rows, by column name.
        """
        if self._transaction_thread == threading.get_ident():
            return self._execute(query, parameters, incoming)
        with suppress(Unavailable), self._translate_errors(), self._connection.hold_open():
            return self._execute(query, parameters, incoming)
        with self.lock, self._translate_errors():  # the first attempt has reopened the connection
            return self._execute(query, parameters, incoming)

    def insert_row(self, table: str, **row: object) -> None:
        """Insert one row, given by column name, into `table`."""
        placeholders = ", ".join("?" * len(row))
        self.fetch_rows(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})", *row.values())

    @contextmanager
    def open_transaction(self, *, is_deletion: bool = False, erase: bool = False) -> Iterator[None]:
        """Run the block as one transaction, which is durable when the block ends. Must not be nested.

        Args:
            is_deletion: Whether to free the ballast file's space if the disk is full.
            erase: Whether deleted rows must become unreadable in the files too. If the disk lacks the space
                for that, the commit still succeeds, and a later `erase_deleted_rows` completes the erasure.

        Raises:
            LimitExceeded: STORE_FULL or OUT_OF_MEMORY. The transaction was rolled back.
            Unavailable: STORE_REOPENED. The transaction was rolled back, and can be retried.
        """
        with self.lock:
            with self._translate_errors():
                if is_deletion:
                    release_ballast(self.path.parent)
                cursor = self._connection.get_cursor()
                cursor.begin()
                self._transaction_thread = threading.get_ident()
                try:
                    yield
                    cursor.execute(_COUNT_COMMIT, [erase])
                except BaseException:
                    cursor.rollback()
                    raise
                finally:
                    self._transaction_thread = None
            self._commit()
            if erase:
                with suppress(Error, OSError):  # the store's maintenance retries, and logs the failure
                    self.erase_deleted_rows()

    def erase_deleted_rows(self) -> None:
        """Complete a pending erasure by replacing the file with a copy, since DuckDB never wipes deleted rows.

        Raises:
            LimitExceeded: If the disk lacks space for the copy.
        """
        with self.lock:
            if not self._read_state()["is_erasure_pending"]:
                return
            require_space(self.path.parent, self.get_size_bytes(), reserved_bytes=0)
            try:
                draft_path = clear_draft(self.path)
                self.write_copy(draft_path)
                shutil.copymode(self.path, draft_path)
                self.require_in_place()
                with self._translate_errors(), self._connection.disconnect():
                    # Closing checkpoints and deletes the WAL, which would not match the new file.
                    if get_wal_path(self.path).exists():
                        raise LimitExceeded("The database could not be checkpointed.", "STORE_FULL")
                    sync_path(self.path.parent)
                    publish_file(draft_path, self.path)
            finally:
                clear_draft(self.path)

    def erase_quarantined_copies(self, text: str) -> None:
        """Delete the quarantined files that contain `text`, which identifies rows that are being erased."""
        self._quarantine.erase_files_containing(text)

    def write_copy(self, destination_path: Path) -> None:
        """Write a consistent copy of the live rows to a new DuckDB file. Writers wait meanwhile."""
        quoted_path = str(destination_path).replace("'", "''")
        with self.lock, self._translate_errors():
            cursor = self._connection.get_cursor()
            cursor.execute(f"ATTACH '{quoted_path}' AS snapshot (BLOCK_SIZE {BLOCK_BYTES})")
            try:
                cursor.execute(f'COPY FROM DATABASE "{self.path.stem}" TO snapshot')
                cursor.execute("UPDATE snapshot.store_state SET is_erasure_pending = false")
                cursor.execute("CHECKPOINT snapshot")  # unlike DETACH, this reports a failure
            finally:
                cursor.execute("DETACH snapshot")

    def stream_files(self) -> Iterator[tuple[str, bytes]]:
        """Return the DuckDB file and its WAL as of this call, as (file name, chunk). Needs no disk space.

        Raises:
            Unavailable: SNAPSHOT_CHANGED, from the iterator, if a checkpoint has changed the file since.
        """
        wal_path = get_wal_path(self.path)
        with self.lock:
            header = self._connection.read_file(0, _HEADER_BYTES)
            wal = wal_path.read_bytes() if wal_path.exists() else b""

        def generate_chunks() -> Iterator[tuple[str, bytes]]:
            offset = 0
            while chunk := self._connection.read_file(offset, CHUNK_BYTES):
                yield self.path.name, chunk
                offset += len(chunk)
            if self._connection.read_file(0, _HEADER_BYTES) != header:
                raise Unavailable("The database changed during the backup. Try again.", "SNAPSHOT_CHANGED")
            for chunk in split_chunks(wal):
                yield wal_path.name, chunk

        return generate_chunks()

    def _execute(self, query: str, parameters: tuple[object, ...], incoming: pa.Table | None) -> list[Row]:
        cursor = self._connection.get_cursor()
        if incoming is not None:
            cursor.register("incoming", incoming)
        cursor.execute(query, parameters)
        column_names = [column[0] for column in cursor.description]
        rows = [dict(zip(column_names, values, strict=True)) for values in cursor.fetchall()]
        if incoming is not None:
            cursor.unregister("incoming")
        return rows

    def _read_state(self) -> Row:
        return self.fetch_rows("FROM store_state")[0]

    def _commit(self) -> None:
        try:
            with self._translate_errors():
                self._connection.get_cursor().commit()
        except Unavailable:
            # If only the checkpoint after the commit failed, the transaction is durable.
            if self._read_state()["commit_count"] == self._commit_count:
                raise
        self._commit_count += 1
        record_commit_count(self.path, self._commit_count)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        self.require_in_place()
        try:
            yield
        except _CONNECTION_ERRORS as error:
            self._reopen()
            raise Unavailable(f"The store is being reopened: {error}", "STORE_REOPENED") from error
        except duckdb.OutOfMemoryException as error:
            raise LimitExceeded("The database ran out of memory.", "OUT_OF_MEMORY") from error
        except (duckdb.IOException, duckdb.TransactionException) as error:
            raise LimitExceeded(f"The store cannot be written: {error}", "STORE_FULL") from error

    def _reopen(self) -> None:
        # If reconnecting fails, the next use of the closed connection tries again.
        with self.lock, suppress(duckdb.Error):
            if self.is_in_place() and not self._is_closed:
                with self._connection.disconnect():
                    log.warning("Reopening %s after a failed write.", self.path)
