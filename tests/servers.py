"""Real `phenosift serve` processes on loopback, for tests."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import duckdb

import phenosift

COMMAND = [sys.executable, "-m", "phenosift"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.03)
    return value


@contextmanager
def raises_reason(reason):
    """Assert that the block raises a phenosift error with this reason, which becomes `value` of the result."""
    caught = SimpleNamespace()
    try:
        yield caught
    except phenosift.Error as error:
        assert error.reason == reason, error.reason
        caught.value = error
    else:
        raise AssertionError(f"expected an error with the reason {reason}")


def fetch_url(address, path):
    """Return the HTTP status and body."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def query_store(workspace, service, sql):
    """Return the rows of a query on a closed store."""
    with duckdb.connect(workspace / service / f"{service}.duckdb", read_only=True) as connection:
        return connection.execute(sql).fetchall()


class ServerProcess:
    """One server process, which keeps its address across restarts. Its log goes to `self.log`."""

    def __init__(self, workspace, *arguments, listen="127.0.0.1:0", environment=None):
        self.workspace, self.address = Path(workspace), listen
        self.arguments = [str(argument) for argument in arguments]
        self.environment = {**os.environ, **(environment or {})}
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.log = self.workspace / f"{(self.arguments or ['both'])[0].strip('-')}.log"
        self.start()

    def start(self):
        command = [
            *COMMAND,
            "serve",
            *self.arguments,
            "--workspace",
            self.workspace,
            "--listen",
            self.address,
        ]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=self.environment)
        with self.process.stdout as output:
            line = output.readline().decode()
        assert "is serving" in line, self.log.read_text()
        self.address = line.split()[-1]

    def stop(self, signal_number=signal.SIGTERM):
        """Send a signal, and return the exit status."""
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def run_cli(*arguments, status=0, **options):
    """Run the real command, and check its exit status."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result
