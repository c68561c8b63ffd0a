"""A real Dask scheduler and one-thread workers, each a process, with every port on 127.0.0.1."""

import os
import subprocess
import sys
from pathlib import Path

from tests.servers import find_free_port

ROOT = Path(__file__).resolve().parents[1]
_DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class DaskCluster:
    """With `tls` certificates, every connection uses mutual TLS. The processes log to `self.log`."""

    def __init__(self, directory, tls=None):
        self._directory, self._port = Path(directory), find_free_port()
        protocol = "tls" if tls else "tcp"
        self._common_options = [*_LOOPBACK, "--protocol", protocol]
        if tls:
            self._common_options += [
                "--tls-ca-file",
                tls.ca,
                "--tls-cert",
                tls.certificate,
                "--tls-key",
                tls.key,
            ]
        self.address = f"{protocol}://127.0.0.1:{self._port}"
        self.log = self._directory / "dask.log"
        self._processes = []
        self.start_scheduler()

    def start_scheduler(self):
        self.scheduler = self._start("scheduler", "--port", self._port)

    def start_worker(self, *arguments):
        options = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--local-directory", self._directory]
        return self._start("worker", self.address, *options, *arguments)

    def _start(self, *arguments):
        command = [*_DASK, *map(str, [*arguments, *self._common_options])]
        # Workers import the tests' tasks, and must limit BLAS without these variables.
        environment = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
        with self.log.open("ab") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=environment)
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
