"""The compute pool of a Dask cluster. Small jobs, and batches that the cluster fails to compute, use local threads."""

import asyncio
import logging
import math
import pickle
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from operator import length_hint
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from blake3 import blake3

from phenosift_server.engine.executor import Item, Result, Shared, StopFlag, TaskExecutor
from phenosift_server.jobs.cluster_connection import DaskConnection, SharedBuffer
from phenosift_server.jobs.cluster_tasks import BatchResult, Task, run_batch

_TARGET_BATCH_SECONDS = 0.25  # Dask's overhead is a few ms per batch
_BATCHES_PER_THREAD = 3  # submitted and not yet consumed
_MAX_ATTEMPTS = 3
_MIN_OUT_OF_BAND_BYTES = 1 << 18
_CACHED_PAYLOAD_COUNT = 4

log = logging.getLogger(__name__)


class ClusterPool:
    """A `ComputePool` that connects in the background.

    Args:
        connection: The connection to maintain.
        local_thread_count: The number of local threads.
        min_remote_seconds: Tasks that are estimated to take less in total run locally.
    """

    def __init__(
        self, connection: DaskConnection, local_thread_count: int, min_remote_seconds: float
    ) -> None:
        self.connection = connection
        self.local_thread_count = local_thread_count
        self.min_remote_seconds = min_remote_seconds
        self.local_pool = ThreadPoolExecutor(local_thread_count, "phenosift-task")
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop = self._runner.get_loop()
        self._connection_task = self.loop.create_task(connection.maintain())
        self._thread = threading.Thread(target=self._run_loop, name="phenosift-dask", daemon=True)
        self._thread.start()

    def create_executor(self, stop: StopFlag | None = None) -> TaskExecutor:
        return _ClusterTaskExecutor(self, stop)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._connection_task.cancel)
        self._thread.join()
        self.local_pool.shutdown(cancel_futures=True)

    def _run_loop(self) -> None:
        with self._runner:
            self._runner.run(asyncio.wait([self._connection_task]))


@dataclass
class _TaskTiming:
    """One run's measurements of one task function."""

    wait_seconds: float = 0.0
    seconds_per_task: float = 0.0  # a moving average; 0 until a task has finished
    task_count: int = 0
    is_large: bool = False  # never reset, or the workers' speed would move the remaining tasks back

    def record(self, batch: BatchResult) -> None:
        if batch.results:
            seconds = max(batch.seconds / len(batch.results), 1e-6)
            self.seconds_per_task = ((self.seconds_per_task or seconds) + seconds) / 2
            self.task_count += len(batch.results)

    def estimate_local_seconds(self, remaining_count: int, thread_count: int) -> float:
        """Until a task has finished, each is assumed to take as long as the wait so far."""
        return (
            self.wait_seconds + remaining_count * (self.seconds_per_task or self.wait_seconds) / thread_count
        )

    def get_batch_size(self) -> int:
        """At most the number of tasks measured, since the first tasks may be unrepresentative."""
        if not self.task_count:
            return 1
        return max(1, min(self.task_count, int(_TARGET_BATCH_SECONDS / self.seconds_per_task)))


class _Backlog:
    """Items that have not been submitted. The read-ahead is bounded, since the source may be infinite."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._source = iter(items)
        self._buffer: deque[Any] = deque()

    def count_known_items(self) -> int:
        return len(self._buffer) + length_hint(self._source)

    def take_batch(self, max_size: int = 1, divisor: int = 1) -> list[Any]:
        """Take at most 1/`divisor` of the remaining items, so that the workers finish together."""
        self._buffer.extend(islice(self._source, max(0, max_size * divisor - len(self._buffer))))
        size = min(max_size, math.ceil(len(self._buffer) / divisor))
        return [self._buffer.popleft() for _ in range(size)]


class _ClusterTaskExecutor(TaskExecutor):
    """One run's tasks. The workers keep the shared data of its last few maps until this object is collected."""

    def __init__(self, cluster: ClusterPool, stop: StopFlag | None) -> None:
        super().__init__(stop)
        self._cluster = cluster
        self._timings: defaultdict[Task, _TaskTiming] = defaultdict(_TaskTiming)
        self._payloads: deque[tuple[object, list[SharedBuffer]]] = deque(maxlen=_CACHED_PAYLOAD_COUNT)
        self._buffers: WeakValueDictionary[tuple[bytes, bool], SharedBuffer] = WeakValueDictionary()

    def map(
        self,
        task: Callable[[Shared, Item, TaskExecutor], Result],
        shared: Shared,
        items: Iterable[Item],
        *,
        stage: str | None = None,
    ) -> Iterator[Result]:
        timing, backlog = self._timings[task], _Backlog(items)
        pending: deque[Future[BatchResult]] = deque()
        try:
            while True:
                self.raise_if_cancelled()
                self._submit_batches(pending, task, shared, backlog)
                if not pending:
                    return
                start_time = time.monotonic()
                is_done = wait([pending[0]], timeout=0.05).done
                timing.wait_seconds += time.monotonic() - start_time
                if is_done:
                    batch = pending.popleft().result()
                    timing.record(batch)
                    for result in batch.results:
                        self.raise_if_cancelled()
                        yield result
                    if batch.error:
                        raise batch.error
        finally:
            for future in pending:
                future.cancel()

    def _submit_batches(
        self, pending: deque[Future[BatchResult]], task: Task, shared: object, backlog: _Backlog
    ) -> None:
        cluster, timing = self._cluster, self._timings[task]
        local_threads, remote_threads = cluster.local_thread_count, cluster.connection.thread_count
        local_seconds = timing.estimate_local_seconds(backlog.count_known_items(), local_threads)
        timing.is_large |= local_seconds >= cluster.min_remote_seconds
        if remote_threads and timing.is_large:
            while len(pending) < _BATCHES_PER_THREAD * remote_threads:
                if not (items := backlog.take_batch(timing.get_batch_size(), 2 * remote_threads)):
                    break
                coroutine = _compute_remotely(
                    cluster, task, shared, items, self._serialize(shared), self.stop
                )
                pending.append(asyncio.run_coroutine_threadsafe(coroutine, cluster.loop))
            return
        # While tasks may turn out to be long, none is queued locally, where no worker could take it.
        max_pending = local_threads if remote_threads and not timing.task_count else 2 * local_threads
        while len(pending) < max_pending and (items := backlog.take_batch()):
            pending.append(cluster.local_pool.submit(run_batch, task, shared, items, TaskExecutor(self.stop)))

    def _serialize(self, shared: object) -> list[SharedBuffer]:
        """Return the pickle of `shared`, then its large arrays uncopied. Equal arrays are uploaded once."""
        for cached_shared, buffers in self._payloads:
            if cached_shared is shared:
                return buffers
        arrays: list[memoryview] = []

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if is_large := buffer.raw().nbytes >= _MIN_OUT_OF_BAND_BYTES:
                arrays.append(buffer.raw())
            return not is_large

        pickled = memoryview(pickle.dumps(shared, protocol=5, buffer_callback=is_in_band))
        buffers = []
        for view in (pickled, *arrays):
            key = (blake3(view).digest(), view.readonly)
            buffers.append(self._buffers.setdefault(key, SharedBuffer(np.frombuffer(view, np.uint8))))
        self._payloads.append((shared, buffers))
        return buffers


async def _compute_remotely(
    cluster: ClusterPool,
    task: Task,
    shared: object,
    items: Sequence[object],
    buffers: Sequence[SharedBuffer],
    stop: StopFlag,
) -> BatchResult:
    """Items without a remote result are repeated locally, which also reproduces a task's error."""
    pickled_call = pickle.dumps((task, items), protocol=5)
    for _ in range(_MAX_ATTEMPTS):
        if remote := await cluster.connection.compute_batch(pickled_call, buffers):
            if len(remote.results) == len(items):
                return remote
            log.warning("A task failed on a Dask worker, and is repeated locally")
            break
    remote = remote or BatchResult([], 0.0)
    future = cluster.local_pool.submit(
        run_batch, task, shared, items[len(remote.results) :], TaskExecutor(stop)
    )
    local = await asyncio.wrap_future(future)
    return BatchResult(remote.results + local.results, remote.seconds + local.seconds, local.error)
