"""BackupService."""

from collections.abc import Generator
from contextlib import closing

from phenosift.core.backup_format import SOURCE_FILE
from phenosift.v1 import backup_pb2 as pb
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import require_roles
from phenosift_server.jobs.service import Service


class Backups:
    """The handlers of BackupService, which backup.proto documents."""

    def __init__(self, services: Routes[Service]) -> None:
        self._services = services

    @require_roles(Role.ADMINISTER)
    def Backup(self, request: pb.BackupRequest, _: Caller) -> Generator[pb.BackupResponse]:
        store = self._services.get_by_parent(request.parent).store
        store.database.require_in_place()
        yield pb.BackupResponse(path=SOURCE_FILE, data=store.read_identity())
        with closing(store.stream_snapshot()) as snapshot:
            for path, data in snapshot:
                yield pb.BackupResponse(path=path, data=data)

    @require_roles(Role.SCORE)
    def ListDataLosses(self, request: pb.ListDataLossesRequest, _: Caller) -> pb.ListDataLossesResponse:
        reports = self._services.get_by_parent(request.parent).store.quarantine.read_reports()
        return pb.ListDataLossesResponse(reports=reports.values())
