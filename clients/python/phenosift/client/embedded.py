"""Starting the services in this process. No other module of the SDK imports the server package."""

import importlib.util
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from phenosift.client.forking import require_same_process
from phenosift.client.signals import handle_termination, restore_termination
from phenosift.core.errors import Conflict, InvalidInput
from phenosift.core.files import create_scratch_directory
from phenosift.core.settings import Settings


@dataclass
class _RunningServer:
    address: str
    resources: ExitStack
    connection_count: int = 0


# The connections of a process share a workspace's server, so that a notebook cell can be run twice.
_servers: dict[Path, _RunningServer] = {}
_temporary_workspaces: set[Path] = set()
_lock = threading.RLock()
_host_pid: int | None = None  # the process that started them; a forked child inherits all of this state


@contextmanager
def run_services(workspace: str | os.PathLike[str] | None, threads: int) -> Iterator[str]:
    """Run both services in this process for the duration of the block.

    Args:
        workspace: The directory of the stores, or None for a temporary one.
        threads: The number of compute threads, or 0 for every core.

    Yields:
        The services' address.

    Raises:
        Conflict: The server package is not available, or another process uses the workspace.
        InvalidInput: The workspace cannot be read or written.
    """
    global _host_pid
    _require_server_package()
    from phenosift_server.api.hosting import EmbeddedServer

    _host_pid = os.getpid()
    with _lock, ExitStack() as resources:
        if workspace is None:
            workspace = resources.enter_context(_create_temporary_workspace())
        directory = Path(workspace).expanduser().resolve()
        if directory not in _servers:
            with _translate_workspace_errors(directory):
                embedded = resources.enter_context(
                    closing(EmbeddedServer(Settings(directory, threads=threads)))
                )
            _servers[directory] = _RunningServer(embedded.address, resources.pop_all())
            _register_exit_handler()
        server = _servers[directory]
        server.connection_count += 1
    try:
        yield server.address
    finally:
        with _lock:
            server.connection_count -= 1
            if not server.connection_count and _servers.get(directory) is server and _is_host():
                _servers.pop(directory).resources.close()


def require_not_forked() -> None:
    """Raise Conflict if this process was forked from one that has run the services."""
    if _host_pid is not None:
        require_same_process(_host_pid)


def serve(parts: Sequence[str], settings: Settings) -> None:
    """Serve `parts` (service names, or "scorer") until SIGTERM or SIGINT."""
    _require_server_package()
    from phenosift_server.api import hosting

    with _translate_workspace_errors(settings.workspace):
        hosting.serve(parts, settings)


def compile_kernels() -> None:
    """Compile the numerical kernels into numba's cache."""
    _require_server_package()
    from phenosift_server.jobs import compiling

    compiling.compile_kernels()


def _is_host() -> bool:
    return _host_pid == os.getpid()


@contextmanager
def _create_temporary_workspace() -> Iterator[Path]:
    """Yield a directory that is removed after the block, or when SIGTERM or SIGHUP terminates the process."""
    with create_scratch_directory(Path(tempfile.gettempdir()), "phenosift-") as directory:
        _temporary_workspaces.add(directory)
        handle_termination(_remove_workspaces_and_terminate)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            _temporary_workspaces.remove(directory)
            if not _temporary_workspaces:
                restore_termination(_remove_workspaces_and_terminate)


def _remove_workspaces_and_terminate(signal_number: int, _: object) -> None:
    """The process still dies of the signal. An exception could be caught, or wait for the program's threads."""
    if _is_host():
        for directory in list(_temporary_workspaces):
            for _attempt in range(3):  # the services' threads may still be creating files
                shutil.rmtree(directory, ignore_errors=True)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


@contextmanager
def _translate_workspace_errors(workspace: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {workspace} as a workspace: {error}.", "UNREADABLE_WORKSPACE"
        ) from error


@cache
def _register_exit_handler() -> None:
    def stop_servers() -> None:
        if _is_host():
            with _lock:
                while _servers:
                    _servers.popitem()[1].resources.close()

    # `atexit` would be too late: by then thread pools refuse work, and unfinished runs would fail.
    threading._register_atexit(stop_servers)  # type: ignore[attr-defined]


def _require_server_package() -> None:
    if importlib.util.find_spec("phenosift_server") is None or not hasattr(os, "fork"):
        raise Conflict(
            "The services need the full phenosift package, on Linux or macOS. With phenosift-client or on "
            "Windows, give the address of a server, as in connect(server=ADDRESS) or --server ADDRESS.",
            "NO_SERVER_PACKAGE",
        )
