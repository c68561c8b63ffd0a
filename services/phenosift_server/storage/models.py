"""Models: the model file, and a copy of its main tables for SQL queries."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from google.protobuf import json_format
from google.protobuf.message import Message

from phenosift.core import modelfile
from phenosift.core.errors import InvalidInput, NotFound, format_list
from phenosift.v1.models_pb2 import ListModelsResponse, Model
from phenosift.v1.results_pb2 import Contrast, Findings
from phenosift_server.storage.blobs import BlobStore
from phenosift_server.storage.database import Database, Row, get_utc_now
from phenosift_server.storage.paging import fetch_page

_QUERYABLE_TABLES = ("genes", "patterns", "held_out")
_SELECT_REFERRERS = (
    "SELECT name FROM runs WHERE model = $1 UNION SELECT name FROM alias_moves WHERE model = $1"
)
_SELECT_GENES = """
    SELECT sequence, name,
           coalesce(json_extract_string(summary, '$.findings.gene_count')::INTEGER, 0) AS gene_count,
           json_extract_string(summary, '$.findings.contrasts[*].genes[*]') AS genes
    FROM models WHERE sequence > ? ORDER BY sequence
"""


class Models:
    """The `models` table and its files. Methods take canonical names, not aliases."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.files = BlobStore(database, "models", "models", ".phenosift")
        self._names = set(self.files.list_names())  # cached, since every Classify call checks one
        self._selected_genes: dict[str, Findings] = {}
        self._last_indexed_sequence = -1
        self._index_lock = threading.Lock()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def require_exists(self, name: str) -> None:
        """Check that the model `name` is stored.

        Raises:
            NotFound: MODEL_NOT_FOUND.
        """
        if name not in self:
            raise _make_not_found_error(name)

    @contextmanager
    def add_in_transaction(self, model_file: modelfile.ModelFile) -> Iterator[None]:
        """Store `model_file` in one transaction with the caller's block. This repairs a corrupt copy."""
        name = model_file.model.name
        with self.files.create_draft() as draft_path, self._database.lock:
            draft_path.write_bytes(model_file.data)
            with self.files.publish_in_transaction(name, draft_path):
                if name not in self:
                    self._insert_model(model_file)
                yield
            self._names.add(name)

    def get(self, name: str) -> Model:
        """Return the summary of the model `name`.

        Raises:
            NotFound: MODEL_NOT_FOUND.
        """
        rows = self._database.fetch_rows("FROM models WHERE name = ?", name)
        if not rows:
            raise _make_not_found_error(name)
        return _to_message(rows[0])

    def list_selected_genes(self, min_gene_count: int) -> list[tuple[str, Findings]]:
        """Return the name and findings of each model of a matrix with `min_gene_count` or more genes, newest first.

        The findings hold only `gene_count` and one contrast with all selected genes. Each row is parsed once.
        """
        with self._index_lock:  # not the database's, which a backup or an erasure holds for seconds
            for row in self._database.fetch_rows(_SELECT_GENES, self._last_indexed_sequence):
                findings = Findings(gene_count=row["gene_count"], contrasts=[Contrast(genes=row["genes"])])
                self._selected_genes[row["name"]] = findings
                self._last_indexed_sequence = row["sequence"]
        newest_first = reversed(self._selected_genes.copy().items())
        return [(name, findings) for name, findings in newest_first if findings.gene_count >= min_gene_count]

    def read(self, name: str) -> bytes:
        """Return the verified file of the model `name`.

        Raises:
            Conflict: DAMAGED_STORE.
            NotFound: MODEL_NOT_FOUND.
        """
        self.require_exists(name)
        try:
            return self.verify_file(name)
        finally:
            self.require_exists(name)  # a concurrent deletion is not corruption

    def verify_file(self, name: str) -> bytes:
        """Check the file of the model `name` against its hash, and return its content.

        Raises:
            Conflict: DAMAGED_STORE.
        """
        with suppress(InvalidInput, OSError):
            data = self.files.get_path(name).read_bytes()
            if modelfile.unpack(data).model.name == name:
                return data
        raise self.files.make_corruption_error(name)

    def list_page(self, page_size: int, page_token: str) -> ListModelsResponse:
        """Return a page of models. See `fetch_page`."""
        rows, next_page_token = fetch_page(self._database, "FROM models", page_size, page_token)
        return ListModelsResponse(models=map(_to_message, rows), next_page_token=next_page_token)

    def delete(self, name: str) -> None:
        """Delete the model `name`, and erase its rows, which hold sample ids and labels.

        Raises:
            Conflict: STILL_REFERENCED.
            NotFound: MODEL_NOT_FOUND.
        """
        with self._database.lock:
            self.require_exists(name)
            self.files.require_unreferenced(name, _SELECT_REFERRERS)
            self._database.erase_quarantined_copies(name)
            with self._database.open_transaction(is_deletion=True, erase=True):
                self.files.write_tombstone(name)
                self._database.fetch_rows("DELETE FROM models WHERE name = ?", name)
                for table_name in _QUERYABLE_TABLES:
                    self._database.fetch_rows(f"DELETE FROM model_{table_name} WHERE model = ?", name)
            self._names.remove(name)
            self._selected_genes.pop(name, None)
            self.files.collect_garbage()

    def _insert_model(self, model_file: modelfile.ModelFile) -> None:
        model = model_file.model
        validation = model.findings.validation
        self._database.insert_row(
            "models",
            name=model.name,
            dataset=model.specification.dataset,
            label=model.specification.label,
            preset=model.specification.preset,
            verdict=validation.verdict,
            auc=validation.performance.auc if validation.performance.HasField("auc") else None,
            p_value=validation.p_value if validation.HasField("p_value") else None,
            summary=to_json(model),
            create_time=get_utc_now(),
        )
        for table_name in _QUERYABLE_TABLES:
            table = model_file.tables[table_name]
            if table.num_rows:
                self._insert_table(f"model_{table_name}", table, model.name)

    def _insert_table(self, table_name: str, table: pa.Table, model_name: str) -> None:
        """Insert those columns of `table` that the database table has."""
        known_columns = {row["column_name"] for row in self._database.fetch_rows(f"DESCRIBE {table_name}")}
        columns = ", ".join(f'"{column}"' for column in table.column_names if column in known_columns)
        query = f"INSERT INTO {table_name} BY NAME SELECT ? AS model, {columns} FROM incoming"
        self._database.fetch_rows(query, model_name, incoming=table)


def to_json(message: Message) -> str:
    """Return `message` as it is stored in a JSON column."""
    return json_format.MessageToJson(message, preserving_proto_field_name=True, indent=None)


def _make_not_found_error(name: str) -> NotFound:
    return NotFound(f"There is no model {format_list([name])}.", "MODEL_NOT_FOUND")


def _to_message(row: Row) -> Model:
    return json_format.Parse(row["summary"], Model(create_time=row["create_time"]))
