"""A truncated or corrupt write-ahead log (WAL) keeps its readable transactions, and the loss is reported."""

import shutil
import warnings
from contextlib import closing

import pytest

import phenosift
from phenosift.client.backup import restore_stores
from phenosift.v1.scoring_pb2 import ScoringFilter
from phenosift_server.storage import Store
from tests.servers import ServerProcess, fetch_url, find_free_port, run_cli
from tests.storage.support import UNVALIDATED, flip_bit, get_sample_ids, make_scoring

SAMPLE_IDS = [f"S{index}" for index in range(10)]
WAL_PATH = "selection/selection.duckdb.wal"


@pytest.fixture(scope="module")
def crash_image(tmp_path_factory):
    """A workspace as a kill leaves it, with one transaction per sample in its WAL, and each one's end offset."""
    directory = tmp_path_factory.mktemp("crash")
    commit_offsets = []
    with closing(Store(directory / "live", "selection")) as store:
        for sample_id in SAMPLE_IDS:
            store.scorings.add([make_scoring(sample_id)])
            commit_offsets.append((directory / "live" / WAL_PATH).stat().st_size)
        return shutil.copytree(directory / "live", directory / "image"), commit_offsets


def copy_with_wal(image, workspace, corrupt):
    shutil.copytree(image, workspace)
    wal = corrupt((image / WAL_PATH).read_bytes())
    (workspace / WAL_PATH).write_bytes(wal)
    return wal


def list_sample_ids(store):
    return get_sample_ids(store.scorings.list_page(ScoringFilter(), 0, "").scorings)


def check_recovery(workspace, expected_ids, report_count):
    """Check the records and reports, also after a write and a restart."""
    with closing(Store(workspace, "selection")) as store:
        assert list_sample_ids(store) == expected_ids
        store.scorings.add([make_scoring("new")])
        shutil.copytree(workspace, workspace / "second-crash")
    with closing(Store(workspace / "second-crash", "selection")) as store:
        assert list_sample_ids(store) == [*expected_ids, "new"]
    assert len(list(workspace.glob("second-crash/selection/quarantine/*.txt"))) == report_count


@pytest.mark.parametrize("extra_bytes", [0, 50], ids=["between-transactions", "inside-a-transaction"])
def test_truncated_wal_is_quarantined_and_reported(crash_image, tmp_path, extra_bytes):
    image, commit_offsets = crash_image
    wal = copy_with_wal(image, tmp_path / "lab", lambda wal: wal[: commit_offsets[5] + extra_bytes])
    check_recovery(tmp_path / "lab", SAMPLE_IDS[:6], report_count=1)
    assert [path.read_bytes() for path in tmp_path.glob("lab/selection/quarantine/*.wal")] == [wal]


@pytest.mark.parametrize("offset", [0, 3, 9, 30])
def test_corrupt_wal_header_is_reported(crash_image, tmp_path, offset):
    copy_with_wal(crash_image[0], tmp_path / "lab", lambda wal: flip_bit(wal, offset))
    check_recovery(tmp_path / "lab", [], report_count=1)


@pytest.mark.parametrize("offset", [0, 5, 10, 20, 200], ids=lambda offset: f"byte-{offset}")
def test_corrupt_wal_entry_keeps_earlier_transactions(crash_image, tmp_path, offset):
    image, commit_offsets = crash_image
    copy_with_wal(image, tmp_path / "lab", lambda wal: flip_bit(wal, commit_offsets[3] + offset))
    check_recovery(tmp_path / "lab", SAMPLE_IDS[:4], report_count=1)


def test_unacknowledged_partial_transaction_is_not_a_loss(crash_image, tmp_path):
    image, commit_offsets = crash_image
    copy_with_wal(image, tmp_path / "lab", lambda wal: wal + wal[commit_offsets[0] :][:50])
    check_recovery(tmp_path / "lab", SAMPLE_IDS, report_count=0)


@pytest.mark.slow
def test_lost_run_and_alias_are_reported_until_acknowledged(tmp_path, data):
    workspace, monitor = tmp_path / "lab", f"127.0.0.1:{find_free_port()}"
    with phenosift.connect(tmp_path / "live") as lab:
        lab.set_alias("panel", lab.select(data, **UNVALIDATED))
        copy_with_wal(tmp_path / "live", workspace, lambda wal: wal[: len(wal) // 2])

    with (
        ServerProcess(workspace, "--monitor", monitor) as server,
        phenosift.connect(server=server.address) as lab,
    ):
        with pytest.warns(RuntimeWarning, match="Data loss"):
            assert lab.aliases().empty
        with pytest.warns(RuntimeWarning, match="Data loss"):
            restore_stores(lab.backup(tmp_path / "backup"), tmp_path / "restored")
        assert "DATA_LOSS" in server.log.read_text()
        assert 'phenosift_data_losses{service="selection"} 1.0' in fetch_url(monitor, "/metrics")[1]
        assert "Data loss" in run_cli("runs", "list", "--server", server.address).stderr

        shutil.rmtree(workspace / "selection/quarantine")
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            lab.aliases()
    with phenosift.connect(tmp_path / "restored") as lab, pytest.warns(RuntimeWarning, match="Data loss"):
        lab.scorings()
