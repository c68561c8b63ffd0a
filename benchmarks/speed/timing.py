"""One row of the speed table, and how its times are taken."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """Our time on one input, beside a peer's where there is one.

    Rows with the same `operation` form a group, whose geometric mean ratio is printed beside `target`.
    """

    operation: str
    input: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: str = ""
    peak_bytes: int | None = None
    note: str = ""


def time_call(call: Callable[[], T], repeats: int = 5, time_limit: float = 3.0) -> tuple[float, T]:
    """Return the minimum wall time of `call`, and its result. Stops repeating once `time_limit` seconds are spent."""
    times: list[float] = []
    while True:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if len(times) >= repeats or sum(times) >= time_limit:
            return min(times), result


def read_peak_bytes(process: psutil.Process) -> int:
    """Needs Linux. getrusage would start from the peak of the process's parent."""
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
