"""Scoring records: one row for each sample that Classify has answered."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import pyarrow as pa
from google.protobuf.timestamp_pb2 import Timestamp

from phenosift.core.errors import InvalidInput, LimitExceeded
from phenosift.core.schemas import CALLS
from phenosift.v1.scoring_pb2 import Call, ListScoringsResponse, Scoring, ScoringFilter
from phenosift_server.storage.database import Database, Row
from phenosift_server.storage.paging import fetch_page

_REQUEST_COLUMNS = {
    "request_id": pa.string(),
    "caller": pa.string(),
    "create_time": pa.timestamp("us"),
    "model": pa.string(),
}
_SCHEMA = pa.schema([*_REQUEST_COLUMNS.items(), *CALLS])
_MAX_TIMESTAMP_SECONDS = 1 << 36
# A retry has the same request id and the same answer. A reused id with another answer is a new record.
_DEDUPLICATION_KEY = ("request_id", "caller", "model", "sample", "call", "score", "reason")
# Duplicates are searched for only within this window, so that the cost does not grow with the table.
_RETRY_WINDOW = timedelta(hours=1)
_IS_DUPLICATE = " AND ".join(
    f"incoming.{column} IS NOT DISTINCT FROM existing.{column}" for column in _DEDUPLICATION_KEY
)
_SELECT_NEW = f"""
    SELECT DISTINCT ON ({", ".join(_DEDUPLICATION_KEY)}) incoming.* FROM incoming
    ANTI JOIN (FROM scorings WHERE create_time BETWEEN ? AND ?) AS existing ON {_IS_DUPLICATE}
    ORDER BY create_time, sample
"""
_SELECT_WITH_BACKLOG = f"""
    FROM scorings UNION ALL BY NAME
    SELECT *, (SELECT coalesce(max(sequence), 0) FROM scorings)
              + row_number() OVER (ORDER BY create_time, sample, request_id) AS sequence
    FROM ({_SELECT_NEW})
"""


class Scorings:
    """The `scorings` table. `read_backlog` returns the records that the journal could not yet insert."""

    def __init__(self, database: Database, read_backlog: Callable[[], Sequence[Scoring]]) -> None:
        self._database = database
        self._read_backlog = read_backlog

    def add(self, scorings: Sequence[Scoring]) -> None:
        """Insert those of `scorings` that are not stored yet.

        Raises:
            InvalidInput: BAD_TIME.
        """
        if not scorings:
            return
        table = _to_table(scorings)
        with self._database.open_transaction():
            self._database.fetch_rows(
                f"INSERT INTO scorings BY NAME {_SELECT_NEW}", *_get_retry_window(table), incoming=table
            )

    def list_page(
        self, scoring_filter: ScoringFilter, page_size: int, page_token: str
    ) -> ListScoringsResponse:
        """Return a page of the records that match `scoring_filter`, including the backlog. See `fetch_page`."""
        condition, parameters = _build_condition(scoring_filter)
        source, backlog_table = "scorings", None
        if backlog := self._read_backlog():
            source, backlog_table = f"({_SELECT_WITH_BACKLOG})", _to_table(backlog)
            parameters = [*_get_retry_window(backlog_table), *parameters]
        query = f"FROM {source} WHERE {condition}"
        rows, next_page_token = fetch_page(
            self._database, query, page_size, page_token, *parameters, incoming=backlog_table
        )
        response = ListScoringsResponse(scorings=map(_to_message, rows), next_page_token=next_page_token)
        if not page_token:
            count_query = f"SELECT count(*) AS row_count {query}"
            (row,) = self._database.fetch_rows(count_query, *parameters, incoming=backlog_table)
            response.total_size = row["row_count"]
        return response

    def delete(self, scoring_filter: ScoringFilter) -> int:
        """Delete the records that match `scoring_filter`, and erase them from the store's files.

        Returns:
            The number of deleted records.

        Raises:
            InvalidInput: NO_FILTER or BAD_TIME.
            LimitExceeded: DISK_FULL, if the journal holds records that it could not insert.
        """
        if not (scoring_filter.sample or scoring_filter.HasField("before")):
            raise InvalidInput("Specify the records to delete: give a sample id, or `before`.", "NO_FILTER")
        condition, parameters = _build_condition(scoring_filter)
        if self._read_backlog():
            raise LimitExceeded("The service's disk is full. Add space, then delete again.", "DISK_FULL")
        query = f"FROM scorings WHERE {condition}"
        with self._database.lock:
            (row,) = self._database.fetch_rows(f"SELECT count(*) AS row_count {query}", *parameters)
            row_count: int = row["row_count"]
            if row_count or scoring_filter.sample:
                self._database.erase_quarantined_copies(scoring_filter.sample.strip())
            if row_count:
                with self._database.open_transaction(is_deletion=True, erase=True):
                    self._database.fetch_rows(f"DELETE {query}", *parameters)
        return row_count


def _build_condition(scoring_filter: ScoringFilter) -> tuple[str, list[object]]:
    conditions: dict[str, object] = {}
    if scoring_filter.sample:
        conditions["sample = ?"] = scoring_filter.sample.strip()
    if scoring_filter.HasField("since"):
        conditions["create_time >= ?"] = _to_datetime(scoring_filter.since)
    if scoring_filter.HasField("before"):
        conditions["create_time < ?"] = _to_datetime(scoring_filter.before)
    return " AND ".join(conditions) or "true", list(conditions.values())


def _get_retry_window(table: pa.Table) -> tuple[datetime, datetime]:
    times = table["create_time"].to_pylist()
    return min(times) - _RETRY_WINDOW, max(times) + _RETRY_WINDOW


def _to_datetime(timestamp: Timestamp) -> datetime:
    if not (0 <= timestamp.seconds < _MAX_TIMESTAMP_SECONDS and 0 <= timestamp.nanos < 10**9):
        raise InvalidInput("A scoring time must be between the years 1970 and 4000.", "BAD_TIME")
    return timestamp.ToDatetime()


def _to_table(scorings: Sequence[Scoring]) -> pa.Table:
    return pa.Table.from_pylist([_to_row(scoring) for scoring in scorings], _SCHEMA)


def _to_row(scoring: Scoring) -> Row:
    call_fields = {field.name: value for field, value in scoring.call.ListFields()}
    return {
        "request_id": scoring.request_id,
        "caller": scoring.caller,
        "create_time": _to_datetime(scoring.create_time),
        "model": scoring.model,
        "sample": scoring.call.sample,
        **call_fields,
    }


def _to_message(row: Row) -> Scoring:
    call = Call(**{column: row[column] for column in CALLS.names})
    return Scoring(call=call, **{column: row[column] for column in _REQUEST_COLUMNS})
