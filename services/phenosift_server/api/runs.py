"""RunsService."""

import asyncio
from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from phenosift.core.errors import Unavailable
from phenosift.v1 import runs_pb2 as pb
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import require_roles
from phenosift_server.jobs.service import Service


class Runs:
    """The handlers of the service, which its .proto file documents."""

    def __init__(self, services: Routes[Service]) -> None:
        self._services = services

    @require_roles(Role.ANALYSE)
    def GetRun(self, request: pb.GetRunRequest, _: Caller) -> pb.Run:
        return self._services.get_owner(request.name).runner.get(request.name)

    @require_roles(Role.ANALYSE)
    async def WatchRun(self, request: pb.WatchRunRequest, _: Caller) -> AsyncIterator[pb.Run]:
        runner = self._services.get_owner(request.name).runner
        loop = asyncio.get_running_loop()
        changed = asyncio.Event()
        with runner.watch_run(request.name, lambda: loop.call_soon_threadsafe(changed.set)):
            while not runner.is_draining:
                changed.clear()
                run = await asyncio.to_thread(runner.get, request.name)
                yield run
                if run.HasField("end_time"):
                    return
                await changed.wait()
        raise Unavailable("The service is shutting down. The run resumes when it restarts.", "DRAINING")

    @require_roles(Role.ANALYSE)
    def ListRuns(self, request: pb.ListRunsRequest, _: Caller) -> pb.ListRunsResponse:
        service = self._services.get_by_parent(request.parent)
        page = service.store.runs.list_page(request.page_size, request.page_token)
        for run in page.runs:
            service.runner.attach_progress(run)
        return page

    @require_roles(Role.ANALYSE)
    def CancelRun(self, request: pb.CancelRunRequest, _: Caller) -> pb.Run:
        return self._services.get_owner(request.name).runner.cancel(request.name)

    @require_roles(Role.ADMINISTER)
    def DeleteRun(self, request: pb.DeleteRunRequest, _: Caller) -> Empty:
        self._services.get_owner(request.name).store.runs.delete(request.name)
        return Empty()
