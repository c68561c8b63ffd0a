"""ModelsService."""

import asyncio
import copy
import tempfile
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from google.protobuf.empty_pb2 import Empty

from phenosift.client.connection import get_unique_match
from phenosift.core import modelfile, streams
from phenosift.core.errors import Conflict, InvalidInput, LimitExceeded, format_list
from phenosift.core.resource_name import ResourceName
from phenosift.v1 import models_pb2 as pb
from phenosift.v1.datasets_pb2 import Chunk
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import require_roles
from phenosift_server.jobs.memory import MemoryBudget
from phenosift_server.jobs.scorers import Scorer
from phenosift_server.jobs.service import Service
from phenosift_server.storage.files import require_space


def redact_model(model: pb.Model, caller: Caller) -> pb.Model:
    """Return a copy of `model`. Its notes name training samples, so they require the role analyse."""
    redacted = copy.deepcopy(model)
    if Role.ANALYSE not in caller.roles:
        del redacted.findings.notes[:]
    return redacted


class Models:
    """The servicer. Imports reserve their memory from `budget`."""

    def __init__(self, services: Routes[Service], budget: MemoryBudget) -> None:
        self._services = services
        self._budget = budget
        # One import at a time, since a compressed file's expanded size is not reserved.
        self._importer = ThreadPoolExecutor(1, "phenosift-import")

    def resolve(self, name_or_alias: str) -> tuple[Service, str]:
        """Return a model's service and its canonical name.

        Raises:
            NotFound: There is no such model.
            InvalidInput: A bare alias exists in several services.
        """
        name = self._expand_name(name_or_alias)
        service = self._services.get_owner(name)
        return service, service.store.aliases.resolve(name)

    @require_roles(Role.SCORE | Role.REPLICA)
    def GetModel(self, request: pb.GetModelRequest, caller: Caller) -> pb.Model:
        service, name = self.resolve(request.name)
        return redact_model(service.store.models.get(name), caller)

    @require_roles(Role.SCORE)
    def ListModels(self, request: pb.ListModelsRequest, caller: Caller) -> pb.ListModelsResponse:
        page = self._services.get_by_parent(request.parent).store.models.list_page(
            request.page_size, request.page_token
        )
        models = [redact_model(model, caller) for model in page.models]
        return pb.ListModelsResponse(models=models, next_page_token=page.next_page_token)

    @require_roles(Role.ANALYSE)
    def FindGeneListCandidates(
        self, request: pb.FindGeneListCandidatesRequest, _: Caller
    ) -> pb.FindGeneListCandidatesResponse:
        repository = self._services.get_by_parent(request.parent).repository
        return pb.FindGeneListCandidatesResponse(models=repository.list_candidates(request.gene_ids))

    @require_roles(Role.ANALYSE)
    def ReadTable(self, request: pb.ReadTableRequest, _: Caller) -> Generator[Chunk]:
        tables = modelfile.unpack(self._read_model_file(request.name)).tables
        if request.table not in tables:
            raise InvalidInput(
                f"There is no table {format_list([request.table])}; a model has {format_list(tables, 20)}.",
                "UNKNOWN_TABLE",
            )
        for data in streams.split_chunks(streams.write_table(tables[request.table])):
            yield Chunk(data=data)

    @require_roles(Role.ANALYSE | Role.REPLICA)
    def ExportModel(self, request: pb.ExportModelRequest, _: Caller) -> Generator[Chunk]:
        for data in streams.split_chunks(self._read_model_file(request.name)):
            yield Chunk(data=data)

    @require_roles(Role.ANALYSE)
    async def ImportModel(self, requests: AsyncIterator[pb.ImportModelRequest], _: Caller) -> pb.Model:
        # Spooled to disk, so that a slow sender holds no memory.
        directory = next(iter(self._services)).store.directory
        with tempfile.SpooledTemporaryFile(streams.CHUNK_BYTES, dir=str(directory)) as spool:
            async for request in requests:
                if spool.tell() + len(request.data) > modelfile.MAX_BYTES:
                    raise LimitExceeded(
                        f"A model file may have at most {modelfile.MAX_BYTES:,} bytes.", "MODEL_TOO_LARGE"
                    )
                await asyncio.to_thread(spool.write, request.data)
            return await asyncio.get_running_loop().run_in_executor(self._importer, self._import_model, spool)

    @require_roles(Role.ADMINISTER)
    def DeleteModel(self, request: pb.DeleteModelRequest, _: Caller) -> Empty:
        self._services.get_owner(request.name).store.models.delete(request.name)
        return Empty()

    @require_roles(Role.ADMINISTER)
    def SetAlias(self, request: pb.SetAliasRequest, caller: Caller) -> pb.Alias:
        service, name = self.resolve(request.model)
        for other in self._services:
            alias_name = str(ResourceName(other.name, "models", request.alias))
            if other is not service and alias_name in other.store.aliases:
                raise Conflict(
                    f"{request.alias!r} names a model of the {other.name} service. Delete that alias first.",
                    "ALIAS_TAKEN",
                )
        return service.store.aliases.move(request.alias, name, caller.name)

    @require_roles(Role.ADMINISTER)
    def RevertAlias(self, request: pb.RevertAliasRequest, _: Caller) -> pb.Alias:
        name = self._expand_name(request.name)
        return self._services.get_owner(name).store.aliases.revert(name, request.from_model)

    @require_roles(Role.SCORE)
    def ListAliases(self, request: pb.ListAliasesRequest, _: Caller) -> pb.ListAliasesResponse:
        return self._services.get_by_parent(request.parent).store.aliases.list_page(
            request.page_size, request.page_token
        )

    @require_roles(Role.ADMINISTER)
    def DeleteAlias(self, request: pb.DeleteAliasRequest, _: Caller) -> Empty:
        name = self._expand_name(request.name)
        self._services.get_owner(name).store.aliases.delete(name)
        return Empty()

    def _expand_name(self, name_or_alias: str) -> str:
        if "/" in name_or_alias:
            return name_or_alias
        matches = []
        for name in self._services.list_candidate_names(name_or_alias):
            store = self._services.get_owner(name).store
            if name in store.aliases or name in store.models:
                matches.append(name)
        return get_unique_match(matches, "model", name_or_alias)

    def _read_model_file(self, name_or_alias: str) -> bytes:
        service, name = self.resolve(name_or_alias)
        return service.store.models.read(name)

    def _import_model(self, spool: IO[bytes]) -> pb.Model:
        size_bytes = spool.tell()
        with self._budget.reserve(size_bytes, f"A model file of {size_bytes:,} bytes"):
            spool.seek(0)
            file = modelfile.unpack(spool.read())
            store = self._services.get_by_parent(ResourceName.parse(file.model.name).service).store
            Scorer.from_file(file)  # refuses a corrupt predictor before it is stored
            require_space(store.directory, size_bytes)
            with store.models.add_in_transaction(file):
                return store.models.get(file.model.name)
