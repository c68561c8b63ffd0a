"""`TaskExecutor.map` on a real Dask scheduler with two worker processes, under mutual TLS."""

import dataclasses
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from distributed import Client, Security, get_worker
from threadpoolctl import threadpool_info

from phenosift.core.errors import Cancelled, InvalidInput
from phenosift.core.parameters import EnumerationParameters
from phenosift.core.settings import Settings
from phenosift_server.engine import serialization
from phenosift_server.engine.estimators.splash.search import enumerate_patterns
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs import cluster_connection
from phenosift_server.jobs.pools import create_pool, validate_dask_settings
from tests import certificates
from tests.cluster import DaskCluster
from tests.servers import find_free_port, wait_until

LOCAL_PID = os.getpid()


def sleep_and_get_pid(seconds, item, executor):
    time.sleep(seconds)
    return item, os.getpid()


def get_batch_key(_, item, executor):
    return item, get_worker().get_current_task()


def sum_column(shared, item, executor):
    time.sleep(0.01)
    values = shared["values"]
    return values[:, item].sum(), values.flags.writeable, os.getpid(), values.ctypes.data


def run_until_cancelled(marker_directory, item, executor):
    (marker_directory / str(os.getpid())).touch()
    while True:
        executor.raise_if_cancelled()


def raise_on_seven(secret, item, executor):
    if item == 7:
        raise InvalidInput(f"Cannot use {secret}.", "UNLUCKY")
    return item


def get_blas_thread_counts(_, item, executor):
    import scipy.linalg  # noqa: F401  # loads a second BLAS

    return {library["num_threads"] for library in threadpool_info()}, os.getpid()


def count_logged(caplog, reason):
    return sum(getattr(record, "reason", None) == reason for record in caplog.records)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates.create_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def dask(tmp_path_factory, tls):
    with DaskCluster(tmp_path_factory.mktemp("dask"), tls) as dask:
        dask.pids = {dask.start_worker().pid for _ in range(2)}
        yield dask


@pytest.fixture(scope="module")
def settings(dask, tls):
    files = {"tls_ca": tls.ca, "tls_certificate": tls.certificate, "tls_key": tls.key}
    return Settings(dask=dask.address, threads=1, dask_after_seconds=0, **files)


def connect_pool(settings, threads=2, **changes):
    pool = create_pool(dataclasses.replace(settings, **changes))
    wait_until(lambda: pool.connection.thread_count == threads)
    return closing(pool)


@pytest.fixture(scope="module")
def cluster(settings):
    with connect_pool(settings) as pool:
        yield pool


@pytest.fixture(scope="module")
def get_stored_mib(dask, tls, cluster):
    """A function that returns the size of the data on each worker."""
    files = {"tls_ca_file": tls.ca, "tls_client_cert": tls.certificate, "tls_client_key": tls.key}
    security = Security(require_encryption=True, **{name: str(path) for name, path in files.items()})
    with Client(dask.address, security=security, set_as_default=False) as client:
        yield lambda: [
            size >> 20 for size in client.run(lambda dask_worker: dask_worker.state.nbytes).values()
        ]


@pytest.mark.slow
def test_results_arrive_in_order_from_both_workers(cluster, dask):
    items, pids = zip(*cluster.create_executor().map(sleep_and_get_pid, 0.01, range(60)), strict=True)
    assert items == tuple(range(60))
    assert set(pids) == dask.pids
    assert list(cluster.create_executor().map(sleep_and_get_pid, 0, [])) == []


@pytest.mark.slow
def test_only_large_jobs_use_the_cluster(settings, dask):
    with connect_pool(settings, dask_after_seconds=600) as cluster:
        assert {pid for _, pid in cluster.create_executor().map(sleep_and_get_pid, 0, range(5))} == {
            LOCAL_PID
        }
        results = cluster.create_executor().map(sleep_and_get_pid, 0.05, range(100_000))
        pids = [pid for _, pid in itertools.islice(results, 12)]
    assert pids[0] == LOCAL_PID
    assert set(pids[2:]) == dask.pids


@pytest.mark.slow
def test_short_tasks_are_batched(cluster):
    items, batches = zip(*cluster.create_executor().map(get_batch_key, None, range(5000)), strict=True)
    assert items == tuple(range(5000))
    assert len(set(batches)) < 500


@pytest.mark.slow
@pytest.mark.parametrize("writeable", [True, False])
def test_matrix_is_uploaded_once_per_worker_and_freed_after_run(cluster, get_stored_mib, writeable):
    values = np.random.default_rng(0).random((1024, 2048))
    values.flags.writeable = writeable
    executor, addresses = cluster.create_executor(), set()
    for stage in range(6):
        results_seen = list(executor.map(sum_column, {"stage": stage, "values": values}, range(8)))
        assert [result[:2] for result in results_seen] == [(values[:, i].sum(), writeable) for i in range(8)]
        addresses |= {result[2:] for result in results_seen}
    assert len(addresses) == 2
    wait_until(lambda: get_stored_mib() == [16, 16])
    del executor
    wait_until(lambda: get_stored_mib() == [0, 0])


@pytest.mark.slow
def test_read_ahead_of_infinite_source_is_bounded(cluster):
    source = itertools.count()
    assert len(list(itertools.islice(cluster.create_executor().map(sleep_and_get_pid, 0.15, source), 4))) == 4
    assert next(source) < 16


@pytest.mark.slow
def test_short_run_is_not_blocked_by_long_run(cluster):
    long_executor, finished = cluster.create_executor(), []

    def consume_long_run():
        with pytest.raises(Cancelled):
            finished.extend(long_executor.map(sleep_and_get_pid, 0.15, range(1000)))

    thread = threading.Thread(target=consume_long_run)
    thread.start()
    wait_until(lambda: finished)
    assert len(list(cluster.create_executor().map(sleep_and_get_pid, 0, range(4)))) == 4
    long_executor.stop[0] = 1
    thread.join()
    assert len(finished) < 1000


@pytest.mark.slow
def test_cancellation_frees_workers(cluster, dask, tmp_path):
    executor = cluster.create_executor()

    def cancel():
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        executor.stop[0] = 1

    threading.Thread(target=cancel).start()
    with pytest.raises(Cancelled):
        list(executor.map(run_until_cancelled, tmp_path, range(100)))
    # Each worker has one thread, which a task that was still running would occupy.
    assert {pid for _, pid in cluster.create_executor().map(sleep_and_get_pid, 0.02, range(8))} == dask.pids


@pytest.mark.slow
def test_error_is_raised_in_order_and_not_logged_by_workers(cluster, dask):
    results_seen = []
    with pytest.raises(InvalidInput, match=r"8\.675309") as caught:
        results_seen.extend(cluster.create_executor().map(raise_on_seven, 8.675309, range(50)))
    assert (results_seen, caught.value.reason) == (list(range(7)), "UNLUCKY")
    assert "675309" not in dask.log.read_text()


@pytest.mark.slow
def test_blas_has_one_thread_on_workers(cluster):
    for threads, pid in cluster.create_executor().map(get_blas_thread_counts, None, range(4)):
        assert threads == {1}
        assert pid != LOCAL_PID


@pytest.mark.slow
def test_sharded_search_matches_serial_search(cluster):
    values = np.random.default_rng(1).random((50, 3000))
    parameters = EnumerationParameters(delta=0.1, min_samples=4, min_genes=8)
    local_batches, remote_batches = (
        [serialization.encode(batch) for batch in enumerate_patterns(values, parameters, executor)]
        for executor in (TaskExecutor(), cluster.create_executor())
    )
    assert len(local_batches) > 10
    assert local_batches == remote_batches


@pytest.mark.slow
def test_workers_with_other_versions_are_rejected_with_warning(settings, cluster, monkeypatch, caplog):
    monkeypatch.setattr(cluster_connection, "get_library_versions", lambda: {"phenosift": "99.0"})
    with closing(create_pool(settings)) as other:
        wait_until(lambda: count_logged(caplog, "DASK_WORKER_UNUSABLE") >= 2)
        assert {pid for _, pid in other.create_executor().map(sleep_and_get_pid, 0, range(8))} == {LOCAL_PID}
    assert "99.0" in caplog.text


@pytest.mark.slow
def test_certificate_from_another_ca_is_rejected(settings, cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cluster_connection, "_SCHEDULER_TIMEOUT_SECONDS", 1)
    other = certificates.create_certificates(tmp_path)
    with connect_pool(settings, 0, tls_certificate=other.certificate, tls_key=other.key) as untrusted:
        wait_until(lambda: count_logged(caplog, "DASK_UNAVAILABLE"))
        assert {pid for _, pid in untrusted.create_executor().map(sleep_and_get_pid, 0, range(8))} == {
            LOCAL_PID
        }


def test_tasks_run_locally_without_scheduler():
    with closing(create_pool(Settings(dask=f"127.0.0.1:{find_free_port()}", dask_after_seconds=0))) as pool:
        assert list(pool.create_executor().map(sleep_and_get_pid, 0, range(9))) == [
            (i, LOCAL_PID) for i in range(9)
        ]


@pytest.mark.slow
def test_tasks_run_locally_when_scheduler_hangs(settings, dask, cluster, monkeypatch):
    results = cluster.create_executor().map(sleep_and_get_pid, 0.05, range(60))
    results_seen = [next(results)]
    monkeypatch.setattr(cluster_connection, "_SCHEDULER_TIMEOUT_SECONDS", 1)
    dask.scheduler.send_signal(signal.SIGSTOP)
    try:
        results_seen.extend(results)
    finally:
        dask.scheduler.send_signal(signal.SIGCONT)
    assert [item for item, _ in results_seen] == list(range(60))
    assert results_seen[0][1] != LOCAL_PID == results_seen[-1][1]
    wait_until(lambda: cluster.connection.thread_count == 2)


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("tcp://scheduler.invalid:8786", "BAD_SETTING"),
        ("scheduler.invalid:8786", "BAD_SETTING"),
        ("tls://127.0.0.1:8786", "BAD_SETTING"),
        ("ws://127.0.0.1:8786", "BAD_ADDRESS"),
        ("127.0.0.1", "BAD_ADDRESS"),
    ],
)
def test_unsafe_addresses_are_refused(address, reason):
    with pytest.raises(InvalidInput) as caught:
        validate_dask_settings(Settings(dask=address))
    assert caught.value.reason == reason


def test_plaintext_can_be_allowed():
    assert validate_dask_settings(Settings(dask="tcp://scheduler.invalid:8786", allow_plaintext=True)) is None


@pytest.mark.slow
def test_unreadable_ca_file_is_refused(settings, tmp_path):
    with pytest.raises(InvalidInput) as caught:
        create_pool(dataclasses.replace(settings, tls_ca=tmp_path / "missing"))
    assert caught.value.reason == "BAD_SETTING"


@pytest.mark.slow
def test_dask_is_optional():
    script = """
import sys
sys.modules["distributed"] = None
from phenosift.core.settings import Settings
from phenosift_server.api.server import create_pool
create_pool(Settings()).close()
try:
    create_pool(Settings(dask=sys.argv[1]))
except ValueError as error:
    print(error.reason)
"""
    command = [sys.executable, "-c", script, f"127.0.0.1:{find_free_port()}"]
    assert subprocess.check_output(command, text=True) == "MISSING_EXTRA\n"
