"""Backups, restores and start-up preserve stored data, and remove deleted data."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import phenosift
from phenosift.cli import app
from phenosift.client.backup import prune_backups, remove_abandoned_drafts, restore_stores
from phenosift.core.backup_format import SOURCE_FILE
from phenosift.core.files import create_scratch_directory
from phenosift_server.storage import Store
from phenosift_server.storage.blobs import BlobStore
from tests.servers import raises_reason


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory, data):
    """A workspace with a model and its matrix, its database from before them, and a backup."""
    directory = tmp_path_factory.mktemp("template")
    with phenosift.connect(directory / "study") as lab:
        shutil.copy(directory / "study/selection/selection.duckdb", directory / "older.duckdb")
        run = lab.submit_select(data, "outcome", case="relapse", validate=False)
        run.result()
        lab.delete(run)
        lab.backup(directory / "copy")
    return directory


@pytest.fixture
def working_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True))


def run_command(*arguments):
    app(list(arguments), standalone_mode=False)


def read_stored_files(directory_pattern="m*"):
    return {path.name: path.read_bytes() for path in Path("study/selection").glob(f"{directory_pattern}/*")}


def test_pruning_keeps_backups_of_other_stores(working_directory, capsys):
    def run_backup(workspace):
        run_command("backup", "all", "--workspace", workspace, "--keep", "1")
        stdout, stderr = capsys.readouterr()
        return Path(stdout.strip()), stderr

    with phenosift.connect("study"):
        first, _ = run_backup("study")
        shutil.copytree("study", "manual-copy")
        manual_copy, _ = run_backup("manual-copy")
        second, stderr = run_backup("study")
    assert f"Deleted {first}" in stderr
    shutil.rmtree("study")
    restore_stores(second, "study")
    restored, stderr = run_backup("study")
    assert "Deleted" not in stderr
    assert set(Path("all").iterdir()) == {manual_copy, second, restored}


def test_pruning_keeps_enough_copies_of_each_store(tmp_path):
    identities_by_backup = {"1": "sp", "2": "sp", "3": "Sp", "4": "s", "5": "s", "6": "sp", "9": "s"}
    for name, stores in identities_by_backup.items():
        for service, source in zip(("selection", "patterns"), stores, strict=False):
            store = tmp_path / name / service
            store.mkdir(parents=True)
            (store / "SHA256SUMS").touch()
            (store / SOURCE_FILE).write_text(source)
    (tmp_path / "0").mkdir()
    assert [path.name for path in prune_backups(tmp_path / "6", tmp_path.iterdir(), keep=3)] == ["4", "1"]
    assert [path.name for path in prune_backups(tmp_path / "5", tmp_path.iterdir(), keep=1)] == ["9"]
    assert sorted(os.listdir(tmp_path)) == ["0", "2", "3", "5", "6"]


def test_only_old_drafts_of_backups_are_removed(tmp_path):
    old, fresh, other = (tmp_path / f".partial-{suffix}" for suffix in ("a" * 32, "b" * 32, "notes"))
    for directory in (old, fresh, other):
        directory.mkdir()
    for directory in (old, other):
        os.utime(directory, (0, 0))
    remove_abandoned_drafts(tmp_path)
    assert set(tmp_path.iterdir()) == {fresh, other}


@pytest.mark.parametrize("kind", ["models", "matrices"])
def test_backup_refuses_a_corrupt_file(working_directory, kind):
    (file,) = Path("study/selection", kind).iterdir()
    original, arguments = file.read_bytes(), ["backup", "all", "--workspace", "study", "--keep", "1"]
    middle = len(original) // 2
    with phenosift.connect("study") as lab:
        run_command(*arguments)
        valid_backups = os.listdir("all")
        overwritten = original[:middle] + b"12345678" + original[middle + 8 :]
        for content in (None, b"", original[:middle], overwritten):
            file.unlink(missing_ok=True)
            if content is not None:
                file.write_bytes(content)
            with raises_reason("DAMAGED_STORE") as caught:
                run_command(*arguments)
            assert f"selection/{kind}/{file.name}" in str(caught.value)
            assert os.listdir("all") == valid_backups
        run_command("models", "delete", lab.models()["name"][0], "--workspace", "study")
        lab.delete(lab.datasets()["name"][0])
        run_command(*arguments)
        assert os.listdir("all") != valid_backups


@pytest.mark.parametrize("is_missing", [False, True])
def test_corrupt_file_is_refused_until_it_is_uploaded_again(working_directory, data, is_missing):
    with phenosift.connect("study") as lab:
        model = lab.model(lab.models()["name"][0])
        dataset = lab.datasets()["name"][0]
        original = read_stored_files()
        for file in Path("study/selection").glob("m*/*"):
            content = bytearray(file.read_bytes())
            content[len(content) // 2] ^= 1
            file.write_bytes(content)
            if is_missing:
                file.unlink()
        with raises_reason("DAMAGED_STORE"):
            lab.dataset(dataset)
        with raises_reason("DAMAGED_STORE"):
            run_command("models", "show", model.name, "--workspace", "study")
        lab.load(model)
        assert read_stored_files("models").items() <= original.items()
        assert lab.select(data, "outcome", case="relapse", validate=False).hash == model.hash
    assert read_stored_files() == original


def test_moved_store_refuses_writes(working_directory, data):
    with phenosift.connect("study") as lab:
        model = lab.model(lab.models()["name"][0])
        lab.set_alias("logged", model)
        with raises_reason("FOLDER_EXISTS"):
            restore_stores("copy", "study")
        Path("study").rename("moved")
        restore_stores("copy", "study")
        for change in (lambda: lab.set_alias("panel", model), lambda: model.classify(data)):
            with raises_reason("STORE_MOVED"):
                change()
        wal_path = Path("study/selection/selection.duckdb.wal")
        wal_path.write_bytes(b"the successor's")
    assert wal_path.read_bytes() == b"the successor's"
    wal_path.unlink()
    for workspace in ("study", "moved"):
        with phenosift.connect(workspace) as lab:
            assert list(lab.models()["name"]) == [model.name]
            assert len(lab.aliases()) == (workspace == "moved")


def test_new_store_requires_an_empty_directory_and_makes_it_private(tmp_path):
    unrelated_directory = tmp_path / "patterns/snapshot-2026"
    unrelated_directory.mkdir(parents=True)
    (tmp_path / "selection").mkdir(0o755)
    with raises_reason("FOLDER_EXISTS"):
        phenosift.connect(tmp_path)
    assert unrelated_directory.exists()
    assert (tmp_path / "selection").stat().st_mode & 0o777 == 0o700


def test_errors_contain_untruncated_resource_names(working_directory):
    with phenosift.connect("study") as lab:
        dataset = lab.datasets()["name"][0]
        with raises_reason("STILL_REFERENCED") as caught:
            lab.delete(dataset)
        assert lab.models()["name"][0] in str(caught.value)
    with closing(Store(Path("study"), "patterns")) as store, raises_reason("DATASET_NOT_FOUND") as caught:
        store.datasets.get(dataset)
    assert dataset in str(caught.value)


def test_restore_refuses_a_store_without_checksums(working_directory):
    Path("copy/patterns/SHA256SUMS").unlink()
    with raises_reason("DAMAGED_BACKUP"):
        restore_stores("copy", "new")
    assert restore_stores("copy", "new", "selection") == ["selection"]


def test_restore_is_atomic(working_directory):
    database = Path("copy/patterns/patterns.duckdb")
    original = database.read_bytes()
    database.write_bytes(original[:-1])
    with raises_reason("DAMAGED_BACKUP"):
        restore_stores("copy", "new")
    assert not os.listdir("new")
    database.write_bytes(original)
    assert restore_stores("copy", "new") == ["selection", "patterns"]


def test_orphaned_files_are_moved_and_return_with_the_newer_database(working_directory, caplog):
    database, files = Path("study/selection/selection.duckdb"), read_stored_files()
    database.rename("newer.duckdb")
    shutil.copy("older.duckdb", database)
    Path("study/selection/matrices/half.draft").write_text("half")
    Store(Path("study"), "selection").close()
    assert (read_stored_files(), read_stored_files("set-aside")) == ({}, files)
    assert all(name in caplog.text for name in files)
    shutil.copy("newer.duckdb", database)
    Store(Path("study"), "selection").close()
    assert (read_stored_files(), read_stored_files("set-aside")) == (files, {})


@pytest.mark.parametrize(("step", "deleted"), [("write_tombstone", False), ("collect_garbage", True)])
def test_interrupted_deletion_is_rolled_back_or_completed(working_directory, monkeypatch, step, deleted):
    write_tombstone = BlobStore.write_tombstone

    def simulate_crash(self, *arguments):
        if step == "write_tombstone":
            write_tombstone(self, *arguments)
        raise SystemExit

    files = read_stored_files()
    shutil.copytree("study/selection/models", "study/selection/set-aside")
    store = Store(Path("study"), "selection")
    with monkeypatch.context() as patch:
        patch.setattr(BlobStore, step, simulate_crash)
        for table in [store.models, store.datasets] if deleted else [store.models]:
            with pytest.raises(SystemExit):
                table.delete(table.files.list_names()[0])
    store.close()
    Store(Path("study"), "selection").close()
    assert read_stored_files("*") == ({} if deleted else files)
    assert read_stored_files() == ({} if deleted else files)


KILLED_SCRIPT = """
import os, pathlib, sys
from phenosift.core.files import create_scratch_directory
with create_scratch_directory(pathlib.Path(sys.argv[1]), "phenosift-") as directory:
    (directory / "matrix").touch()
    (directory / "link").symlink_to(sys.argv[2])
    os._exit(0)
"""


@pytest.mark.slow
def test_temporary_workspace_removes_only_abandoned_directories(tmp_path, monkeypatch):
    unrelated_directory = tmp_path / "phenosift-unrelated"
    unrelated_directory.mkdir()
    (unrelated_directory / "data").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with create_scratch_directory(tmp_path, "phenosift-") as live:
        subprocess.run([sys.executable, "-c", KILLED_SCRIPT, tmp_path, unrelated_directory], check=True)
        (abandoned,) = set(tmp_path.iterdir()) - {unrelated_directory, live}
        link = live.with_name(live.name[:-32] + "0" * 32)
        link.symlink_to(unrelated_directory)
        with monkeypatch.context() as patch:
            patch.setattr(os, "getuid", lambda: unrelated_directory.stat().st_uid + 1)
            with create_scratch_directory(tmp_path, "phenosift-"):
                assert (abandoned / "matrix").exists()
        phenosift.connect().close()
        assert set(tmp_path.iterdir()) == {unrelated_directory, live, link}
    assert (unrelated_directory / "data").exists()


def test_backup_keeps_a_file_that_is_deleted_while_it_streams(working_directory):
    files = read_stored_files()
    with closing(Store(Path("study"), "selection")) as store:
        snapshot = store.stream_snapshot()
        next(snapshot)
        for table in (store.models, store.datasets):
            table.delete(table.files.list_names()[0])
        assert files.items() <= {(Path(path).name, data) for path, data in snapshot}
    assert read_stored_files() == {}
