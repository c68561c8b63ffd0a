"""The steps that Select and Discover share."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phenosift.client.channel import Channel
from phenosift.core.parameters import PreprocessingParameters, ValidationParameters
from phenosift.core.parameters.base import Parameters
from phenosift.core.parameters.messages import from_message, to_message
from phenosift.v1.models_pb2 import ExportModelRequest, FindGeneListCandidatesRequest
from phenosift.v1.patterns_pb2 import DiscoverRequest
from phenosift.v1.runs_pb2 import Run, Specification
from phenosift.v1.selection_pb2 import SelectRequest
from phenosift_server.api.auth import Caller
from phenosift_server.api.scoring import resolve_request_id
from phenosift_server.jobs.analysis import get_library_versions
from phenosift_server.jobs.gene_lists import ModelRepository
from phenosift_server.jobs.service import Service
from phenosift_server.storage.runs import IdempotencyKey, JobSpec

Request = SelectRequest | DiscoverRequest

# A selection service that hangs delays a submission by this long.
PEER_LOOKUP_TIMEOUT_SECONDS = 2.0
_PEER_DOWNLOAD_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class Submitter:
    """Submits runs to `service`. `repositories` hold the models that a gene list may have come from."""

    service: Service
    repositories: Sequence[ModelRepository]

    def submit(self, request: Request, caller: Caller, build_job: Callable[[], JobSpec]) -> Run:
        """Queue the result of `build_job`, unless `request` is a retry, and return the run. See `Runner.submit`."""
        request_hash = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
        idempotency_key = IdempotencyKey(caller.name, resolve_request_id(request.request_id), request_hash)
        if existing_run := self.service.store.runs.find_submitted(idempotency_key):
            return existing_run
        with self.service.store.submissions.track(request.dataset, caller.name):
            return self.service.runner.submit(build_job(), idempotency_key, self.repositories)


class SelectionRepository:
    """The `ModelRepository` of the selection service at the other end of `channel`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def list_candidates(self, gene_ids: Sequence[str]) -> Sequence[str]:
        """See `ModelRepository`."""
        request = FindGeneListCandidatesRequest(parent="selection", gene_ids=gene_ids)
        return self._channel.call(self._channel.models.FindGeneListCandidates, request).models

    def read_model(self, name: str) -> bytes:
        """See `ModelRepository`."""
        method, request = self._channel.models.ExportModel, ExportModelRequest(name=name)
        chunks = self._channel.stream(method, request, _PEER_DOWNLOAD_TIMEOUT_SECONDS)
        return b"".join(chunk.data for chunk in chunks)


def build_specification(request: Request, **method_groups: type[Parameters]) -> Specification:
    """Return the request's specification, with unset parameters taken from its preset.

    Args:
        request: The submitted request.
        method_groups: The method's parameter class, by the name of its field.

    Raises:
        InvalidInput: A parameter is out of range.
    """
    groups = {"preprocessing": PreprocessingParameters, "validation": ValidationParameters, **method_groups}
    group_messages = {}
    for field_name, group in groups.items():
        parameters: Parameters = from_message(group, request.preset, getattr(request, field_name))
        group_messages[field_name] = to_message(parameters)
    return Specification(
        dataset=request.dataset,
        label=request.design.label or "label",
        preset=request.preset or "default",
        versions=get_library_versions(),
        **group_messages,
    )
