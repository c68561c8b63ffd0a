"""File system helpers: atomic writes, temporary directories, checksums and syncing."""

import errno
import hashlib
import os
import shutil
import socket
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from phenosift.core.errors import InvalidInput

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]

UUID_GLOB = "[0-9a-f]" * 32


@contextmanager
def translate_write_errors(target_path: Path) -> Iterator[None]:
    """Translate an OSError in the block into an error that names `target_path`.

    Raises:
        InvalidInput: UNWRITABLE_FILE.
    """
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"Cannot write {target_path}: {error.strerror or error}.", "UNWRITABLE_FILE"
        ) from error


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a draft path, which atomically replaces `path` if the block succeeds.

    Raises:
        InvalidInput: UNWRITABLE_FILE.
    """
    target_path = Path(path).expanduser()
    with translate_write_errors(target_path):
        target_path.parent.mkdir(parents=True, exist_ok=True)
        draft_path = target_path.parent / f".{uuid.uuid4().hex}{target_path.suffix}"
        try:
            yield draft_path
            draft_path.replace(target_path)
        finally:
            draft_path.unlink(missing_ok=True)


@contextmanager
def create_scratch_directory(parent_directory: Path, prefix: str) -> Iterator[Path]:
    """Yield a private temporary directory.

    On POSIX systems it is locked while in use, so that the user's next call can remove one that a killed
    process has left.

    Args:
        parent_directory: Where to create it.
        prefix: The start of its name.
    """
    if sys.platform == "win32":
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=parent_directory, ignore_cleanup_errors=True
        ) as name:
            yield Path(name)
        return
    # Locks on a network file system may not reach other hosts, so each host cleans up only its own.
    host_prefix = f"{prefix}{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
    for candidate in parent_directory.glob(host_prefix + UUID_GLOB):
        with suppress(OSError), _open_directory(candidate) as descriptor:
            if os.fstat(descriptor).st_uid == os.getuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(candidate)
    owner_pid = os.getpid()
    directory = parent_directory / f"{host_prefix}{uuid.uuid4().hex}"
    unlocked_directory = directory.with_suffix(".new")
    unlocked_directory.mkdir(mode=0o700)
    with _open_directory(unlocked_directory) as descriptor:
        with suppress(OSError):  # without lock support, no other process can lock and remove it either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield unlocked_directory.rename(directory)
        finally:
            if os.getpid() == owner_pid:  # a forked child must not remove its parent's directory
                shutil.rmtree(directory, ignore_errors=True)


def read_bytes(path: PathLike) -> bytes:
    """Return the content of the file at `path`.

    Raises:
        InvalidInput: UNREADABLE_FILE.
    """
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.", "UNREADABLE_FILE") from None


def compute_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_path(path: Path) -> None:
    """Flush the file, or the entries of the directory, at `path` to permanent storage."""
    is_windows = sys.platform == "win32"
    if is_windows and path.is_dir():  # Windows cannot open a directory, and flushes only writable files
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Flush the open file `descriptor` to permanent storage. On macOS, fsync stops at the drive's cache."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as on an SMB share
                raise
    os.fsync(descriptor)


@contextmanager
def _open_directory(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
