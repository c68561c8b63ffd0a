"""Creating, opening and inspecting a store's DuckDB file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from phenosift.core.errors import Conflict
from phenosift_server.storage.files import publish_file
from phenosift_server.storage.migrations import LATEST_VERSION, apply_migrations

BLOCK_BYTES = 16384  # small blocks keep the file of a small study small
_CONFIG: dict[str, Any] = {
    "storage_compatibility_version": "v1.4.0",
    "autoinstall_known_extensions": False,
    "default_block_size": BLOCK_BYTES,
    "fsync_mode": "FULL",  # F_FULLFSYNC on macOS
    "python_enable_replacements": False,
    "threads": 1,  # queries are small, and runs need the cores
    "memory_limit": "1GiB",
}


@dataclass(frozen=True)
class DatabaseState:
    """The schema version and the number of committed transactions, after replaying the WAL."""

    schema_version: int
    commit_count: int


def connect_database(path: Path, *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """Return a connection to the DuckDB file at `path`, with the store's settings."""
    return duckdb.connect(path, read_only=read_only, config=_CONFIG)


def get_wal_path(path: Path) -> Path:
    """Return the path of the write-ahead log (WAL) of the DuckDB file at `path`."""
    return path.with_name(f"{path.name}.wal")


def clear_draft(path: Path) -> Path:
    """Delete any draft of the DuckDB file at `path`, with its WAL, and return the draft's path."""
    draft_path = path.with_suffix(".draft")
    draft_path.unlink(missing_ok=True)
    get_wal_path(draft_path).unlink(missing_ok=True)
    return draft_path


def create_database(path: Path) -> None:
    """Atomically create a DuckDB file with the latest schema at `path`."""
    draft_path = clear_draft(path)
    with connect_database(draft_path) as connection:
        connection.begin()
        apply_migrations(connection, current_version=0)
        connection.commit()
        connection.execute("CHECKPOINT")  # unlike closing, this reports a failure
    publish_file(draft_path, path)


def read_state(path: Path) -> DatabaseState:
    """Return the state of the DuckDB file at `path`, without writing to it.

    Raises:
        Conflict: NEWER_FORMAT, if a later release wrote the schema.
        duckdb.Error: If the file or its WAL is locked or corrupt.
    """
    with connect_database(path, read_only=True) as connection:
        ((version,),) = connection.execute("SELECT max(version) FROM schema_version").fetchall()
        if version > LATEST_VERSION:
            raise Conflict(
                f"{path} has schema version {version}, and this phenosift reads up to {LATEST_VERSION}. "
                "Upgrade phenosift to open it.",
                "NEWER_FORMAT",
            )
        if version == 1:  # which did not count commits
            return DatabaseState(version, commit_count=0)
        ((commit_count,),) = connection.execute("SELECT commit_count FROM store_state").fetchall()
        return DatabaseState(version, commit_count)
