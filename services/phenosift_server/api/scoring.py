"""ScoringService: Classify and Explain for owners and replicas, and the other methods for owners."""

import logging
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from google.protobuf.empty_pb2 import Empty
from google.protobuf.timestamp_pb2 import Timestamp

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.matrix import Matrix
from phenosift.core.schemas import CALLS
from phenosift.v1 import scoring_pb2 as pb
from phenosift.v1.datasets_pb2 import Samples
from phenosift_server import engine
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.models import Models
from phenosift_server.api.monitor import Metrics
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import require_roles
from phenosift_server.api.samples import open_inline_matrix
from phenosift_server.jobs.memory import MemoryBudget
from phenosift_server.jobs.scorers import Scorer
from phenosift_server.jobs.service import Service
from phenosift_server.storage.journal import Journal

# Both ids are stored in every scoring record, which must fit in a message.
_MAX_REQUEST_ID_LENGTH = 128
_MAX_SAMPLE_ID_LENGTH = 1000

log = logging.getLogger(__name__)


class ScoringBase(ABC):
    """The methods that owners and replicas share."""

    def __init__(self, budget: MemoryBudget, metrics: Metrics) -> None:
        self._budget = budget
        self._called_counter = metrics.samples.labels("called")
        self._declined_counter = metrics.samples.labels("declined")

    @abstractmethod
    def _load_scorer(self, name_or_alias: str) -> Scorer: ...

    @abstractmethod
    def _get_journal(self, model_name: str) -> Journal: ...

    def _open_matrix(self, samples: Samples) -> AbstractContextManager[Matrix]:
        return open_inline_matrix(samples, self._budget)

    @require_roles(Role.SCORE)
    def Classify(self, request: pb.ClassifyRequest, caller: Caller) -> pb.ClassifyResponse:
        scorer = self._load_scorer(request.model)
        request_id = resolve_request_id(request.request_id)
        model = scorer.model
        with self._open_matrix(request.samples) as matrix:
            _validate_sample_ids(matrix.samples)
            calls = scorer.model_scorer.classify(matrix)
            response = pb.ClassifyResponse(
                calls=_build_call_messages(calls),
                model=model.name,
                notes=calls.notes,
                model_hash=model.hash,
                verdict=model.findings.validation.verdict,
            )
            self._get_journal(model.name).append(_build_records(response, request_id, caller))
        declined_count = calls.call.count(None)
        self._declined_counter.inc(declined_count)
        self._called_counter.inc(len(calls.call) - declined_count)
        return response

    @require_roles(Role.SCORE)
    def Explain(self, request: pb.ExplainRequest, _: Caller) -> pb.ExplainResponse:
        scorer = self._load_scorer(request.model)
        with self._open_matrix(request.samples) as matrix:
            rows = scorer.model_scorer.explain(matrix, request.sample.strip()).to_pylist()
        return pb.ExplainResponse(
            contributions=[pb.Contribution(**row) for row in rows],
            verdict=scorer.model.findings.validation.verdict,
        )


class Scoring(ScoringBase):
    """Scoring by the services that own the models."""

    def __init__(
        self, services: Routes[Service], models: Models, budget: MemoryBudget, metrics: Metrics
    ) -> None:
        super().__init__(budget, metrics)
        self._services = services
        self._models = models

    @require_roles(Role.ANALYSE)
    def Evaluate(self, request: pb.EvaluateRequest, _: Caller) -> pb.EvaluateResponse:
        scorer = self._load_scorer(request.model)
        with self._open_matrix(request.samples) as matrix:
            result = scorer.model_scorer.evaluate(matrix, dict(sorted(request.labels.items())))
        return pb.EvaluateResponse(
            performance=result.performance, calls=_build_call_messages(result.calls), notes=result.notes
        )

    @require_roles(Role.ANALYSE)
    def ListScorings(self, request: pb.ListScoringsRequest, _: Caller) -> pb.ListScoringsResponse:
        store = self._services.get_by_parent(request.parent).store
        store.journal.flush()
        return store.scorings.list_page(request.filter, request.page_size, request.page_token)

    @require_roles(Role.ADMINISTER)
    def DeleteScorings(self, request: pb.DeleteScoringsRequest, caller: Caller) -> pb.DeleteScoringsResponse:
        store = self._services.get_by_parent(request.parent).store
        store.journal.flush()
        deleted_count = store.scorings.delete(request.filter)
        log.info("%d scoring records deleted", deleted_count, extra={"caller": caller.name})
        return pb.DeleteScoringsResponse(deleted_count=deleted_count)

    @require_roles(Role.REPLICA)
    def RecordScorings(self, request: pb.RecordScoringsRequest, _: Caller) -> Empty:
        self._services.get_by_parent(request.parent).store.scorings.add(request.scorings)
        return Empty()

    def _load_scorer(self, name_or_alias: str) -> Scorer:
        service, name = self._models.resolve(name_or_alias)
        return service.load_scorer(name)

    def _open_matrix(self, samples: Samples) -> AbstractContextManager[Matrix]:
        if not samples.HasField("dataset"):
            return super()._open_matrix(samples)
        return self._services.get_owner(samples.dataset).open_matrix(samples.dataset)

    def _get_journal(self, model_name: str) -> Journal:
        store = self._services.get_owner(model_name).store
        store.database.require_in_place()
        return store.journal


def resolve_request_id(request_id: str) -> str:
    """Return `request_id`, or a random id if it is empty.

    Raises:
        InvalidInput: `request_id` is too long.
    """
    if len(request_id) > _MAX_REQUEST_ID_LENGTH:
        raise InvalidInput(
            f"request_id has {len(request_id):,} characters; the maximum is {_MAX_REQUEST_ID_LENGTH}.",
            "BAD_REQUEST_ID",
        )
    return request_id or uuid.uuid4().hex


def _validate_sample_ids(sample_ids: tuple[str, ...]) -> None:
    longest_id = max(sample_ids, key=len)
    if len(longest_id) > _MAX_SAMPLE_ID_LENGTH:
        raise InvalidInput(
            f"The sample id {format_list([longest_id])} has {len(longest_id):,} characters; "
            f"the maximum is {_MAX_SAMPLE_ID_LENGTH:,}.",
            "SAMPLE_ID_TOO_LONG",
        )


def _build_records(
    response: pb.ClassifyResponse, request_id: str, caller: Caller
) -> pb.RecordScoringsRequest:
    now = Timestamp()
    now.FromNanoseconds(time.time_ns())
    records = pb.RecordScoringsRequest()
    for call in response.calls:
        records.scorings.add(
            request_id=request_id, caller=caller.name, create_time=now, model=response.model, call=call
        )
    return records


def _build_call_messages(calls: engine.Calls) -> list[pb.Call]:
    columns = [getattr(calls, name) for name in CALLS.names]
    messages = [pb.Call(**dict(zip(CALLS.names, row, strict=True))) for row in zip(*columns, strict=True)]
    for field_name in ("case_scores", "case_probabilities"):
        for case, values in getattr(calls, field_name).items():
            for message, value in zip(messages, values, strict=True):
                if value is not None:
                    getattr(message, field_name)[case] = value
    return messages
