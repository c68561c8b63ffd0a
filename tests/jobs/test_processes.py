"""Worker processes give the same results as threads, and exit with their pool."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from phenosift.core.errors import Cancelled, InvalidInput
from phenosift_server.jobs import threads
from phenosift_server.jobs.threads import LocalPool
from tests.engine.cohorts import simulate_cohort, train_model
from tests.servers import wait_until

pytestmark = pytest.mark.slow

CAPACITY_BYTES = 1 << 30


def add_with_pid(shared, item, executor):
    time.sleep(0.01)
    return os.getpid(), shared + item


def kill_worker(service_pid, item, executor):
    if os.getpid() != service_pid:
        os.kill(os.getpid(), signal.SIGKILL)
    return item


def raise_error(shared, item, executor):
    raise InvalidInput(f"Item {item} is bad.", f"BAD_ITEM_{item}")


def run_until_cancelled(marker_directory, item, executor):
    Path(marker_directory, str(os.getpid())).touch()
    while True:
        executor.raise_if_cancelled()
        time.sleep(0.01)


def get_worker_pids(pool, shared=0):
    results = list(pool.create_executor().map(add_with_pid, shared, range(8), stage="any"))
    assert [value for _, value in results] == [shared + item for item in range(8)]
    return {pid for pid, _ in results} - {os.getpid()}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(threads, "_MIN_PROCESS_STAGE_SECONDS", 0)
    monkeypatch.setattr(sys, "path", [*sys.path, Path("not text")])
    with LocalPool(2, 1, CAPACITY_BYTES) as pool:
        wait_until(lambda: get_worker_pids(pool))
        yield pool


def test_worker_matches_serial_results_and_exits_with_pool(pool):
    (worker,) = get_worker_pids(pool, 100)
    matrix, labels = simulate_cohort(effect=0.5)
    settings = {"select": False, "discover": True, "repeats": 1, "permutations": 4}
    serial, parallel = (
        train_model(matrix, labels, **settings),
        train_model(matrix, labels, pool.create_executor(), **settings),
    )
    assert (parallel.findings, parallel.tables) == (serial.findings, serial.tables)
    assert get_worker_pids(pool, 200) == {worker}
    pool.close()
    assert not is_alive(worker)


def test_task_is_repeated_in_thread_when_worker_dies_or_raises(pool):
    (worker,) = get_worker_pids(pool)
    assert list(pool.create_executor().map(kill_worker, os.getpid(), range(6), stage="any")) == list(range(6))
    wait_until(lambda: not is_alive(worker))
    wait_until(lambda: get_worker_pids(pool))
    with pytest.raises(InvalidInput) as caught:
        list(pool.create_executor().map(raise_error, None, range(6), stage="any"))
    assert caught.value.reason == "BAD_ITEM_0"


def test_cancellation_kills_busy_worker(pool, tmp_path):
    (worker,), executor = get_worker_pids(pool), pool.create_executor()

    def cancel():
        wait_until((tmp_path / str(worker)).exists)
        executor.stop[0] = 1

    threading.Thread(target=cancel).start()
    with pytest.raises(Cancelled):
        list(executor.map(run_until_cancelled, tmp_path, range(2), stage="any"))
    wait_until(lambda: not is_alive(worker))


def test_payloads_are_limited_by_worker_memory(pool):
    large = np.empty(120 << 17)  # MiB
    assert pool.processes.create_payload(np.empty(130 << 17)) is None
    payloads = [pool.processes.create_payload((large, run)) for run in range(5)]
    assert [payload is not None for payload in payloads] == [True] * 4 + [False]
    payloads.clear()
    assert pool.processes.create_payload(large) is not None


def test_threads_run_tasks_when_no_worker_can_start(monkeypatch):
    monkeypatch.setattr(threads, "_MIN_PROCESS_STAGE_SECONDS", 0)
    for executable in ("false", "no-such-program", None):
        monkeypatch.setattr(sys, "executable", executable)
        with LocalPool(2, 2, CAPACITY_BYTES) as pool:
            assert not get_worker_pids(pool)


def test_unguarded_script_runs_once_and_its_worker_exits_when_it_is_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\n"
        "from tests.jobs.test_processes import CAPACITY_BYTES, LocalPool, get_worker_pids, threads, wait_until\n"
        "threads._MIN_PROCESS_STAGE_SECONDS, pool = 0, LocalPool(2, 1, CAPACITY_BYTES)\n"
        "open('runs', 'a').write('x')\n"
        "print(*wait_until(lambda: get_worker_pids(pool)), flush=True)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (tmp_path / "runs").read_text() == "x"
    wait_until(lambda: not is_alive(int(result.stdout.split()[-1])))
