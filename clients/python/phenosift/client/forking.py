"""gRPC's threads do not survive a fork, so a call in the child would hang."""

import os

from phenosift.core.errors import Conflict


def require_same_process(creator_pid: int) -> None:
    """Raise Conflict if this process is a fork of the process `creator_pid`."""
    if creator_pid != os.getpid():
        raise Conflict(
            "This process was forked from one that had connected to phenosift. Start it with "
            'multiprocessing.get_context("spawn") or joblib, and connect there; or use threads.',
            "FORKED_PROCESS",
        )
