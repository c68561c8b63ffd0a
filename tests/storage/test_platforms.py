"""File helpers on macOS and Windows, simulated by their differences from Linux."""

import errno
import fcntl
import importlib.util
import os
import sys
from contextlib import closing

import pytest

from phenosift.core import files
from phenosift.v1.scoring_pb2 import RecordScoringsRequest
from phenosift_server.storage import Store
from tests.storage.support import make_scoring

F_FULLFSYNC = 51


def simulate_macos(monkeypatch, full_sync):
    def dispatch_fcntl(descriptor, command):
        assert command == F_FULLFSYNC
        full_sync(descriptor)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", dispatch_fcntl)


def test_macos_flushes_the_drive_cache(tmp_path, monkeypatch):
    synced_inodes = set()
    with closing(Store(tmp_path, "selection")) as store, monkeypatch.context() as patch:
        store.journal.close()
        simulate_macos(patch, lambda descriptor: synced_inodes.add(os.fstat(descriptor).st_ino))
        store.journal.append(RecordScoringsRequest(scorings=[make_scoring("a")]))
        (segment_path,) = tmp_path.glob("selection/journal/*.log")
        assert synced_inodes == {segment_path.stat().st_ino, segment_path.parent.stat().st_ino}
        assert store.database.fetch_rows("SELECT current_setting('fsync_mode') AS mode") == [{"mode": "FULL"}]


def test_macos_uses_fsync_only_where_full_sync_is_unsupported(tmp_path, monkeypatch):
    error_numbers, synced_descriptors = [errno.ENOTSUP, errno.EIO], []

    def fail(_):
        raise OSError(error_numbers.pop(0), "simulated")

    simulate_macos(monkeypatch, fail)
    monkeypatch.setattr(os, "fsync", synced_descriptors.append)
    files.sync_path(tmp_path)
    with pytest.raises(OSError, match="simulated"):
        files.sync_path(tmp_path)
    assert len(synced_descriptors) == 1


def test_file_helpers_work_without_posix_calls(tmp_path, monkeypatch):
    real_open = os.open

    def open_as_windows(path, flags):
        assert not path.is_dir()
        assert flags & os.O_RDWR
        return real_open(path, flags)

    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "fcntl", None)
    for name in ("uname", "getuid", "O_DIRECTORY", "O_NOFOLLOW"):
        monkeypatch.delattr(os, name)
    specification = importlib.util.spec_from_file_location("windows_files", files.__file__)
    windows_files = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(windows_files)

    with windows_files.create_scratch_directory(tmp_path, ".draft-") as directory:
        with windows_files.write_atomically(directory / "table.tsv") as draft_path:
            draft_path.write_bytes(b"content")
        with monkeypatch.context() as patch:
            patch.setattr(os, "open", open_as_windows)
            windows_files.sync_path(directory / "table.tsv")
            windows_files.sync_path(directory)
        assert windows_files.read_bytes(directory / "table.tsv") == b"content"
    assert not list(tmp_path.iterdir())
