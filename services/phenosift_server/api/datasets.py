"""DatasetsService."""

import asyncio
from collections.abc import AsyncIterator, Generator, Iterable
from contextlib import suppress

from google.protobuf.empty_pb2 import Empty

from phenosift.core.errors import InvalidInput, LimitExceeded
from phenosift.core.streams import CHUNK_BYTES
from phenosift.v1 import datasets_pb2 as pb
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import require_roles
from phenosift_server.jobs.service import Service


class Datasets:
    """The handlers of DatasetsService, which datasets.proto documents."""

    def __init__(self, services: Routes[Service], max_upload_mib: int) -> None:
        self._services = services
        self._max_upload_bytes = max_upload_mib << 20

    @require_roles(Role.ANALYSE)
    async def UploadDataset(
        self, requests: AsyncIterator[pb.UploadDatasetRequest], caller: Caller
    ) -> pb.Dataset:
        request = await anext(requests, None)
        if request is None:
            raise InvalidInput("The upload contains no bytes.", "MALFORMED_ARROW")
        datasets = self._services.get_by_parent(request.parent).store.datasets
        with datasets.start_upload(self._max_upload_bytes) as upload:
            while request is not None:  # the next message is received while this one is written
                pending_write = asyncio.get_running_loop().run_in_executor(None, upload.write, request.data)
                try:
                    request = await anext(requests, None)
                finally:
                    await pending_write
            return await asyncio.to_thread(datasets.add, upload, caller.name)

    @require_roles(Role.ANALYSE)
    def DownloadDataset(self, request: pb.DownloadDatasetRequest, _: Caller) -> Generator[pb.Chunk]:
        datasets = self._services.get_owner(request.name).store.datasets
        with datasets.open_stream(request.name) as source:
            while data := source.read(CHUNK_BYTES):
                yield pb.Chunk(data=data)

    @require_roles(Role.ANALYSE)
    def GetDataset(self, request: pb.GetDatasetRequest, _: Caller) -> pb.Dataset:
        datasets = self._services.get_owner(request.name).store.datasets
        # A client that finds the dataset skips its own upload, and relies on this copy.
        with suppress(LimitExceeded):  # reads must work on a full disk
            datasets.make_permanent(request.name)
        return datasets.get(request.name)

    @require_roles(Role.ANALYSE)
    def ListDatasets(self, request: pb.ListDatasetsRequest, _: Caller) -> pb.ListDatasetsResponse:
        datasets = self._services.get_by_parent(request.parent).store.datasets
        return datasets.list_page(request.page_size, request.page_token)

    @require_roles(Role.ADMINISTER)
    def DeleteDataset(self, request: pb.DeleteDatasetRequest, _: Caller) -> Empty:
        self._services.get_owner(request.name).store.datasets.delete(request.name)
        return Empty()

    def store_stream(self, service: Service, chunks: Iterable[pb.Chunk]) -> pb.Dataset:
        """Store a matrix that another service streams for a run. A refusal of that run deletes it.

        Args:
            service: The receiving service.
            chunks: The Arrow stream.

        Returns:
            The stored dataset.

        Raises:
            LimitExceeded: UPLOAD_TOO_LARGE or DISK_FULL.
        """
        datasets = service.store.datasets
        with datasets.start_upload(self._max_upload_bytes) as upload:
            for chunk in chunks:
                upload.write(chunk.data)
            return datasets.add(upload, uploader=None)
