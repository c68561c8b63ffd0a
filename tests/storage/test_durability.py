"""Runs, records and backups survive restarts, crashes and resource limits."""

import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import psutil
import pytest

import phenosift
from phenosift.client.backup import restore_stores
from phenosift.v1.patterns_pb2 import DiscoverRequest
from phenosift.v1.scoring_pb2 import RecordScoringsRequest
from phenosift_server.storage.journal import Journal
from tests.servers import ServerProcess, query_store, raises_reason, run_cli, wait_until

RELAPSE = {"label": "outcome", "case": "relapse"}
UNVALIDATED = RELAPSE | {"validate": False}
LONG_RUNNING = RELAPSE | {"permutations": 100_000}


def count_permutations(run):
    progress = run.record.progress
    is_permuting = "permut" in progress.stage.lower() and progress.total > 100
    return progress.done if is_permuting else 0


def wait_for_checkpoint(run):
    """Return a number of permutations that have certainly been saved."""
    saved_count = wait_until(lambda: count_permutations(run))
    time.sleep(0.5)  # the checkpoint interval: the next task to finish saves all earlier ones
    reported_count = count_permutations(run)
    wait_until(lambda: count_permutations(run) > reported_count + 1)
    return saved_count


def measure_cpu_seconds(process, duration_seconds):
    initial_seconds = sum(process.cpu_times()[:2])
    time.sleep(duration_seconds)
    return sum(process.cpu_times()[:2]) - initial_seconds


@pytest.mark.slow
def test_two_processes_keep_runs_and_scores_across_a_restart(tmp_path, data):
    with (
        ServerProcess(tmp_path, "selection") as selection,
        ServerProcess(tmp_path, "patterns", "--selection", selection.address) as patterns,
        phenosift.connect(selection=selection.address, patterns=patterns.address) as lab,
    ):
        signature = lab.select(data, **UNVALIDATED)
        run = lab.submit_discover(data, **RELAPSE, signature=signature, repeats=1, permutations=19)
        catalog = run.result()
        calls, runs = catalog.classify(data), lab.runs()
        for server in (selection, patterns):
            server.kill()
            server.start()
        pd.testing.assert_frame_equal(lab.runs(), runs)
        pd.testing.assert_frame_equal(lab.run(run.name).result().classify(data), calls, check_exact=True)
        assert len(lab.scorings("P001")) == 2
        lab.set_alias("panel", signature)
        patterns.stop()
        assert lab.model("panel").hash == signature.hash
    gene_rows = query_store(tmp_path, "selection", "SELECT gene FROM model_genes")
    assert [gene for (gene,) in gene_rows] == signature.gene_ids
    cover = query_store(
        tmp_path, "patterns", "SELECT genes FROM model_patterns WHERE in_cover ORDER BY pattern"
    )
    assert [genes for (genes,) in cover] == list(catalog.patterns.query("in_cover")["genes"])


@pytest.mark.slow
@pytest.mark.parametrize(("signal_number", "attempts"), [(signal.SIGKILL, 2), (signal.SIGTERM, 1)])
def test_interrupted_run_resumes_and_its_waiter_reconnects(tmp_path, data, signal_number, attempts):
    arguments = RELAPSE | {"permutations": 600}
    with ServerProcess(tmp_path, "selection") as server, phenosift.connect(selection=server.address) as lab:
        run = lab.submit_select(data, **arguments)
        with ThreadPoolExecutor(1) as pool:
            waiter = pool.submit(lab.run(run.name).result)
            wait_for_checkpoint(run)
            assert server.stop(signal_number) == (0 if signal_number == signal.SIGTERM else -signal_number)
            assert query_store(tmp_path, "selection", "SELECT count(*) FROM checkpoints")[0][0] > 0
            server.start()
            assert waiter.result().hash == lab.select(data, **arguments).hash
        assert run.record.attempts == attempts
    assert query_store(tmp_path, "selection", "SELECT count(*) FROM checkpoints") == [(0,)]


@pytest.mark.slow
def test_run_resumes_from_checkpoints_until_max_attempts(tmp_path, data):
    with (
        ServerProcess(tmp_path, "selection", "--max-attempts", 2) as server,
        phenosift.connect(selection=server.address) as lab,
    ):
        run = lab.submit_select(data, **LONG_RUNNING)
        wait_until(lambda: count_permutations(run) > 300)
        saved_count = wait_for_checkpoint(run)
        server.kill()
        server.start()
        assert wait_until(lambda: count_permutations(run)) >= saved_count
        server.kill()
        server.start()
        with raises_reason("TOO_MANY_ATTEMPTS"):
            run.result()
        assert (run.record.failure.code, run.record.attempts) == ("INTERNAL", 2)


@pytest.mark.slow
def test_long_runs_do_not_block_others_and_cancelling_frees_the_cpu(tmp_path, data):
    with ServerProcess(tmp_path) as server, phenosift.connect(server=server.address) as lab:
        runs = [lab.submit_discover(data, **LONG_RUNNING), lab.submit_select(data, **LONG_RUNNING)]
        wait_until(lambda: all(map(count_permutations, runs)))
        assert lab.select(data, **RELAPSE, repeats=1, permutations=19).classify(data)["call"].notna().any()
        assert [run.state for run in runs] == ["running", "running"]
        with lab.stream_patterns(np.random.default_rng(0).random((60, 2000)), delta=0.3, min_genes=150):
            assert all(run.cancel() for run in runs)
        process = psutil.Process(server.process.pid)
        wait_until(lambda: measure_cpu_seconds(process, 1) < 0.05, 15)


@pytest.mark.slow
def test_job_too_large_for_memory_does_not_affect_others(tmp_path, data):
    with (
        ServerProcess(tmp_path, "selection", "--memory-mib", 4) as server,
        phenosift.connect(selection=server.address) as lab,
    ):
        with raises_reason("JOB_TOO_LARGE"):
            lab.select(phenosift.simulate(100, 2000), **UNVALIDATED)
        assert lab.select(data, **UNVALIDATED).gene_ids


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_file_size_limit_fails_only_writes(tmp_path, data):
    with (
        ServerProcess(tmp_path, "selection") as server,
        phenosift.connect(selection=server.address, patience=5) as lab,
    ):
        model = lab.select(data, **UNVALIDATED)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
        with raises_reason("DISK_FULL"):
            lab.select(phenosift.simulate(40, 200, seed=1), **UNVALIDATED)
        with pytest.raises(phenosift.LimitExceeded):
            lab.select(data, **UNVALIDATED, seed=1)
        assert list(lab.runs()["state"]) == ["succeeded"]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert lab.select(data, **UNVALIDATED, seed=1).gene_ids
        server.kill()
        server.start()
        assert list(lab.runs()["state"]) == ["succeeded"] * 2
        assert len(lab.datasets()) == 1
        assert model.classify(data)["call"].notna().any()


def test_deleting_frees_the_files(tmp_path, data):
    with phenosift.connect(tmp_path) as lab:
        run = lab.submit_select(data, **UNVALIDATED)
        for item in (run, run.result(), run.record.specification.dataset):
            assert list(tmp_path.glob("selection/m*/*"))
            lab.delete(item)
    assert not list(tmp_path.glob("selection/m*/*"))
    assert query_store(tmp_path, "selection", "SELECT count(*) FROM model_genes") == [(0,)]


@pytest.mark.slow
def test_live_backup_restores_completely(tmp_path, data):
    with ServerProcess(tmp_path / "live") as server, phenosift.connect(server=server.address) as lab:
        catalog = lab.discover(data, **UNVALIDATED)
        lab.set_alias("panel", catalog)
        calls = catalog.classify(data)
        unfinished = lab.submit_select(data, **LONG_RUNNING)
        first = lab.backup(tmp_path / "backups/backup-0Z")
        backup = run_cli(
            "backup", tmp_path / "backups", "--server", server.address, "--keep", 1
        ).stdout.strip()
        assert not first.exists()
    with raises_reason("IS_A_BACKUP"):
        phenosift.connect(backup)
    run_cli("restore", backup, "--workspace", tmp_path / "restored")
    with phenosift.connect(tmp_path / "restored") as lab:
        assert len(lab.scorings()) == len(calls)
        pd.testing.assert_frame_equal(lab.model("panel").classify(data), calls, check_exact=True)
        wait_until(lambda: count_permutations(lab.run(unfinished.name)))
        newest = lab.submit_select(data, **UNVALIDATED)
        assert list(lab.runs()["name"])[:2] == [newest.name, unfinished.name]
    with raises_reason("FOLDER_EXISTS"):
        restore_stores(backup, tmp_path / "restored")

    (matrix,) = (tmp_path / "backups").glob("*/selection/matrices/*")
    matrix.write_bytes(matrix.read_bytes()[:-1])
    assert matrix.name in run_cli("restore", backup, "--workspace", tmp_path / "corrupt", status=1).stderr
    assert not list((tmp_path / "corrupt").iterdir())
    checksums_path = matrix.parents[1] / "SHA256SUMS"
    lines = checksums_path.read_text().splitlines(keepends=True)
    checksums_path.write_text("".join(line for line in lines if matrix.name not in line))
    with raises_reason("DAMAGED_BACKUP"):
        restore_stores(backup, tmp_path / "corrupt")


def test_journal_append_syncs_the_segment_and_its_directory(tmp_path, monkeypatch):
    synced_sizes, delivered = {}, []

    def record_sync(descriptor):
        status = os.fstat(descriptor)
        synced_sizes[status.st_ino] = status.st_size

    monkeypatch.setattr("phenosift.core.files.sync_descriptor", record_sync)
    monkeypatch.setattr("phenosift_server.storage.journal.sync_descriptor", record_sync)
    journal = Journal(tmp_path, delivered.extend)
    journal.close()  # stops background delivery
    journal.append(RecordScoringsRequest(scorings=[{"request_id": "one"}]))
    (segment,) = tmp_path.iterdir()
    assert synced_sizes[segment.stat().st_ino] == segment.stat().st_size
    assert tmp_path.stat().st_ino in synced_sizes
    journal.flush()
    assert [scoring.request_id for scoring in delivered] == ["one"]


@pytest.mark.slow
def test_many_discoveries_on_a_signature_do_not_starve_one_process(data):
    with phenosift.connect(timeout=60) as lab, ThreadPoolExecutor(80) as pool:
        signature = lab.select(data, **UNVALIDATED)
        # Refused only once the signature has been fetched, so that no run starts.
        design = {"labels": data.samples["outcome"].to_dict(), "cases": ["nobody"]}
        channel = lab._connection.get_channel("patterns")
        request = DiscoverRequest(signature=signature.name, design=design)
        submit = partial(channel.call, channel.patterns.Discover, request)
        futures = [pool.submit(submit) for _ in range(80)]
        assert {future.exception().reason for future in futures} == {"UNKNOWN_LABEL"}


def test_newer_workspace_is_refused_and_unmodified(tmp_path, data):
    def hash_files():
        return {
            path: hashlib.sha256(path.read_bytes()).digest() for path in tmp_path.rglob("*") if path.is_file()
        }

    with phenosift.connect(tmp_path) as lab:
        lab.select(data, **UNVALIDATED)
    with duckdb.connect(tmp_path / "selection/selection.duckdb") as connection:
        connection.execute("UPDATE schema_version SET version = version + 1")
    initial_hashes = hash_files()
    with raises_reason("NEWER_FORMAT"):
        phenosift.connect(tmp_path)
    assert hash_files() == initial_hashes


def test_store_without_its_database_keeps_its_files(tmp_path, data):
    with phenosift.connect(tmp_path / "original") as lab:
        lab.select(data, **UNVALIDATED)
    shutil.copytree(tmp_path / "original", tmp_path / "copy", ignore=shutil.ignore_patterns("*.duckdb"))
    with raises_reason("UNREADABLE_WORKSPACE"):
        phenosift.connect(tmp_path / "copy")
    assert len(list(tmp_path.glob("copy/selection/m*/*"))) == 2


@pytest.mark.slow
def test_second_process_gets_workspace_in_use(tmp_path):
    with phenosift.connect(tmp_path) as lab:
        with phenosift.connect(tmp_path) as same_process:
            assert same_process.runs().empty
        assert lab.runs().empty
        error = json.loads(run_cli("runs", "list", "--workspace", tmp_path, "--json", status=1).stdout)[
            "error"
        ]
        assert error["reason"] == "WORKSPACE_IN_USE"
        assert f"phenosift serve --workspace {tmp_path}" in error["message"]


@pytest.mark.slow
def test_unclosed_connection_requeues_its_run_at_exit(tmp_path):
    script = f"""
import phenosift
phenosift.connect({str(tmp_path)!r}).submit_select(phenosift.simulate(40, 200), **{LONG_RUNNING})
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, "")
    assert query_store(tmp_path, "selection", "SELECT state, attempts FROM runs") == [("queued", 0)]


@pytest.mark.slow
def test_port_in_use_is_refused(tmp_path):
    with ServerProcess(tmp_path / "first", "selection") as first:
        process = run_cli("serve", "--workspace", tmp_path / "second", "--listen", first.address, status=1)
        assert first.address in process.stderr
