"""A validation run of a real server survives a Dask worker, and then the scheduler, with the same result."""

import signal

import pytest

import phenosift
from tests.cluster import DaskCluster
from tests.servers import ServerProcess, wait_until

pytestmark = pytest.mark.slow


def test_run_survives_death_of_worker_and_scheduler(tmp_path):
    data = phenosift.simulate(60, 1000)
    parameters = {"case": "relapse", "repeats": 20, "permutations": 199}
    with phenosift.connect(threads=1) as lab:
        expected = lab.select(data, "outcome", **parameters)

    with DaskCluster(tmp_path) as dask:
        workers = [dask.start_worker() for _ in range(2)]
        options = ["--dask", dask.address, "--dask-after-seconds", 0, "--threads", 1]
        with (
            ServerProcess(tmp_path / "work", *options) as server,
            phenosift.connect(server=server.address) as lab,
        ):

            def count_worker_events(event):
                return server.log.read_text().count(f"A Dask worker {event}")

            wait_until(lambda: count_worker_events("joined") == 2)
            run = lab.submit_select(data, "outcome", **parameters)
            wait_until(lambda: run.record.progress.done)
            workers[1].send_signal(signal.SIGSTOP)  # its batches stay pending, so the run cannot finish
            workers[0].kill()
            wait_until(lambda: count_worker_events("was dropped") >= 1)
            assert run.state == "running"
            dask.scheduler.kill()
            actual = run.result()
            assert actual.hash == expected.hash
            assert actual.record.findings == expected.record.findings

            dask.start_scheduler()
            joined_count = count_worker_events("joined")
            dask.start_worker()
            wait_until(lambda: count_worker_events("joined") > joined_count)
