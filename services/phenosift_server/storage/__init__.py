"""One service's persistent state: a DuckDB file, with matrices, model files and a journal beside it."""

import shutil
import tempfile
import uuid
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from phenosift.core.backup_format import CHECKSUMS_FILE
from phenosift.core.errors import Conflict, format_list
from phenosift.core.streams import CHUNK_BYTES, split_chunks
from phenosift_server.storage.aliases import Aliases
from phenosift_server.storage.database import Database
from phenosift_server.storage.datasets import Datasets
from phenosift_server.storage.files import (
    TEMPORARY_PREFIX,
    DirectoryLock,
    create_ballast,
    has_space,
    write_atomically,
)
from phenosift_server.storage.frames import encode_frames
from phenosift_server.storage.journal import SEGMENT_SUFFIX, Journal
from phenosift_server.storage.models import Models
from phenosift_server.storage.periodic import PeriodicTask
from phenosift_server.storage.quarantine import Quarantine
from phenosift_server.storage.runs import Runs
from phenosift_server.storage.scorings import Scorings
from phenosift_server.storage.submissions import SubmissionGuard

_JOURNAL_DIRECTORY = "journal"
_IDENTITY_FILE = "identity"
_MAINTENANCE_INTERVAL_SECONDS = 5.0
_PROBE_BYTES = 4096


class Store:
    """Opens or creates the store of `service` in `workspace`.

    One process owns a store, and any of its threads may use it. A write is durable when it returns.

    Raises:
        Conflict: WORKSPACE_IN_USE, IS_A_BACKUP, FOLDER_EXISTS, UNREADABLE_WORKSPACE or NEWER_FORMAT.
    """

    def __init__(self, workspace: Path, service: str) -> None:
        self.directory = workspace / service
        with ExitStack() as resources:
            resources.callback(DirectoryLock(self.directory).release)
            if (self.directory / CHECKSUMS_FILE).exists():
                raise Conflict(
                    f"{workspace} is a backup, which opening would modify. Use `phenosift restore` to make a "
                    "workspace from it.",
                    "IS_A_BACKUP",
                )
            database_path = self.directory / f"{service}.duckdb"
            if not database_path.exists():
                _claim_directory(database_path)
            self.quarantine = Quarantine(self.directory)
            self.database = Database(database_path, self.quarantine)
            resources.callback(self.database.close)
            for temporary_directory in self.directory.glob(f"{TEMPORARY_PREFIX}*"):
                shutil.rmtree(temporary_directory)
            self.read_identity()  # created now, because a backup may be taken when the disk is full
            create_ballast(self.directory)

            self.datasets = Datasets(service, self.database)
            self.models = Models(self.database)
            self.aliases = Aliases(service, self.database, self.models)
            self.runs = Runs(service, self.database, self.datasets, self.models)
            self.submissions = SubmissionGuard(self.database, self.datasets)
            resources.callback(self.submissions.close)
            self.scorings = Scorings(self.database, lambda: self.journal.read_backlog())
            self.journal = Journal(self.directory / _JOURNAL_DIRECTORY, self.scorings.add, self.quarantine)
            resources.callback(self.journal.close)
            maintenance = PeriodicTask(
                f"Erasure of deleted data in {self.directory}",
                self.run_maintenance,
                _MAINTENANCE_INTERVAL_SECONDS,
            )
            resources.callback(maintenance.close)
            self.close = resources.pop_all().close

    def is_writable(self) -> bool:
        """Return whether the store accepts uploads, runs and scoring records."""
        try:
            if not (self.database.is_in_place() and has_space(self.directory, 0)):
                return False
            # Free space says nothing about quotas, inodes or a read-only remount.
            with tempfile.TemporaryFile(dir=self.directory) as probe_file:
                probe_file.write(bytes(_PROBE_BYTES))
        except OSError:
            return False
        return True

    def run_maintenance(self) -> None:
        """Complete the deletions that a full disk or a crash has postponed, and replace the ballast."""
        self.submissions.clean_up()
        self.database.erase_deleted_rows()
        create_ballast(self.directory)

    def read_identity(self) -> bytes:
        """Return what distinguishes this store from its copies: a random id that no backup holds, and the path."""
        path = self.directory / _IDENTITY_FILE
        with self.database.lock:
            if not path.exists():
                write_atomically(path, f"{uuid.uuid4().hex}\n".encode())
        return path.read_bytes() + bytes(self.directory.resolve()) + b"\n"

    def stream_snapshot(self) -> Generator[tuple[str, bytes]]:
        """Yield a consistent copy of the store as (relative path, chunk). Works on a full disk.

        Raises:
            Conflict: DAMAGED_STORE, if a matrix or model file does not match its hash.
            Unavailable: SNAPSHOT_CHANGED; the caller should retry.
        """
        self.journal.flush()
        # Read first: a record may be in both copies, but not in neither.
        backlog = self.journal.read_backlog()
        with ExitStack() as resources:
            with self.database.lock:
                database_chunks = self._snapshot_database(resources)
                stored_files = []
                for table in (self.datasets, self.models):
                    resources.enter_context(table.files.pin_files())
                    stored_files += [(table, name) for name in table.files.list_names()]
            yield from database_chunks
            for table, name in stored_files:
                table.verify_file(name)
                yield from _stream_file(table.files.get_path(name), self.directory)
        for chunk in split_chunks(encode_frames(backlog)):
            yield f"{_JOURNAL_DIRECTORY}/0{SEGMENT_SUFFIX}", chunk
        for report_path in self.quarantine.read_reports():
            yield from _stream_file(report_path, self.directory)

    def _snapshot_database(self, resources: ExitStack) -> Iterator[tuple[str, bytes]]:
        """Prefer a logical copy, which verifies every row that it reads, but needs disk space."""
        if not (self.is_writable() and has_space(self.directory, self.database.get_size_bytes())):
            return self.database.stream_files()
        directory = resources.enter_context(
            tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=self.directory)
        )
        copy_path = Path(directory, self.database.path.name)
        self.database.write_copy(copy_path)
        return _stream_file(copy_path, copy_path.parent)


def _stream_file(path: Path, base_directory: Path) -> Iterator[tuple[str, bytes]]:
    relative_path = path.relative_to(base_directory).as_posix()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield relative_path, chunk


def _claim_directory(database_path: Path) -> None:
    """Prepare a directory for a new store, unless it holds the remains of an old store or unrelated files."""
    directory = database_path.parent
    entry_names = sorted(path.name for path in directory.iterdir())
    unexpected_names = [name for name in entry_names if name != "lost+found" and ".draft" not in name]
    if "matrices" in unexpected_names:
        raise Conflict(
            f"{database_path} is missing. Put it back, or restore a backup.", "UNREADABLE_WORKSPACE"
        )
    if unexpected_names:
        raise Conflict(
            f"{directory} is not a store, and contains {format_list(unexpected_names, 3)}. Choose another workspace.",
            "FOLDER_EXISTS",
        )
    with suppress(PermissionError):  # a mounted volume belongs to its administrator
        directory.chmod(0o700)
