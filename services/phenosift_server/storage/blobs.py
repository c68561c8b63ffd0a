"""Content-addressed files beside the database: matrices and model files."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from phenosift.core.errors import Conflict, Error, format_list
from phenosift.core.files import sync_path
from phenosift.core.resource_name import ResourceName
from phenosift_server.storage.database import Database
from phenosift_server.storage.files import publish_file

_HASH_PATTERN = "[0-9a-f]" * 64
_TOMBSTONE_SUFFIX = ".doomed"  # part of the stored format

log = logging.getLogger(__name__)


class BlobStore:
    """One immutable file per row of `table`, named by the hash that ends the row's resource name."""

    def __init__(self, database: Database, table: str, directory_name: str, suffix: str) -> None:
        self.directory = database.path.with_name(directory_name)
        self._orphan_directory = database.path.with_name("set-aside")
        self._database = database
        self._table = table
        self._suffix = suffix
        self._pin_count = 0
        self.directory.mkdir(exist_ok=True)
        self._reconcile_with_table()

    def get_path(self, name: str) -> Path:
        """Return the path of the file of the resource `name`."""
        return self.directory / f"{ResourceName.parse(name).resource_id}{self._suffix}"

    def list_names(self) -> list[str]:
        """Return the resource names in the table."""
        return [row["name"] for row in self._database.fetch_rows(f"SELECT name FROM {self._table}")]

    @contextmanager
    def create_draft(self) -> Iterator[Path]:
        """Yield a path to write to, which is deleted afterwards unless it has been published."""
        draft_path = self.directory / f"{uuid.uuid4().hex}.draft"
        try:
            yield draft_path
        finally:
            draft_path.unlink(missing_ok=True)

    @contextmanager
    def publish_in_transaction(self, name: str, draft_path: Path) -> Iterator[None]:
        """Make `draft_path` the file of `name`, and open the transaction that inserts its row."""
        path = self.get_path(name)
        with self._database.lock:
            is_new = not path.exists()
            try:
                with self._database.open_transaction():
                    publish_file(draft_path, path)
                    yield
            except (Error, OSError):
                if is_new and name not in self.list_names():
                    path.unlink(missing_ok=True)
                raise

    def write_tombstone(self, name: str) -> None:
        """Mark the file of `name` before its row is deleted, so that it is removed even after a crash."""
        self.get_path(name).with_suffix(_TOMBSTONE_SUFFIX).touch()
        sync_path(self.directory)

    def collect_garbage(self) -> None:
        """Remove each file that has a tombstone and no row, unless the files are pinned."""
        with self._database.lock:
            if self._pin_count:
                return
            referenced_paths = self._list_referenced_paths()
            for tombstone in self.directory.glob(f"{_HASH_PATTERN}{_TOMBSTONE_SUFFIX}"):
                path = tombstone.with_suffix(self._suffix)
                if path not in referenced_paths:
                    self._remove_copies(path)
                tombstone.unlink()

    @contextmanager
    def pin_files(self) -> Iterator[None]:
        """Postpone the removal of files until the block ends."""
        with self._database.lock:
            self._pin_count += 1
        try:
            yield
        finally:
            with self._database.lock:
                self._pin_count -= 1
                self.collect_garbage()

    def require_unreferenced(self, name: str, referrer_query: str) -> None:
        """Check that the resource `name` can be deleted.

        Args:
            name: The resource's name.
            referrer_query: Selects the `name` of each resource that refers to `$1`.

        Raises:
            Conflict: STILL_REFERENCED.
        """
        referrers = sorted(row["name"] for row in self._database.fetch_rows(referrer_query, name))
        if referrers:
            raise Conflict(
                f"{name} is still used by {format_list(referrers, 4)}. Delete those first.",
                "STILL_REFERENCED",
            )

    def make_corruption_error(self, name: str) -> Conflict:
        """Return the DAMAGED_STORE error for the missing or corrupt file of `name`."""
        path = self.get_path(name)
        relative_path = path.relative_to(self.directory.parents[1])
        return Conflict(
            f"The workspace's file {relative_path} is {'corrupt' if path.exists() else 'missing'}. Upload or "
            f"import it again, copy the file of that name from an earlier backup, or delete {name} and "
            "the resources that refer to it.",
            "DAMAGED_STORE",
        )

    def _list_referenced_paths(self) -> set[Path]:
        return {self.get_path(name) for name in self.list_names()}

    def _remove_copies(self, path: Path) -> None:
        for copy_path in (path, self._orphan_directory / path.name):
            if copy_path.exists():
                copy_path.unlink()
                sync_path(copy_path.parent)

    def _reconcile_with_table(self) -> None:
        """Finish interrupted operations, and leave exactly the files that rows refer to.

        An older database file may have been put back, so orphaned files are moved rather than deleted.
        """
        for draft_path in self.directory.glob("*.draft"):
            draft_path.unlink()
        self.collect_garbage()
        referenced_paths = self._list_referenced_paths()
        existing_paths = set(self.directory.glob(f"{_HASH_PATTERN}{self._suffix}"))
        for path in sorted(existing_paths - referenced_paths):
            self._orphan_directory.mkdir(exist_ok=True)
            path.replace(self._orphan_directory / path.name)
            log.warning("No row refers to %s, so it was moved to %s.", path, self._orphan_directory)
        for path in referenced_paths - existing_paths:
            orphan_path = self._orphan_directory / path.name
            if orphan_path.exists():
                publish_file(orphan_path, path)
