"""How long the library, the command and the kernels take to be ready."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.timing import Row, time_call


def measure(data: Path) -> Iterator[Row]:
    peer = "import grpc, pyarrow, pandas"
    peer_seconds = _time_python("-c", peer)
    for name, arguments, max_ratio in (
        ("import phenosift", ("-c", "import phenosift"), 1.2),
        ("import phenosift, with read and connect", ("-c", "from phenosift import connect, read"), 1.2),
        ("phenosift --help", ("-m", "phenosift", "--help"), 0.5),
    ):
        seconds = _time_python(*arguments)
        note = f"{seconds / peer_seconds:.2f}× its time; target ≤ {max_ratio}×"
        yield Row("Start-up", name, seconds, peer, peer_seconds, note=note)
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, "-m", "phenosift", "compile"]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        seconds, _ = time_call(
            lambda: subprocess.run(command, env=environment, check=True, capture_output=True), 1
        )
    yield Row("Compiling every kernel", "an empty cache", seconds, target="under 30 s")


def _time_python(*arguments: str) -> float:
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    return time_call(run, 9, 8)[0]
