"""The local compute pool: one pool of threads that all runs share."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from typing import Self

from phenosift_server.engine.executor import Item, Result, Shared, StopFlag, TaskExecutor, run_batch
from phenosift_server.jobs.processes import BroadcastPayload, ProcessPool

_MIN_PROCESS_STAGE_SECONDS = 0.8  # about the start-up time of a worker process
_TARGET_BATCH_SECONDS = 0.1  # a worker waits a millisecond or two between batches


class LocalPool:
    """A `ComputePool` with a FIFO queue. Each `map` queues only a few tasks, so concurrent runs take turns.

    Args:
        thread_count: The number of tasks that run at once.
        max_processes: How many of the threads may delegate to a worker process, in a long stage.
        capacity_bytes: The memory that the worker processes may use.
    """

    def __init__(self, thread_count: int, max_processes: int = 0, capacity_bytes: int = 0) -> None:
        self.thread_count = thread_count
        self.processes = ProcessPool(thread_count, max_processes, capacity_bytes)
        self.threads = ThreadPoolExecutor(thread_count, "phenosift-task")

    def create_executor(self, stop: StopFlag | None = None) -> TaskExecutor:
        return _ThreadPoolTaskExecutor(self, stop)

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        self.processes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _ThreadPoolTaskExecutor(TaskExecutor):
    def __init__(self, pool: LocalPool, stop: StopFlag | None) -> None:
        super().__init__(stop)
        self._pool = pool
        self._payload: BroadcastPayload | None = None  # a run's stages share one

    def map(
        self,
        task: Callable[[Shared, Item, TaskExecutor], Result],
        shared: Shared,
        items: Iterable[Item],
        *,
        stage: str | None = None,
    ) -> Iterator[Result]:
        if stage is not None:
            if self._payload is None or self._payload.shared is not shared:
                self._payload = self._pool.processes.create_payload(shared)
            if self._payload is not None:
                return self._map_with_processes(task, self._payload, list(items))
        return self._map_in_order(partial(task, shared), items)

    def _map_with_processes(
        self,
        task: Callable[[Shared, Item, TaskExecutor], Result],
        payload: BroadcastPayload,
        items: list[Item],
    ) -> Iterator[Result]:
        processes, thread_count = self._pool.processes, self._pool.thread_count
        start_time = time.monotonic()
        done_count, batch_size, has_started_workers = 0, 1, False
        remaining_items = iter(items)
        batches = iter(lambda: list(islice(remaining_items, batch_size)), [])
        run_in_process = partial(processes.run, partial(run_batch, task), payload)
        for results in self._map_in_order(run_in_process, batches):
            done_count += len(results)
            remaining_count = len(items) - done_count
            seconds_per_item = (time.monotonic() - start_time) / done_count
            # The first results arrive together, so the rate is known only once every thread has returned one.
            is_long = (
                done_count >= thread_count and seconds_per_item * remaining_count > _MIN_PROCESS_STAGE_SECONDS
            )
            if is_long and not has_started_workers:
                processes.start_workers()
                has_started_workers = True
            # Batches are small early, when a test may stop, and late, so that all threads finish together.
            max_batch_size = min(done_count, remaining_count) // (4 * thread_count)
            target_batch_size = int(_TARGET_BATCH_SECONDS / (seconds_per_item * thread_count))
            batch_size = max(1, min(target_batch_size, max_batch_size))
            yield from results

    def _map_in_order(
        self, call: Callable[[Item, TaskExecutor], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        futures = (self._pool.threads.submit(call, item, TaskExecutor(self.stop)) for item in items)
        pending = deque(islice(futures, 2 * self._pool.thread_count))
        try:
            while pending:
                while not wait([pending[0]], timeout=0.1).done:
                    self.raise_if_cancelled()
                self.raise_if_cancelled()
                pending.extend(islice(futures, 1))
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
