"""Worker processes that run tasks on behalf of the pool's threads.

A fit to a small matrix makes hundreds of short NumPy calls, in which threads contend for the GIL. The standard
library's pools run the user's script again in each process, which fails unless it has a `__main__` guard.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from multiprocessing import Pipe
from typing import Any
from weakref import WeakValueDictionary

from phenosift._version import __version__
from phenosift_server.engine.executor import Item, Result, TaskExecutor

log = logging.getLogger(__name__)

_LIBRARY_BYTES = 200 << 20
_TRANSIENT_COPIES = 2  # of the largest payload: while it is received, and as one fit's scratch space
_MAX_PAYLOAD_BYTES = 128 << 20  # a larger fit spends its time in kernels, which release the GIL
_START_TIMEOUT_SECONDS = 60


@dataclass(eq=False)
class BroadcastPayload:
    """The data that some tasks share. Workers keep their copies until this object is collected."""

    shared: Any
    key: int
    size_bytes: int


class _Worker:
    def __init__(self) -> None:
        self.connection, child_connection = Pipe()
        self._payload_keys: set[int] = set()
        import_path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str))
        with child_connection:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "phenosift_server.jobs.worker", str(child_connection.fileno())],
                env=os.environ | {"PYTHONPATH": import_path, "OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[child_connection.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a traceback may quote expression values
                process_group=0,  # only the service handles Ctrl-C
            )

    def retain_payloads(self, keys: Container[int]) -> None:
        """The worker frees the other payloads when it receives its next task."""
        self._payload_keys = {key for key in self._payload_keys if key in keys}

    def compute(
        self, task: Callable[..., Result], payload: BroadcastPayload, item: object, executor: TaskExecutor
    ) -> Result:
        self.connection.send((task, payload.key, item, self._payload_keys))
        if payload.key not in self._payload_keys:
            self.connection.send(payload.shared)
            self._payload_keys.add(payload.key)
        while not self.connection.poll(0.1):
            executor.raise_if_cancelled()
        result: Result = self.connection.recv()
        return result


class ProcessPool:
    """Worker processes, each of which replaces one thread for as long as it lives. Thread-safe.

    Args:
        thread_count: The number of tasks that may run at once, in workers and threads together.
        max_workers: The maximum number of processes.
        capacity_bytes: The memory that they may use in total.
    """

    def __init__(self, thread_count: int, max_workers: int, capacity_bytes: int) -> None:
        self._thread_count = thread_count
        self._max_workers = max_workers
        self._capacity_bytes = capacity_bytes
        self._changed = threading.Condition()
        self._workers: set[_Worker] = set()
        self._idle_workers: list[_Worker] = []
        self._payloads: WeakValueDictionary[int, BroadcastPayload] = WeakValueDictionary()
        self._keys = count()
        self._local_task_count = 0

    def create_payload(self, shared: object) -> BroadcastPayload | None:
        """Wrap `shared`, or return None if a copy in every worker would not fit beside other payloads."""
        arrays: list[pickle.PickleBuffer] = []
        size_bytes = len(pickle.dumps(shared, protocol=5, buffer_callback=arrays.append))
        size_bytes += sum(array.raw().nbytes for array in arrays)
        with self._changed:
            worker_count = max(len(self._workers), 1)
            if size_bytes > _MAX_PAYLOAD_BYTES or self._count_affordable_workers(size_bytes) < worker_count:
                return None
            payload = BroadcastPayload(shared, next(self._keys), size_bytes)
            self._payloads[payload.key] = payload
            return payload

    def start_workers(self) -> None:
        """Start as many workers as the limits allow, without waiting for them."""
        with self._changed:
            while len(self._workers) < self._count_affordable_workers():
                try:
                    self._workers.add(worker := _Worker())
                except (OSError, TypeError) as error:  # a program that embeds Python has no sys.executable
                    log.warning("No worker process can be started, so threads run the tasks: %s", error)
                    self._max_workers = len(self._workers)
                else:
                    threading.Thread(target=self._supervise, args=[worker], daemon=True).start()

    def run(
        self,
        task: Callable[[Any, Item, TaskExecutor], Result],
        payload: BroadcastPayload,
        item: Item,
        executor: TaskExecutor,
    ) -> Result:
        """Return `task(payload.shared, item, executor)`. If a worker fails, repeat it here to get its error."""
        with self._acquire_worker(executor) as worker:
            if worker is not None:
                try:
                    result = worker.compute(task, payload, item, executor)
                except Exception as error:
                    worker.process.kill()
                    executor.raise_if_cancelled()
                    log.warning("A task is repeated, as its worker process failed (%s)", type(error).__name__)
                else:
                    self._release(worker)
                    return result
            return task(payload.shared, item, executor)

    def close(self) -> None:
        """Kill the workers."""
        with self._changed:
            self._max_workers = 0
            workers = list(self._workers)
        for worker in workers:
            worker.process.kill()
            worker.process.wait()

    def _count_affordable_workers(self, extra_bytes: int = 0) -> int:
        sizes = [extra_bytes, *(payload.size_bytes for payload in self._payloads.values())]
        worker_bytes = _LIBRARY_BYTES + sum(sizes) + _TRANSIENT_COPIES * max(sizes)
        return min(self._max_workers, self._capacity_bytes // worker_bytes)

    @contextmanager
    def _acquire_worker(self, executor: TaskExecutor) -> Iterator[_Worker | None]:
        """Wait for an idle worker and yield it, or for a free thread and yield None."""
        with self._changed:
            while (
                not self._idle_workers and self._local_task_count + len(self._workers) >= self._thread_count
            ):
                self._changed.wait(0.1)
                executor.raise_if_cancelled()
            worker = self._idle_workers.pop() if self._idle_workers else None
            if worker is not None:
                worker.retain_payloads(self._payloads)
            self._local_task_count += worker is None
        try:
            yield worker
        finally:
            with self._changed:
                self._local_task_count -= worker is None
                self._changed.notify()

    def _supervise(self, worker: _Worker) -> None:
        worker_version = None
        with suppress(EOFError, OSError):
            worker_version = worker.connection.poll(_START_TIMEOUT_SECONDS) and worker.connection.recv()
        if worker_version == __version__:  # the installation may have been upgraded since the service started
            self._release(worker)
        else:
            worker.process.kill()
        worker.process.wait()
        with self._changed:
            self._workers.discard(worker)
            self._idle_workers = [other for other in self._idle_workers if other is not worker]

    def _release(self, worker: _Worker) -> None:
        with self._changed:
            if worker in self._workers:
                self._idle_workers.append(worker)
            self._changed.notify()
