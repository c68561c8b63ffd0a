"""A store on a small tmpfs that is filled to the last byte."""

import random
import shutil
import subprocess
from contextlib import closing, suppress

import pytest

import phenosift
from phenosift.client.backup import restore_stores
from phenosift.v1.scoring_pb2 import RecordScoringsRequest, ScoringFilter
from phenosift_server.jobs import analysis
from phenosift_server.storage import Store
from tests.servers import ServerProcess, fetch_url, find_free_port, raises_reason, wait_until
from tests.storage.support import UNVALIDATED, find_files_containing, get_sample_ids, make_scoring

pytestmark = pytest.mark.slow


class SmallDisk:
    def __init__(self, path):
        self.path = path
        self.workspace = path / "lab"

    def fill(self, free_bytes=0):
        with (self.path / "filler").open("ab", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))
            file.truncate(file.tell() - free_bytes)

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk"
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", path]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted")
    yield SmallDisk(path)
    subprocess.run(["umount", "--lazy", path], check=True)


def test_backup_to_another_disk_needs_no_free_space(disk, tmp_path, data):
    with phenosift.connect(disk.workspace) as lab:
        model = lab.select(data, **UNVALIDATED)
        lab.set_alias("panel", model)
        calls = model.classify(data)
        disk.fill()
        lab.backup(tmp_path / "live")
    with phenosift.connect(disk.workspace) as lab:
        lab.backup(tmp_path / "reopened")
    for name in ("live", "reopened"):
        restore_stores(tmp_path / name, tmp_path / f"{name}-restored")
        with phenosift.connect(tmp_path / f"{name}-restored") as lab:
            assert len(lab.scorings()) == len(calls)
            assert lab.model("panel").classify(data).equals(calls)


def test_backup_of_a_changing_file_asks_for_a_retry(disk):
    with closing(Store(disk.workspace, "selection")) as store:
        store.scorings.add([make_scoring("a"), make_scoring("b")])
        disk.fill(free_bytes=8 << 20)
        snapshot = store.stream_snapshot()
        next(snapshot)
        store.scorings.delete(ScoringFilter(sample="a"))
        with raises_reason("SNAPSHOT_CHANGED"):
            list(snapshot)


def test_listing_includes_records_that_cannot_be_inserted(disk):
    stored_ids, journaled_ids = ["a", "b"], [f"c{index:03}" for index in range(300)]
    with closing(Store(disk.workspace, "selection")) as store:
        store.journal.close()  # stops background delivery
        store.scorings.add([make_scoring(sample_id) for sample_id in stored_ids])
        store.journal.append(RecordScoringsRequest(scorings=map(make_scoring, ["b", *journaled_ids])))
        disk.fill()
        with pytest.raises(OSError, match="No space"):
            store.journal.append(RecordScoringsRequest(scorings=[make_scoring("refused" * 1000)]))
        for change_disk in (disk.fill, disk.free):
            change_disk()
            store.journal.flush()
            first_page = store.scorings.list_page(ScoringFilter(), 200, "")
            last_page = store.scorings.list_page(ScoringFilter(), 200, first_page.next_page_token)
            assert first_page.total_size == 302
            assert get_sample_ids([*first_page.scorings, *last_page.scorings]) == stored_ids + journaled_ids
            assert store.scorings.list_page(ScoringFilter(sample="c007"), 0, "").total_size == 1
    assert not list(disk.workspace.glob("selection/quarantine"))


def test_run_waits_for_space_and_gives_the_same_model(disk, data, monkeypatch):
    arguments = {"label": "outcome", "case": "relapse", "repeats": 1, "permutations": 19}
    train_model = analysis.train_model

    def fill_disk_and_train(*train_arguments):
        monkeypatch.undo()
        disk.fill()
        return train_model(*train_arguments)

    with phenosift.connect(disk.workspace, threads=1) as lab:
        monkeypatch.setattr(analysis, "train_model", fill_disk_and_train)
        run = lab.submit_select(data, **arguments)
        wait_until(lambda: run.record.progress.stage == "waiting for disk space" or run.state == "failed")
        disk.free()
        assert run.result().hash == lab.select(data, **arguments).hash
        assert run.record.attempts == 1


def test_server_starts_on_a_full_disk_and_is_not_ready_until_there_is_space(disk, tmp_path, data):
    monitor = f"127.0.0.1:{find_free_port()}"
    with phenosift.connect(disk.workspace) as lab:
        run_name = lab.submit_select(data, "outcome", case="relapse", permutations=100_000).name
    (disk.workspace / "selection.log").symlink_to(tmp_path / "server.log")
    disk.fill()
    with (
        ServerProcess(disk.workspace, "selection", "--monitor", monitor) as server,
        phenosift.connect(selection=server.address) as lab,
    ):
        assert list(lab.runs()["name"]) == [run_name]
        assert fetch_url(monitor, "/readyz")[0] == 503
        assert fetch_url(monitor, "/healthz")[0] == 200
        disk.free()
        assert fetch_url(monitor, "/readyz")[0] == 200
        wait_until(lambda: lab.run(run_name).state == "running")


def test_deleting_works_on_a_full_disk(disk, data):
    with phenosift.connect(disk.workspace) as lab:
        run = lab.submit_select(data, **UNVALIDATED)
        resources = [run, run.result(), run.record.specification.dataset]
    with phenosift.connect(disk.workspace) as lab:
        disk.fill()
        for resource in resources:
            lab.delete(resource)
        assert lab.datasets().empty
    assert not list(disk.workspace.glob("selection/m*/*"))


def test_postponed_erasure_completes_after_a_restart(disk):
    with closing(Store(disk.workspace, "selection")) as store:
        store.scorings.add([make_scoring("withdrawn"), make_scoring("kept")])
        store.scorings.add([make_scoring("x" * (1 << 20))])  # more than the ballast frees
        disk.fill()
        assert store.scorings.delete(ScoringFilter(sample="withdrawn")) == 1
    assert find_files_containing(disk.workspace, "withdrawn")
    disk.free()
    Store(disk.workspace, "selection").close()
    assert not find_files_containing(disk.workspace, "withdrawn")
    assert find_files_containing(disk.workspace, "kept")


def test_commit_succeeds_once_if_only_its_checkpoint_fails(disk, caplog):
    incompressible_id = random.Random(0).randbytes(1 << 19).hex()
    with closing(Store(disk.workspace, "selection")) as store:
        store.scorings.add([make_scoring(incompressible_id)])
        store.database.fetch_rows("SET checkpoint_threshold = '1KB'")
        disk.fill(free_bytes=64 << 10)
        for sample_id in ("a", "b"):
            store.scorings.add([make_scoring(sample_id)])
        assert "Reopening" in caplog.text
        assert store.scorings.list_page(ScoringFilter(), 0, "").total_size == 3
    disk.free()
    with closing(Store(disk.workspace, "selection")) as store:
        assert store.scorings.list_page(ScoringFilter(), 0, "").total_size == 3
        assert not store.quarantine.read_reports()
