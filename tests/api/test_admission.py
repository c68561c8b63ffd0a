"""The queueing rules of `MessageBudget`."""

import asyncio

import pytest

from phenosift.client.channel import MAX_MESSAGE_BYTES
from phenosift.core.errors import Unavailable
from phenosift_server.api import admission
from phenosift_server.api.admission import MessageBudget


async def start_receive(budget, declared_bytes=0, message=None):
    """Start a call whose sender stalls, unless it has a `message`."""
    arrival = asyncio.get_running_loop().create_future()
    if message is not None:
        arrival.set_result(message)
    task = asyncio.create_task(budget.read_message(lambda: arrival, declared_bytes))
    await asyncio.sleep(0)
    return task, arrival


def test_only_newest_stalled_read_is_aborted_for_a_small_call(monkeypatch):
    monkeypatch.setattr(admission, "_NEWEST_READ_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(admission, "_POLL_SECONDS", 0)

    async def run_scenario():
        budget = MessageBudget(2 * MAX_MESSAGE_BYTES + 100, max_queue_length=10)
        oldest, oldest_arrival = await start_receive(budget)
        newest, _ = await start_receive(budget)
        large, _ = await start_receive(budget, MAX_MESSAGE_BYTES, b"large")
        for _ in range(20):
            await asyncio.sleep(0)
        assert not (newest.done() or large.done())

        small, _ = await start_receive(budget, message=b"small")
        assert await asyncio.gather(small, large) == [b"small", b"large"]
        assert newest.exception().reason == "SLOW_SENDER"
        oldest_arrival.set_result(b"slow")
        assert await oldest == b"slow"

    asyncio.run(run_scenario())


def test_small_calls_overtake_a_backlog_of_stalled_senders():
    async def run_scenario():
        budget = MessageBudget(MAX_MESSAGE_BYTES + 100, max_queue_length=10)
        stalled = [(await start_receive(budget))[0] for _ in range(3)]
        small = [(await start_receive(budget, message=b"small"))[0] for _ in range(5)]
        stalled[0].cancel()
        assert await asyncio.gather(*small) == [b"small"] * 5
        assert not any(task.done() for task in stalled[1:])

    asyncio.run(run_scenario())


def test_overflow_and_cancellation_leak_no_capacity():
    async def run_scenario():
        budget = MessageBudget(MAX_MESSAGE_BYTES, max_queue_length=2)
        reading, overflowed, cancelled, last = [await start_receive(budget) for _ in range(4)]
        with pytest.raises(Unavailable) as caught:
            await overflowed[0]
        assert caught.value.reason == "OVERLOADED"
        cancelled[0].cancel()
        reading[0].cancel()
        last[1].set_result(b"last")
        assert await last[0] == b"last"

    asyncio.run(run_scenario())
