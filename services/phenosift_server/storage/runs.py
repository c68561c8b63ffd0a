"""Runs and their checkpoints. Every state transition is conditional, so a final state never changes."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from google.protobuf import json_format

from phenosift.core.errors import Conflict, Error, InvalidInput, LimitExceeded, NotFound, format_list
from phenosift.core.modelfile import ModelFile
from phenosift.core.resource_name import ResourceName
from phenosift.v1.runs_pb2 import Design, Failure, ListRunsResponse, Run, RunState, Specification
from phenosift_server.storage.database import Database, Row, get_utc_now
from phenosift_server.storage.datasets import Datasets
from phenosift_server.storage.files import require_space
from phenosift_server.storage.models import Models, to_json
from phenosift_server.storage.paging import fetch_page

_IS_UNFINISHED = "state IN ('queued', 'running')"
_SELECT_RUNS = "SELECT * EXCLUDE (design, genes) FROM runs"
_VERBATIM_COLUMNS = ("name", "model", "caller", "request_id", "attempts", "create_time", "end_time")


@dataclass(frozen=True)
class JobSpec:
    """The inputs of a run, apart from its matrix."""

    specification: Specification
    design: Design
    genes: tuple[str, ...] = ()  # of the signature that a catalog is built on


@dataclass(frozen=True)
class IdempotencyKey:
    """Deduplicates submissions by (`caller`, `request_id`). A retry must have the same `request_hash`."""

    caller: str
    request_id: str
    request_hash: str


class Runs:
    """The `runs` and `checkpoints` tables."""

    def __init__(self, service: str, database: Database, datasets: Datasets, models: Models) -> None:
        self._service = service
        self._database = database
        self._datasets = datasets
        self._models = models

    def find_submitted(self, idempotency_key: IdempotencyKey) -> Run | None:
        """Return the run that was already submitted with `idempotency_key`, if any.

        Raises:
            InvalidInput: REQUEST_ID_REUSED, if that run's request was different.
        """
        query = f"{_SELECT_RUNS} WHERE caller = ? AND request_id = ?"
        rows = self._database.fetch_rows(query, idempotency_key.caller, idempotency_key.request_id)
        if not rows:
            return None
        if rows[0]["request_hash"] != idempotency_key.request_hash:
            raise InvalidInput(
                f"The request id {idempotency_key.request_id!r} was used for another request, {rows[0]['name']}.",
                "REQUEST_ID_REUSED",
            )
        return _to_message(rows[0])

    def add(self, job_spec: JobSpec, idempotency_key: IdempotencyKey, max_unfinished_runs: int) -> Run:
        """Queue a run, and make its dataset permanent.

        Args:
            job_spec: What to compute.
            idempotency_key: Identifies retries of the request.
            max_unfinished_runs: The capacity of the queue.

        Returns:
            The new run, or the existing one for a retry.

        Raises:
            LimitExceeded: QUEUE_FULL or DISK_FULL.
            NotFound: DATASET_NOT_FOUND.
        """
        require_space(self._database.path.parent, 0)
        with self._database.open_transaction():
            if existing_run := self.find_submitted(idempotency_key):
                return existing_run
            if len(self.list_unfinished()) >= max_unfinished_runs:
                raise LimitExceeded(
                    f"{max_unfinished_runs} runs are unfinished (--max-queued). Retry later.", "QUEUE_FULL"
                )
            dataset = self._datasets.get(job_spec.specification.dataset)
            self._datasets.set_uploaders(dataset.name, None)
            name = str(ResourceName(self._service, "runs", uuid.uuid4().hex[-12:]))
            self._database.insert_row(
                "runs",
                name=name,
                state="queued",
                caller=idempotency_key.caller,
                request_id=idempotency_key.request_id,
                request_hash=idempotency_key.request_hash,
                dataset=dataset.name,
                specification=to_json(job_spec.specification),
                design=to_json(job_spec.design),
                genes=list(job_spec.genes),
                create_time=get_utc_now(),
            )
            return self.get(name)

    def get(self, name: str) -> Run:
        """Return the run `name`.

        Raises:
            NotFound: RUN_NOT_FOUND.
        """
        rows = self._database.fetch_rows(f"{_SELECT_RUNS} WHERE name = ?", name)
        if not rows:
            raise NotFound(f"There is no run {format_list([name])}.", "RUN_NOT_FOUND")
        return _to_message(rows[0])

    def list_page(self, page_size: int, page_token: str) -> ListRunsResponse:
        """Return a page of runs. See `fetch_page`."""
        rows, next_page_token = fetch_page(self._database, _SELECT_RUNS, page_size, page_token)
        return ListRunsResponse(runs=map(_to_message, rows), next_page_token=next_page_token)

    def list_unfinished(self) -> list[str]:
        """Return the names of the queued and running runs, oldest first."""
        rows = self._database.fetch_rows(f"SELECT name FROM runs WHERE {_IS_UNFINISHED} ORDER BY sequence")
        return [row["name"] for row in rows]

    def start_attempt(self, name: str, versions: dict[str, str]) -> JobSpec | None:
        """Mark a run as running, and count the attempt.

        Args:
            name: The run's name.
            versions: The current library versions. Checkpoints of other versions are discarded.

        Returns:
            What to compute, or None if the run has already ended.
        """
        with self._database.open_transaction():
            rows = self._database.fetch_rows(f"FROM runs WHERE name = ? AND {_IS_UNFINISHED}", name)
            if not rows:
                return None
            specification = json_format.Parse(rows[0]["specification"], Specification())
            if dict(specification.versions) != versions:
                self._delete_checkpoints(name)
                specification.versions.clear()
                specification.versions.update(versions)
            self._database.fetch_rows(
                "UPDATE runs SET state = 'running', attempts = attempts + 1, specification = ? WHERE name = ?",
                to_json(specification),
                name,
            )
            design = json_format.Parse(rows[0]["design"], Design())
            return JobSpec(specification, design, tuple(rows[0]["genes"]))

    def requeue(self, name: str, *, crashed: bool) -> None:
        """Return the run `name` to the queue if it is running. Its attempt counts only if it `crashed`."""
        refunded_attempts = 0 if crashed else 1
        with self._database.open_transaction():
            self._database.fetch_rows(
                "UPDATE runs SET state = 'queued', attempts = attempts - ? WHERE name = ? AND state = 'running'",
                refunded_attempts,
                name,
            )

    def mark_succeeded(self, name: str, model_file: ModelFile) -> None:
        """Atomically store `model_file` and end the run `name`, unless it has already ended."""
        with self._database.lock:
            if self._is_unfinished(name):
                with self._models.add_in_transaction(model_file):
                    self._end_run(name, state="succeeded", model=model_file.model.name)

    def mark_failed(self, name: str, error: Error) -> None:
        """End the run `name` with `error`, unless it has already ended."""
        with self._database.open_transaction():
            self._end_run(
                name,
                state="failed",
                failure_code=error.code,
                failure_reason=error.reason,
                failure_message=str(error),
            )

    def cancel(self, name: str) -> Run:
        """Cancel the run `name`, unless it has already ended, and return it.

        Raises:
            NotFound: RUN_NOT_FOUND.
        """
        with self._database.open_transaction():
            self._end_run(name, state="cancelled")
            return self.get(name)

    def delete(self, name: str) -> None:
        """Delete the run `name`, and erase its row, which holds sample ids and labels.

        Raises:
            Conflict: RUN_UNFINISHED.
            NotFound: RUN_NOT_FOUND.
        """
        with self._database.open_transaction(is_deletion=True, erase=True):
            if not self.get(name).HasField("end_time"):
                raise Conflict(f"{name} has not ended. Cancel it first.", "RUN_UNFINISHED")
            self._database.erase_quarantined_copies(name)
            self._database.fetch_rows("DELETE FROM runs WHERE name = ?", name)

    def load_checkpoints(self, name: str, stage: str) -> list[bytes]:
        """Return the saved results of the first tasks of `stage` in the run `name`, in task order."""
        query = "SELECT result FROM checkpoints WHERE run = ? AND stage = ? ORDER BY position"
        return [row["result"] for row in self._database.fetch_rows(query, name, stage)]

    def save_checkpoints(self, name: str, stage: str, first_index: int, results: Sequence[bytes]) -> None:
        """Save task results, unless the run has ended.

        Args:
            name: The run's name.
            stage: The stage that the tasks belong to.
            first_index: The index of the first result's task within the stage.
            results: The encoded results of consecutive tasks.
        """
        table = pa.table({"position": range(first_index, first_index + len(results)), "result": results})
        with self._database.open_transaction():
            if self._is_unfinished(name):
                query = "INSERT INTO checkpoints SELECT ?, ?, * FROM incoming"
                self._database.fetch_rows(query, name, stage, incoming=table)

    def _is_unfinished(self, name: str) -> bool:
        return bool(
            self._database.fetch_rows(f"SELECT 1 FROM runs WHERE name = ? AND {_IS_UNFINISHED}", name)
        )

    def _delete_checkpoints(self, name: str) -> None:
        self._database.fetch_rows("DELETE FROM checkpoints WHERE run = ?", name)

    def _end_run(self, name: str, **column_values: str) -> None:
        assignments = ", ".join(f"{column} = ?" for column in column_values)
        update = f"UPDATE runs SET {assignments}, end_time = ? WHERE name = ? AND {_IS_UNFINISHED}"
        self._database.fetch_rows(update, *column_values.values(), get_utc_now(), name)
        self._delete_checkpoints(name)


def _to_message(row: Row) -> Run:
    failure = None
    if row["failure_code"]:
        failure = Failure(
            code=row["failure_code"], reason=row["failure_reason"], message=row["failure_message"]
        )
    return Run(
        state=RunState.Value(f"RUN_STATE_{row['state'].upper()}"),
        failure=failure,
        specification=json_format.Parse(row["specification"], Specification()),
        **{column: row[column] for column in _VERBATIM_COLUMNS},
    )
