"""Admission control: a request message is read only when memory has been reserved for it.

gRPC reveals the size of a message only after receiving all of it, and a read cannot be paused. So a read reserves
the maximum message size, and returns the excess when it completes. HTTP/2 flow control limits each queued call to
`STREAM_WINDOW_BYTES`.
"""

import asyncio
import enum
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from phenosift.client.channel import MAX_MESSAGE_BYTES
from phenosift.core.errors import Unavailable

STREAM_WINDOW_BYTES = 2 << 20

# Two reads, so that one stalled sender blocks nothing, and the small messages of the calls in progress.
_MIN_CAPACITY_BYTES = 2 * MAX_MESSAGE_BYTES + (16 << 20)
_MIN_QUEUE_LENGTH = 256
_PUBLIC_QUEUE_LENGTH = 32
_POLL_SECONDS = 0.25
_NEWEST_READ_TIMEOUT_SECONDS = 3.0
_READ_TIMEOUT_SECONDS = 120.0


class CallClass(enum.Enum):
    """Calls that share a `MessageBudget`. Calls of one class never wait for those of another."""

    DEFAULT = enum.auto()
    CLIENT_STREAM = enum.auto()  # may be idle between messages
    SEARCH = enum.auto()  # holds its request for as long as the client reads the results
    PUBLIC = enum.auto()  # needs no token


@dataclass(eq=False)
class _Waiter:
    admitted: asyncio.Future[bool]  # False if the queue has overflowed
    is_known_large: bool


class MessageBudget:
    """Limits the bytes of request messages in memory. Use it from one event loop."""

    def __init__(self, capacity_bytes: int, max_queue_length: int) -> None:
        self._free_bytes = capacity_bytes
        self._max_queue_length = max_queue_length
        self._waiters: deque[_Waiter] = deque()
        self._read_start_times: dict[asyncio.Timeout, float] = {}
        self._prefers_newest = False
        self._has_recent_stall = False

    async def read_message(self, read: Callable[[], Awaitable[bytes]], declared_bytes: int = 0) -> bytes:
        """Wait for capacity, then read one message. The caller must `release` its length afterwards.

        Args:
            read: Reads the message from the transport.
            declared_bytes: The size that the client announced. It is untrusted, and only lowers the priority.

        Returns:
            The result of `read`.

        Raises:
            Unavailable: The queue has overflowed, or the sender stalled while other calls were waiting.
        """
        if self._waiters or self._free_bytes < MAX_MESSAGE_BYTES:
            await self._wait_for_admission(declared_bytes > STREAM_WINDOW_BYTES)
        else:
            self._free_bytes -= MAX_MESSAGE_BYTES
        message = b""
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                self._read_start_times[timeout] = time.monotonic()
                message = await read()
            return message
        except TimeoutError:
            raise Unavailable(
                "The request arrived too slowly while other calls were waiting for memory. Retry it.",
                "SLOW_SENDER",
            ) from None
        finally:
            self._read_start_times.pop(timeout, None)
            is_large = len(message) > STREAM_WINDOW_BYTES
            self._has_recent_stall &= bool(self._waiters) and not is_large
            self._prefers_newest |= not is_large
            self.release(MAX_MESSAGE_BYTES - len(message))

    def release(self, size_bytes: int) -> None:
        """Return `size_bytes` to the budget, and admit the waiting calls that then fit."""
        self._free_bytes += size_bytes
        while self._waiters and self._free_bytes >= MAX_MESSAGE_BYTES:
            self._free_bytes -= MAX_MESSAGE_BYTES
            self._pop_next_waiter().admitted.set_result(True)

    def _pop_next_waiter(self) -> _Waiter:
        """Take the newest while reads are small, to overtake a backlog. Otherwise alternate, so none starves."""
        waiter = self._waiters[0]
        if self._prefers_newest:
            waiter = next((newer for newer in reversed(self._waiters) if not newer.is_known_large), waiter)
        self._prefers_newest = not self._prefers_newest
        self._waiters.remove(waiter)
        return waiter

    async def _wait_for_admission(self, is_known_large: bool) -> None:
        waiter = _Waiter(asyncio.get_running_loop().create_future(), is_known_large)
        self._waiters.append(waiter)
        if len(self._waiters) > self._max_queue_length:
            self._waiters.popleft().admitted.set_result(False)
        try:
            while not waiter.admitted.done():
                await asyncio.wait([waiter.admitted], timeout=_POLL_SECONDS)
                if not waiter.admitted.done():
                    self._abort_stalled_read(waiter)
        except asyncio.CancelledError:
            if not waiter.admitted.done():
                self._waiters.remove(waiter)
            elif waiter.admitted.result():
                self.release(MAX_MESSAGE_BYTES)
            raise
        if not waiter.admitted.result():
            raise Unavailable(
                f"More than {self._max_queue_length} calls are waiting for memory. Retry later.", "OVERLOADED"
            )

    def _abort_stalled_read(self, waiter: _Waiter) -> None:
        """Only the newest of several reads has a short timeout, so that senders on slow links still finish."""
        short_timeout = _POLL_SECONDS if self._has_recent_stall else _NEWEST_READ_TIMEOUT_SECONDS
        reads = list(self._read_start_times.items())
        for index, (timeout, start_time) in enumerate(reads):
            is_preemptible = 0 < index == len(reads) - 1 and not waiter.is_known_large
            timeout_seconds = short_timeout if is_preemptible else _READ_TIMEOUT_SECONDS
            if time.monotonic() - start_time > timeout_seconds and timeout.when() is None:
                timeout.reschedule(0)
                self._has_recent_stall = True


def create_budgets(memory_bytes: int) -> dict[CallClass, MessageBudget]:
    """Return a budget for each class of calls, for a process that may use `memory_bytes`."""
    # A message is copied about three times between the socket and its handler.
    capacity_bytes = max(memory_bytes // 32, _MIN_CAPACITY_BYTES)
    max_queue_length = max(memory_bytes // 16 // STREAM_WINDOW_BYTES, _MIN_QUEUE_LENGTH)
    budgets = {call_class: MessageBudget(capacity_bytes, max_queue_length) for call_class in CallClass}
    budgets[CallClass.PUBLIC] = MessageBudget(_MIN_CAPACITY_BYTES, _PUBLIC_QUEUE_LENGTH)
    return budgets
