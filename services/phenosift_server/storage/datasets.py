"""Datasets: one row each, and the Arrow stream in a file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from phenosift.core import matrix
from phenosift.core.errors import Conflict, InvalidInput, NotFound, format_list
from phenosift.core.resource_name import ResourceName
from phenosift.v1.datasets_pb2 import Dataset, ListDatasetsResponse
from phenosift_server.storage.blobs import BlobStore
from phenosift_server.storage.database import Database, Row, get_utc_now
from phenosift_server.storage.paging import fetch_page
from phenosift_server.storage.upload import Upload

_SELECT_REFERRERS = (
    "SELECT name FROM runs WHERE dataset = $1 UNION SELECT name FROM models WHERE dataset = $1"
)


class Datasets:
    """The `datasets` table and its files.

    A new dataset is provisional: it records its uploaders, and `SubmissionGuard` deletes it once each of them
    has had a run on it refused. `make_permanent` ends that state.
    """

    def __init__(self, service: str, database: Database) -> None:
        self._service = service
        self._database = database
        self.files = BlobStore(database, "datasets", "matrices", ".arrows")

    @contextmanager
    def start_upload(self, max_bytes: int) -> Iterator[Upload]:
        """Yield an upload of at most `max_bytes`, which is discarded unless it is passed to `add`."""
        with self.files.create_draft() as draft_path, draft_path.open("wb") as file:
            yield Upload(file, max_bytes)

    def add(self, upload: Upload, uploader: str | None) -> Dataset:
        """Store a complete upload. If the dataset exists, its file is replaced only if it is corrupt.

        Args:
            upload: From `start_upload`.
            uploader: The caller's name, or None for a copy that the service fetched for a run.

        Returns:
            The new or existing dataset.

        Raises:
            InvalidInput: If the upload is not a valid matrix.
        """
        summary = upload.finish()
        name = str(ResourceName(self._service, "datasets", summary.hash))
        with suppress(NotFound, Conflict), self.open_stream(name), self._database.lock:
            self._add_uploader(name, uploader)
            return self.get(name)
        size_bytes = upload.path.stat().st_size
        with self._database.lock:
            with self.files.publish_in_transaction(name, upload.path):
                update = "UPDATE datasets SET size_bytes = ? WHERE name = ? RETURNING 1"
                is_new = not self._database.fetch_rows(update, size_bytes, name)
                if is_new:
                    self._database.insert_row(
                        "datasets",
                        name=name,
                        sample_count=summary.sample_count,
                        gene_count=summary.gene_count,
                        size_bytes=size_bytes,
                        create_time=get_utc_now(),
                        uploaders=[] if uploader is None else [uploader],
                    )
            if not is_new:
                self._add_uploader(name, uploader)
            return self.get(name)

    def get(self, name: str) -> Dataset:
        """Return the description of the dataset `name`.

        Raises:
            NotFound: DATASET_NOT_FOUND.
        """
        rows = self._database.fetch_rows("FROM datasets WHERE name = ?", name)
        if rows:
            return _to_message(rows[0])
        message = f"There is no dataset {format_list([name])} in {self._service}."
        if not name.startswith(self._service):
            message += f" Each service has its own: upload it to {self._service}."
        raise NotFound(message, "DATASET_NOT_FOUND")

    def get_uploaders(self, name: str) -> list[str] | None:
        """Return the uploaders of the dataset `name`, or None if it is permanent or does not exist."""
        rows = self._database.fetch_rows("SELECT uploaders FROM datasets WHERE name = ?", name)
        return rows[0]["uploaders"] if rows else None

    def set_uploaders(self, name: str, uploaders: list[str] | None) -> None:
        """Set the uploaders of the dataset `name`, inside the caller's transaction. None makes it permanent."""
        self._database.fetch_rows("UPDATE datasets SET uploaders = ? WHERE name = ?", uploaders, name)

    def make_permanent(self, name: str) -> None:
        """Keep the dataset `name`, if it exists, until it is deleted explicitly."""
        if self.get_uploaders(name) is not None:
            with self._database.open_transaction():
                self.set_uploaders(name, None)

    @contextmanager
    def open_stream(self, name: str) -> Iterator[pa.NativeFile]:
        """Yield the verified Arrow stream of `name`, which stays readable if the dataset is deleted.

        Raises:
            Conflict: DAMAGED_STORE.
            NotFound: DATASET_NOT_FOUND.
        """
        with self._database.lock:
            source = self._open_file(self.get(name).name)
        with source:
            self._verify_stream(name, source)
            yield source

    def load(self, dataset: Dataset) -> matrix.Matrix:
        """Return the matrix of `dataset`. Raises the errors of `open_stream`."""
        with self.open_stream(dataset.name) as source:
            return matrix.load(source, dataset.sample_count)

    def verify_file(self, name: str) -> None:
        """Check the file of the dataset `name` against its hash.

        Raises:
            Conflict: DAMAGED_STORE.
        """
        with self._open_file(name) as source:
            self._verify_stream(name, source)

    def list_page(self, page_size: int, page_token: str) -> ListDatasetsResponse:
        """Return a page of datasets. See `fetch_page`."""
        rows, next_page_token = fetch_page(self._database, "FROM datasets", page_size, page_token)
        return ListDatasetsResponse(datasets=map(_to_message, rows), next_page_token=next_page_token)

    def delete(self, name: str) -> None:
        """Delete the dataset `name` and its file.

        Raises:
            Conflict: STILL_REFERENCED.
            NotFound: DATASET_NOT_FOUND.
        """
        with self._database.lock:
            with self._database.open_transaction(is_deletion=True):
                self.files.require_unreferenced(self.get(name).name, _SELECT_REFERRERS)
                self.files.write_tombstone(name)
                self._database.fetch_rows("DELETE FROM datasets WHERE name = ?", name)
            self.files.collect_garbage()

    def _add_uploader(self, name: str, uploader: str | None) -> None:
        uploaders = self.get_uploaders(name)
        if uploader is not None and uploaders is not None and uploader not in uploaders:
            with self._database.open_transaction():
                self.set_uploaders(name, [*uploaders, uploader])

    def _open_file(self, name: str) -> pa.NativeFile:
        try:
            return pa.OSFile(str(self.files.get_path(name)))
        except FileNotFoundError:
            raise self.files.make_corruption_error(name) from None

    def _verify_stream(self, name: str, source: pa.NativeFile) -> None:
        with suppress(InvalidInput, OSError):
            if matrix.summarize_stream(source).hash == ResourceName.parse(name).resource_id:
                source.seek(0)
                return
        raise self.files.make_corruption_error(name)


def _to_message(row: Row) -> Dataset:
    return Dataset(**{field: row[field] for field in Dataset.DESCRIPTOR.fields_by_name})
