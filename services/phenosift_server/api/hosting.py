"""Hosting a server in a process of its own, or in a thread of the user's process."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from phenosift.core.settings import SERVICES, Settings
from phenosift_server.api.auth import get_local_user_name
from phenosift_server.api.monitor import configure_json_logging
from phenosift_server.api.server import Server

T = TypeVar("T")
# For the short blocking steps of async handlers, which mostly wait for the disk or a lock.
_IO_THREAD_COUNT = 64


def serve(parts: Sequence[str], settings: Settings) -> None:
    """Serve `parts` until SIGTERM or SIGINT, then drain. SIGHUP is ignored."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    configure_json_logging(settings.log_level)
    os.umask(0o077)
    sys.setswitchinterval(0.0002)  # so that a request does not wait long for a run to release the GIL

    async def run_server() -> None:
        stop_requested = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)
        server = Server(parts, settings)
        await server.start()
        print(f"phenosift is serving {' and '.join(parts)} on {server.address}", flush=True)
        await stop_requested.wait()
        await server.stop(settings.drain_seconds)

    with asyncio.Runner(loop_factory=_create_loop) as runner:
        runner.run(run_server())


class EmbeddedServer:
    """Both services in a background thread, reachable at `address` by this process's user only."""

    def __init__(self, settings: Settings) -> None:
        async def start_server() -> Server:
            server = Server(SERVICES, settings, private_user=get_local_user_name())
            await server.start()
            return server

        self._server = _run_in_background(start_server())
        self.address = self._server.address

    def close(self) -> None:
        """Stop the server. Without a grace period, gRPC would print a line for each idle channel."""
        _run_in_background(self._server.stop(grace_seconds=0.5))


def _create_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_IO_THREAD_COUNT, "phenosift-io"))
    return loop


def _run_in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _get_background_loop()).result()


@cache
def _get_background_loop() -> asyncio.AbstractEventLoop:
    """All embedded servers share one loop, because gRPC's poller handles several badly."""
    loop = _create_loop()
    threading.Thread(target=loop.run_forever, name="phenosift-server", daemon=True).start()
    return loop
