"""The functions that a Dask worker runs. Arguments and results are opaque bytes, which Dask does not log."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.core import Status
from threadpoolctl import threadpool_limits

from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs.analysis import get_library_versions

Task = Callable[[Any, Any, TaskExecutor], Any]
ByteArray = np.ndarray[Any, np.dtype[np.uint8]]

_CANCELLATION_POLL_SECONDS = 0.1
_ALIGNMENT_BYTES = 16


@dataclass(frozen=True)
class BatchResult:
    """The results of a batch's items, up to the first that raised `error`, and the time they took."""

    results: list[Any]
    seconds: float
    error: Exception | None = None


def initialize_worker() -> dict[str, str]:
    """Limit BLAS to one thread, and return this worker's library versions."""
    threadpool_limits(1)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for a BLAS that is loaded later, such as SciPy's
    return get_library_versions()


def run_batch(task: Task, shared: object, items: Sequence[object], executor: TaskExecutor) -> BatchResult:
    """Run `task` on `items` in this thread, like `TaskExecutor.map`, but return an exception instead of raising it."""
    results: list[Any] = []
    start_time = time.perf_counter()
    try:
        results.extend(executor.map(task, shared, items))
    except Exception as error:
        return BatchResult(results, time.perf_counter() - start_time, error)
    return BatchResult(results, time.perf_counter() - start_time)


def run_pickled_batch(pickled_call: bytes, pickled_shared: ByteArray, *buffers: ByteArray) -> bytes:
    """Run a batch on a worker.

    Args:
        pickled_call: The task and its items.
        pickled_shared: The shared data.
        buffers: The out-of-band buffers of `pickled_shared`.

    Returns:
        A pickled `BatchResult` without its error, whose message may quote expression values.
    """
    task, items = pickle.loads(pickled_call)
    shared = pickle.loads(pickled_shared.data, buffers=buffers)
    with _create_cancellable_executor() as executor:
        batch = run_batch(task, shared, items, executor)
    return pickle.dumps(BatchResult(batch.results, batch.seconds), protocol=5)


def align_buffer(data: ByteArray) -> ByteArray:
    """Copy `data` if Dask left it unaligned, for which numba would recompile and BLAS round differently."""
    return data.copy() if data.ctypes.data % _ALIGNMENT_BYTES else data


@contextmanager
def _create_cancellable_executor() -> Iterator[TaskExecutor]:
    """Dask does not interrupt a task that its client has released; it only marks it as cancelled."""
    worker = get_worker()
    task_state = worker.state.tasks[worker.get_current_task()]
    executor, finished = TaskExecutor(), threading.Event()

    def poll_cancellation() -> None:
        while not finished.wait(_CANCELLATION_POLL_SECONDS):
            if task_state.state == "cancelled" or worker.status in (Status.closing, Status.closed):
                executor.stop[0] = 1

    threading.Thread(target=poll_cancellation, name="phenosift-cancellation", daemon=True).start()
    try:
        yield executor
    finally:
        finished.set()
