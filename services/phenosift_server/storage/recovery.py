"""Detecting lost transactions, and recovering from a truncated or corrupt write-ahead log (WAL).

DuckDB silently ignores a WAL's unreadable tail, and refuses a WAL with a wrong checksum. So the number of
acknowledged commits is also recorded outside the database, and compared with the database's own at start-up.
"""

import bisect
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb

from phenosift.core.files import sync_path
from phenosift_server.storage.duckdb_file import DatabaseState, get_wal_path, read_state
from phenosift_server.storage.files import TEMPORARY_PREFIX
from phenosift_server.storage.quarantine import Quarantine

_COMMIT_COUNT_FILE = "commit-count"


def record_commit_count(database_path: Path, commit_count: int) -> None:
    """Record that `commit_count` transactions of the database are durable.

    The file is overwritten in place, which needs no free space. A stale value is too low and raises no false
    alarm, so the file is not synced and a failed write is ignored.
    """
    with suppress(OSError):
        descriptor = os.open(database_path.with_name(_COMMIT_COUNT_FILE), os.O_WRONLY | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(b"%020d\n" % commit_count)


def recover_database(path: Path, quarantine: Quarantine) -> DatabaseState:
    """Make a closed database readable, and report any acknowledged transactions that it has lost.

    Transactions after a corrupt WAL entry are not replayed: they address rows by position, so without their
    predecessors they would change the wrong rows.

    Args:
        path: The DuckDB file.
        quarantine: Receives the report and a copy of the WAL.

    Returns:
        The state of the recovered database.

    Raises:
        Conflict: NEWER_FORMAT. Nothing is changed.
        duckdb.Error: If the database cannot be read even without its WAL. Nothing is changed.
    """
    wal_path = get_wal_path(path)
    valid_wal_bytes = None
    try:
        state = read_state(path)
    except duckdb.Error as error:
        if isinstance(error, duckdb.OutOfMemoryException) or not wal_path.exists():
            raise
        valid_wal_bytes, state = _find_valid_wal_prefix(path)

    lost_count = _read_commit_count(path) - state.commit_count
    if lost_count > 0 or valid_wal_bytes is not None:
        quarantine.report_loss(
            f"{path.name} lacks its last {lost_count if lost_count > 0 else 'few'} transaction(s): its "
            "write-ahead log was truncated, corrupt or missing, or the file was replaced by an older one. "
            "Recent scoring records, runs, models and datasets may be missing, and aliases may point to "
            "earlier models.",
            wal_path.read_bytes() if wal_path.exists() else b"",
            ".wal",
        )
    if valid_wal_bytes is not None:
        os.truncate(wal_path, valid_wal_bytes)
        sync_path(wal_path)
    record_commit_count(path, state.commit_count)
    return state


def _read_commit_count(database_path: Path) -> int:
    try:
        return int(database_path.with_name(_COMMIT_COUNT_FILE).read_bytes())
    except (FileNotFoundError, ValueError):  # a new or restored store, or an unsynced file after a power loss
        return 0


def _find_valid_wal_prefix(path: Path) -> tuple[int, DatabaseState]:
    """Return the length of the longest WAL prefix that DuckDB accepts, and the state that it yields.

    A binary search with DuckDB as the judge needs no knowledge of the WAL's format.
    """
    wal = get_wal_path(path).read_bytes()
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=path.parent) as directory:
        trial_path = Path(directory, path.name)
        trial_path.hardlink_to(path)

        def replay_prefix(byte_count: int) -> DatabaseState:
            get_wal_path(trial_path).write_bytes(wal[:byte_count])
            return read_state(trial_path)

        def is_rejected(byte_count: int) -> bool:
            try:
                replay_prefix(byte_count)
            except duckdb.Error:
                return True
            return False

        valid_bytes = bisect.bisect_left(range(1, len(wal) + 1), True, key=is_rejected)
        return valid_bytes, replay_prefix(valid_bytes)
