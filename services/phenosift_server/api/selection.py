"""SelectionService."""

from phenosift.core.parameters import SelectionParameters
from phenosift.v1.runs_pb2 import Run
from phenosift.v1.selection_pb2 import SelectRequest
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.rpc import require_roles
from phenosift_server.api.submission import Submitter, build_specification
from phenosift_server.storage.runs import JobSpec


class Selection:
    """The handlers of the service, which its .proto file documents."""

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter

    @require_roles(Role.ANALYSE)
    def Select(self, request: SelectRequest, caller: Caller) -> Run:
        def build_job() -> JobSpec:
            return JobSpec(build_specification(request, selection=SelectionParameters), request.design)

        return self._submitter.submit(request, caller, build_job)
