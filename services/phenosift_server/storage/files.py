"""File system primitives of a store: atomic writes, free space and the directory lock."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

from phenosift.core.errors import Conflict, LimitExceeded
from phenosift.core.files import sync_path

# Uploads and new runs must leave this much free, so that results and deletions can still be recorded.
RESERVED_BYTES = 32 << 20
# Directories with this prefix in a store are temporary, and are deleted at start-up.
TEMPORARY_PREFIX = "snapshot-"
# Occupies space that a deletion can free for its own transaction when the disk is completely full.
_BALLAST_FILE = "ballast"
_BALLAST_BYTES = 256 << 10


def publish_file(draft_path: Path, path: Path) -> None:
    """Atomically and durably rename the complete file `draft_path` to `path`."""
    sync_path(draft_path)
    draft_path.replace(path)
    sync_path(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    """Atomically and durably write `content` to `path`."""
    draft_path = path.with_name(f"{path.name}.draft")
    try:
        draft_path.write_bytes(content)
        publish_file(draft_path, path)
    finally:
        draft_path.unlink(missing_ok=True)


def has_space(directory: Path, size_bytes: int, reserved_bytes: int = RESERVED_BYTES) -> bool:
    """Return whether writing `size_bytes` to `directory` would leave `reserved_bytes` free."""
    return shutil.disk_usage(directory).free >= size_bytes + reserved_bytes


def require_space(directory: Path, size_bytes: int, reserved_bytes: int = RESERVED_BYTES) -> None:
    """Check `has_space` with the same arguments.

    Raises:
        LimitExceeded: DISK_FULL.
    """
    if not has_space(directory, size_bytes, reserved_bytes):
        raise LimitExceeded(
            f"The service's disk is full ({shutil.disk_usage(directory).free:,} bytes free). "
            "Delete runs, models or datasets, or add space.",
            "DISK_FULL",
        )


def create_ballast(directory: Path) -> None:
    """Create the ballast file in `directory`, if it is missing and the disk has space."""
    path = directory / _BALLAST_FILE
    if not path.exists() and has_space(directory, _BALLAST_BYTES):
        write_atomically(path, os.urandom(_BALLAST_BYTES))  # incompressible


def release_ballast(directory: Path) -> None:
    """Delete the ballast file in `directory` if the disk is full. Call this before a deletion."""
    if not has_space(directory, _BALLAST_BYTES, reserved_bytes=0):
        (directory / _BALLAST_FILE).unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` means that a write failed for lack of disk space or quota."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return isinstance(error, LimitExceeded) and error.reason in ("DISK_FULL", "STORE_FULL")


class DirectoryLock:
    """An exclusive lock on a directory, which it creates. The kernel releases it when the process dies.

    Raises:
        Conflict: WORKSPACE_IN_USE, if another process holds the lock.
    """

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            workspace = directory.parent
            raise Conflict(
                f"The workspace {workspace} is open in another script or server, and only one process can "
                f"open it. To share it, close that process, run `phenosift serve --workspace {workspace}`, and "
                "connect each script with phenosift.connect(server=ADDRESS), or each command with "
                "--server ADDRESS. If it is already served, just connect.",
                "WORKSPACE_IN_USE",
            ) from None

    def release(self) -> None:
        """Release the lock."""
        os.close(self._descriptor)
