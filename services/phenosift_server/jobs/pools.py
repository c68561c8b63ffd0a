"""Choosing a server's compute pool."""

import importlib.util
from contextlib import suppress
from functools import partial
from typing import Protocol

from phenosift.core.addresses import Address
from phenosift.core.errors import InvalidInput
from phenosift.core.settings import Settings
from phenosift_server.engine.executor import StopFlag, TaskExecutor
from phenosift_server.jobs.capacity import count_usable_cores, get_memory_limit
from phenosift_server.jobs.threads import LocalPool

_WORKER_MEMORY_FRACTION = 1 / 8


class ComputePool(Protocol):
    """Local threads, or a cluster."""

    def create_executor(self, stop: StopFlag | None = None) -> TaskExecutor:
        """Return, without blocking, a `TaskExecutor` for one run. Setting `stop` cancels it."""

    def close(self) -> None:
        """Cancel queued tasks, and release the threads and processes."""


def create_pool(settings: Settings, *, is_shared: bool = False) -> ComputePool:
    """Create the pool that `settings` describe.

    Args:
        settings: The threads, memory and Dask scheduler to use.
        is_shared: The server has other clients, so long stages leave its process entirely, to keep latency low.

    Raises:
        InvalidInput: The Dask settings are unsafe or incomplete, or Dask is not installed.
    """
    thread_count = settings.threads or count_usable_cores()
    if not settings.dask:
        max_processes = thread_count if is_shared and thread_count > 1 else thread_count - 1
        return LocalPool(
            thread_count, max_processes, int(get_memory_limit(settings) * _WORKER_MEMORY_FRACTION)
        )
    validate_dask_settings(settings)

    from phenosift_server.jobs.cluster import ClusterPool
    from phenosift_server.jobs.cluster_connection import DaskConnection

    connection = DaskConnection(settings, partial(_is_trusted_address, settings))
    return ClusterPool(connection, thread_count, settings.dask_after_seconds)


def validate_dask_settings(settings: Settings) -> None:
    """Raise InvalidInput unless `settings.dask` can be used safely. Opens no connection."""
    if not _is_trusted_address(settings, settings.dask):
        raise InvalidInput(
            f"Dask runs any code that it receives, and {settings.dask} is on another machine. Write "
            "tls://HOST:PORT and give --tls-ca, --tls-certificate and --tls-key, or else --allow-plaintext.",
            "BAD_SETTING",
        )
    tls_paths = (settings.tls_ca, settings.tls_certificate, settings.tls_key)
    if settings.dask.startswith("tls://") and not all(tls_paths):
        raise InvalidInput(f"{settings.dask} needs --tls-ca, --tls-certificate and --tls-key.", "BAD_SETTING")
    if importlib.util.find_spec("distributed") is None:
        raise InvalidInput(
            "--dask needs Dask distributed. Install phenosift with its extra: pip install '.[dask]'.",
            "MISSING_EXTRA",
        )


def _is_trusted_address(settings: Settings, address: str) -> bool:
    """Return whether pickles may be exchanged with the scheduler or worker at `address`."""
    scheme, _, host_and_port = address.rpartition("://")
    with suppress(InvalidInput):
        parsed = Address.parse(host_and_port)
        if parsed.host and scheme in ("", "tcp", "tls"):
            return scheme == "tls" or parsed.is_local or settings.allow_plaintext
    raise InvalidInput(
        f"{address!r} is not a Dask address. Write tls://HOST:PORT or tcp://HOST:PORT.", "BAD_ADDRESS"
    )
