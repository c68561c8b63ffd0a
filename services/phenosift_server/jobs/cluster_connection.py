"""The connection to a Dask cluster. Its coroutines run on one event loop.

Dask queues, runs and cancels the batches. Each batch is pinned to a worker that has its own copy of the shared data:
Dask discards idle replicas, and would then keep most batches on the worker with the remaining copy.
"""

import asyncio
import logging
import pickle
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client, Future, Security

from phenosift.core.errors import InvalidInput
from phenosift.core.settings import Settings
from phenosift_server.jobs import cluster_tasks
from phenosift_server.jobs.analysis import get_library_versions
from phenosift_server.jobs.cluster_tasks import BatchResult, ByteArray

_POLL_SECONDS = 0.5
_SCHEDULER_TIMEOUT_SECONDS = 10.0
_WORKER_RETRY_SECONDS = 30.0

log = logging.getLogger(__name__)


@dataclass(eq=False)
class SharedBuffer:
    """A part of the data that tasks share. Dask frees the workers' copies when this object is collected."""

    data: ByteArray
    copies: "WeakKeyDictionary[_Worker, asyncio.Task[Future[Any]]]" = field(default_factory=WeakKeyDictionary)


@dataclass(eq=False)
class _Worker:
    client: Client
    address: str
    thread_count: int
    batches: set[asyncio.Task[BatchResult]] = field(default_factory=set)

    async def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        future = self._submit("batch", function, *arguments)
        try:
            return await future
        finally:
            future.release()

    async def compute_batch(self, pickled_call: bytes, buffers: Sequence[SharedBuffer]) -> BatchResult:
        for buffer in buffers:
            if self not in buffer.copies:
                buffer.copies[self] = asyncio.create_task(self._upload(buffer.data))
        # Other batches wait for the same uploads, so cancelling this one must not cancel them.
        copies = [await asyncio.shield(buffer.copies[self]) for buffer in buffers]
        result: BatchResult = pickle.loads(
            await self.run(cluster_tasks.run_pickled_batch, pickled_call, *copies)
        )
        return result

    async def _upload(self, data: ByteArray) -> Future[Any]:
        """Send directly to the worker, so that the scheduler needs no memory for a matrix."""
        key = f"phenosift_upload-{uuid.uuid4().hex}"
        scattered = await self.client.scatter({key: data}, workers=[self.address], direct=True)
        return self._submit("buffer", cluster_tasks.align_buffer, scattered[key])

    def _submit(self, kind: str, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        key = f"phenosift_{kind}-{uuid.uuid4().hex}"
        future: Future[Any] = self.client.submit(function, *arguments, key=key, workers=[self.address])
        return future


class DaskConnection:
    """Tracks the usable workers of the scheduler at `settings.dask`.

    Args:
        settings: The scheduler's address and the TLS files.
        is_trusted_address: Returns whether pickles may be exchanged with a worker's address.

    Raises:
        InvalidInput: The TLS files cannot be used.
    """

    def __init__(self, settings: Settings, is_trusted_address: Callable[[str], bool]) -> None:
        self._address = settings.dask
        self._security = _create_security(settings)
        self._is_trusted_address = is_trusted_address
        self._workers: dict[str, _Worker] = {}
        self._has_warned = False

    @property
    def thread_count(self) -> int:
        """The threads of all usable workers. Any thread may read this."""
        return sum(worker.thread_count for worker in self._workers.copy().values())

    async def compute_batch(self, pickled_call: bytes, buffers: Sequence[SharedBuffer]) -> BatchResult | None:
        """Run `run_pickled_batch` on the least loaded worker. Return None if there is none, or it fails."""
        if not self._workers:
            return None
        worker = min(self._workers.values(), key=lambda worker: len(worker.batches) / worker.thread_count)
        batch = asyncio.create_task(worker.compute_batch(pickled_call, buffers))
        worker.batches.add(batch)
        try:
            await asyncio.wait([batch])
        finally:
            worker.batches.remove(batch)
            batch.cancel()
        if batch.cancelled() or batch.exception():
            self._remove_worker(worker)
            return None
        return batch.result()

    async def maintain(self) -> None:
        """Connect, and reconnect after any failure, until cancelled."""
        while True:
            try:
                await self._run_client()
            except Exception as error:
                if not self._has_warned:
                    message = "The Dask scheduler is unavailable, so tasks run locally: %r"
                    log.warning(
                        message, error, extra={"address": self._address, "reason": "DASK_UNAVAILABLE"}
                    )
                self._has_warned = True
            await asyncio.sleep(_POLL_SECONDS)

    async def _run_client(self) -> None:
        client: Any = Client(
            self._address,
            security=self._security,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=True,
            timeout=_SCHEDULER_TIMEOUT_SECONDS,
        )
        checks: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.timeout(2 * _SCHEDULER_TIMEOUT_SECONDS):  # after Dask's own, clearer error
                await client
            self._has_warned = False
            while client.status == "running":
                async with asyncio.timeout(_SCHEDULER_TIMEOUT_SECONDS):
                    # This omits paused and retiring workers.
                    thread_counts = await client.scheduler.ncores_running()
                self._update_workers(client, thread_counts, checks)
                await asyncio.sleep(_POLL_SECONDS)
            raise ConnectionResetError
        finally:
            self._update_workers(client, {}, checks)
            with suppress(Exception):
                async with asyncio.timeout(2):
                    await client.close()

    def _update_workers(
        self, client: Client, thread_counts: dict[str, int], checks: dict[str, asyncio.Task[None]]
    ) -> None:
        for address in self._workers.keys() - thread_counts.keys():
            self._remove_worker(self._workers[address])
        for address, check in list(checks.items()):
            if check.done() or address not in thread_counts:
                checks.pop(address).cancel()
        for address in thread_counts.keys() - self._workers.keys() - checks.keys():
            worker = _Worker(client, address, thread_counts[address])
            checks[address] = asyncio.create_task(self._add_worker_if_usable(worker))

    async def _add_worker_if_usable(self, worker: _Worker) -> None:
        try:
            if not self._is_trusted_address(worker.address):
                problem = "it is beyond loopback and has no TLS"
            elif (
                worker_versions := await worker.run(cluster_tasks.initialize_worker)
            ) != get_library_versions():
                problem = f"it has {worker_versions}, and this service has {get_library_versions()}"
            else:
                self._workers[worker.address] = worker
                log.info("A Dask worker joined", extra={"address": worker.address})
                return
        except Exception as error:
            problem = f"checking its versions failed with {type(error).__name__}"
        fields = {"address": worker.address, "reason": "DASK_WORKER_UNUSABLE"}
        log.warning("A Dask worker is not used: %s", problem, extra=fields)
        await asyncio.sleep(_WORKER_RETRY_SECONDS)

    def _remove_worker(self, worker: _Worker) -> None:
        if self._workers.get(worker.address) is worker:
            del self._workers[worker.address]
            log.info("A Dask worker was dropped", extra={"address": worker.address})
            for batch in worker.batches:
                batch.cancel()


def _create_security(settings: Settings) -> Security:
    if not settings.dask.startswith("tls://"):
        return Security()
    security = Security(
        require_encryption=True,
        tls_ca_file=str(settings.tls_ca),
        tls_client_cert=str(settings.tls_certificate),
        tls_client_key=str(settings.tls_key),
    )
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {settings.tls_ca}, {settings.tls_certificate} and {settings.tls_key} for Dask: {error}",
            "BAD_SETTING",
        ) from None
    return security
