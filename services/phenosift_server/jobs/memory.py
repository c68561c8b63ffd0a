"""Memory budgets, so that large jobs wait or are refused instead of exhausting the process's memory."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from phenosift.core.errors import LimitExceeded
from phenosift.v1.datasets_pb2 import Dataset
from phenosift_server.engine.executor import TaskExecutor

# A run holds its raw matrix, the preprocessed one, and scratch space of the same size. Requests get the fourth part.
_MEMORY_PER_BUDGET_BYTE = 4
_REQUEST_TIMEOUT_SECONDS = 20.0
_POLL_SECONDS = 0.1
_STREAM_BUFFER_BYTES = 32 << 20


class MemoryBudget:
    """A thread-safe limit on the bytes of matrices in memory, counting one float64 copy of each."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._free_bytes = capacity_bytes
        self._released = threading.Condition()

    def reserve_dataset(
        self, dataset: Dataset, executor: TaskExecutor | None = None
    ) -> AbstractContextManager[None]:
        """Reserve the size of `dataset`; see `reserve`."""
        description = f"A matrix of {dataset.sample_count:,} samples × {dataset.gene_count:,} genes"
        return self.reserve(8 * dataset.sample_count * dataset.gene_count, description, executor)

    @contextmanager
    def reserve(
        self, size_bytes: int, description: str, executor: TaskExecutor | None = None
    ) -> Iterator[None]:
        """Reserve memory for the duration of the block.

        Args:
            size_bytes: The bytes to reserve.
            description: What needs the memory, as the subject of an error message.
            executor: If set, wait until it is stopped. Otherwise, time out when nothing is released for 20 s.

        Raises:
            LimitExceeded: `size_bytes` exceeds the capacity, or the wait timed out.
            Cancelled: `executor` was stopped.
        """
        if size_bytes > self._capacity_bytes:
            raise LimitExceeded(
                f"{description} needs about {_MEMORY_PER_BUDGET_BYTE * size_bytes >> 20:,} MiB of memory, and "
                f"this service has {_MEMORY_PER_BUDGET_BYTE * self._capacity_bytes >> 20:,} MiB.",
                "JOB_TOO_LARGE",
            )
        with self._released:
            while self._free_bytes < size_bytes:
                if executor:
                    self._released.wait(_POLL_SECONDS)
                    executor.raise_if_cancelled()
                elif not self._released.wait(_REQUEST_TIMEOUT_SECONDS):
                    raise LimitExceeded("Other requests are using the service's memory. Retry later.", "BUSY")
            self._free_bytes -= size_bytes
        try:
            yield
        finally:
            with self._released:
                self._free_bytes += size_bytes
                self._released.notify_all()


class MemoryBudgets:
    """The budgets of a process that may use `limit_bytes`. Requests have their own, and never wait for a run."""

    def __init__(self, limit_bytes: int) -> None:
        self.runs = MemoryBudget(limit_bytes // _MEMORY_PER_BUDGET_BYTE)
        self.requests = MemoryBudget(limit_bytes // _MEMORY_PER_BUDGET_BYTE)
        self._stream_buffers = MemoryBudget(max(limit_bytes // 8, 2 * _STREAM_BUFFER_BYTES))

    def reserve_stream_buffer(self, executor: TaskExecutor) -> AbstractContextManager[None]:
        """Reserve memory for results that a client has yet to read, waiting until `executor` is stopped."""
        return self._stream_buffers.reserve(_STREAM_BUFFER_BYTES, "A result stream", executor)
