"""A worker process's main program. It runs the tasks that its service sends, and exits when idle."""

import os
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from phenosift._version import __version__
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.statistics.moments import compute_moments
from phenosift_server.jobs import blas

_IDLE_TIMEOUT_SECONDS = 120


def serve(service: Connection) -> None:
    """Run the tasks sent over `service`. An exception ends the process, and the service repeats the task."""
    compute_moments(np.zeros((2, 1)), np.array([True, False]))  # the first kernel is slow to load
    service.send(__version__)
    payloads: dict[int, Any] = {}
    while service.poll(_IDLE_TIMEOUT_SECONDS):
        task, key, item, retained_keys = service.recv()
        payloads = {retained_key: payloads[retained_key] for retained_key in retained_keys}
        if key not in payloads:
            payloads[key] = service.recv()
        service.send(task(payloads[key], item, TaskExecutor()))


if __name__ == "__main__":
    import phenosift_server.engine  # noqa: F401 - defines the tasks

    os.nice(10)  # the service's requests have priority
    with blas.limit_to_one_thread():
        serve(Connection(int(sys.argv[1])))
