"""Backups: a directory with a copy of each service's store, and a checksum for every file."""

import re
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from phenosift.client.channel import Channel
from phenosift.client.connection import Connection
from phenosift.core.backup_format import CHECKSUMS_FILE, SOURCE_FILE
from phenosift.core.errors import Conflict, InvalidInput, format_list
from phenosift.core.files import (
    UUID_GLOB,
    PathLike,
    compute_checksum,
    read_bytes,
    sync_path,
    translate_write_errors,
)
from phenosift.core.settings import SERVICES
from phenosift.v1.backup_pb2 import BackupRequest

_STORE_FILE_PATTERN = re.compile(r"(?:\w+/)?\w+\.\w+(?:\.wal)?")
_DRAFT_PREFIX = ".partial-"
_TIMEOUT_SECONDS = 6 * 3600


def write_backup(connection: Connection, output_directory: PathLike) -> Path:
    """Atomically write a backup of the connected services.

    Args:
        connection: The services to copy.
        output_directory: A new or empty directory.

    Returns:
        The backup's path.

    Raises:
        Conflict: FOLDER_EXISTS, or DAMAGED_STORE if a stored file does not match its hash.
        InvalidInput: UNWRITABLE_FILE.
    """
    backup_directory = Path(output_directory).expanduser()
    with _create_directories([backup_directory]) as (draft_directory,):

        def download(service: str, channel: Channel) -> None:
            channel.retry(partial(_download_store, channel, service, draft_directory / service))

        list(connection.map_services(download))
    return backup_directory


def restore_stores(backup: PathLike, workspace: PathLike, service: str | None = None) -> list[str]:
    """Verify a backup, and copy either all of its stores into a workspace or none.

    Args:
        backup: The backup's directory.
        workspace: A workspace that does not have these stores yet.
        service: The only store to restore; None for all.

    Returns:
        The names of the restored services.

    Raises:
        Conflict: FOLDER_EXISTS.
        InvalidInput: NOT_A_BACKUP, DAMAGED_BACKUP or UNWRITABLE_FILE.
    """
    backup_directory = Path(backup).expanduser()
    workspace_directory = Path(workspace).expanduser()
    # A store without a checksum file is included, so that its incomplete copy is reported and not skipped.
    services = [name for name in SERVICES if service in (None, name) and (backup_directory / name).is_dir()]
    if not (services and list_stores(backup_directory)):
        raise _make_not_a_backup_error(backup_directory, service)
    with _create_directories([workspace_directory / name for name in services]) as draft_directories:
        for name, draft_directory in zip(services, draft_directories, strict=True):
            _copy_store(backup_directory / name, draft_directory)
    return services


def list_stores(backup_directory: Path) -> list[str]:
    """Return the names of the services in the backup at `backup_directory`."""
    return [name for name in SERVICES if (backup_directory / name / CHECKSUMS_FILE).is_file()]


def prune_backups(newest: Path, candidates: Iterable[Path], keep: int) -> Iterator[Path]:
    """Delete the superseded backups of the stores in `newest`.

    Args:
        newest: The backup that was just written; never deleted.
        candidates: Backup directories, whose names sort by age.
        keep: A backup is deleted only if each of its stores has this many newer copies.

    Yields:
        Each deleted directory.

    Raises:
        InvalidInput: UNWRITABLE_FILE.
    """
    newest_identities = _read_identities(newest)
    newer_copy_counts = Counter(newest_identities)
    for directory in sorted(set(candidates) - {newest}, reverse=True):
        identities = _read_identities(directory)
        is_same_series = bool(identities) and identities <= newest_identities
        if is_same_series and all(newer_copy_counts[identity] >= keep for identity in identities):
            with translate_write_errors(directory):
                # Renamed first, so that a partly deleted directory is not mistaken for a backup.
                shutil.rmtree(directory.rename(_make_draft_path(directory)))
            yield directory
        newer_copy_counts.update(identities)


def remove_abandoned_drafts(parent_directory: Path) -> None:
    """Delete the drafts in `parent_directory` that are older than any running backup can be."""
    for draft_directory in parent_directory.glob(_DRAFT_PREFIX + UUID_GLOB):
        with suppress(OSError):
            age_seconds = time.time() - draft_directory.stat().st_mtime
            if age_seconds > 2 * _TIMEOUT_SECONDS:
                shutil.rmtree(draft_directory)


def _read_identities(backup_directory: Path) -> set[bytes]:
    """Return the identities of a backup's stores; none if they are unreadable or it is a symbolic link."""
    try:
        if backup_directory.is_symlink():
            return set()
        return {
            (backup_directory / name / SOURCE_FILE).read_bytes() for name in list_stores(backup_directory)
        }
    except OSError:
        return set()


def _make_not_a_backup_error(directory: Path, service: str | None) -> InvalidInput:
    message = f"{directory} is not a backup of {service or 'a phenosift service'}."
    nested_backups = sorted(filter(list_stores, directory.glob("*")), reverse=True)
    if nested_backups:
        message += f" Name one of the backups in it: {format_list(nested_backups, 3)}."
    return InvalidInput(message, "NOT_A_BACKUP")


def _make_corruption_error(cause: str) -> InvalidInput:
    return InvalidInput(
        f"{cause}, so nothing was restored. Use another backup, or restore only the other service's store "
        "with --service.",
        "DAMAGED_BACKUP",
    )


def _read_checksums(store_directory: Path) -> dict[str, str]:
    """Return the checksums by relative path. A truncated list is refused, since it would restore only a part."""
    checksums_path = store_directory / CHECKSUMS_FILE
    if not checksums_path.is_file():
        raise _make_corruption_error(f"{checksums_path} is missing")
    checksums = {}
    for line in read_bytes(checksums_path).decode(errors="replace").splitlines():
        digest, _, relative_path = line.partition("  ")
        checksums[relative_path] = digest
    required_paths = [f"{store_directory.name}.duckdb"]
    for path in [*store_directory.glob("*.wal"), *store_directory.glob("*/*")]:
        required_paths.append(path.relative_to(store_directory).as_posix())
    unlisted_paths = [
        path for path in required_paths if _STORE_FILE_PATTERN.fullmatch(path) and path not in checksums
    ]
    if unlisted_paths:
        raise _make_corruption_error(f"{checksums_path} does not list {format_list(unlisted_paths, 3)}")
    return checksums


def _copy_store(source_directory: Path, destination_directory: Path) -> None:
    for relative_path, expected_checksum in _read_checksums(source_directory).items():
        destination_path = _prepare_destination(destination_directory, relative_path)
        source_path = source_directory / relative_path
        if not source_path.is_file():
            raise _make_corruption_error(f"{source_path} is missing")
        shutil.copyfile(source_path, destination_path)
        if compute_checksum(destination_path) != expected_checksum:
            raise _make_corruption_error(f"{source_path} does not match its checksum")
    (destination_directory / SOURCE_FILE).unlink(missing_ok=True)


def _download_store(channel: Channel, service: str, store_directory: Path) -> None:
    shutil.rmtree(store_directory, ignore_errors=True)  # from an earlier attempt
    checksum_lines = []
    responses = channel.stream(channel.backup.Backup, BackupRequest(parent=service), _TIMEOUT_SECONDS)
    for relative_path, file_responses in groupby(responses, lambda response: response.path):
        destination_path = _prepare_destination(store_directory, relative_path)
        with destination_path.open("wb") as file:
            file.writelines(response.data for response in file_responses)
        checksum_lines.append(f"{compute_checksum(destination_path)}  {relative_path}\n")
    (store_directory / CHECKSUMS_FILE).write_text("".join(checksum_lines), newline="\n")


def _prepare_destination(store_directory: Path, relative_path: str) -> Path:
    """Validate an untrusted `relative_path`, create its parent directory, and return the full path."""
    if not _STORE_FILE_PATTERN.fullmatch(relative_path):
        raise InvalidInput(f"{relative_path!r} is not a file of a store.", "DAMAGED_BACKUP")
    path = store_directory / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _make_draft_path(directory: Path) -> Path:
    return directory.absolute().with_name(f"{_DRAFT_PREFIX}{uuid.uuid4().hex}")


@contextmanager
def _create_directories(directories: list[Path]) -> Iterator[list[Path]]:
    """Yield a draft for each of `directories`, and publish all or none when the block ends."""
    for directory in directories:
        is_empty_directory = directory.is_dir() and not any(directory.iterdir())
        if directory.exists() and not is_empty_directory:
            raise Conflict(
                f"{directory} already exists. Choose a new directory, or stop any server that uses it and "
                "move it away.",
                "FOLDER_EXISTS",
            )
    drafts = [_make_draft_path(directory) for directory in directories]
    try:
        for draft in drafts:
            draft.mkdir(mode=0o700, parents=True)
        yield drafts
        _publish_directories(drafts, directories)
    except OSError as error:
        names = " and ".join(map(str, directories))
        raise InvalidInput(f"Cannot write {names}: {error}.", "UNWRITABLE_FILE") from error
    finally:
        for draft in drafts:
            shutil.rmtree(draft, ignore_errors=True)


def _publish_directories(drafts: list[Path], directories: list[Path]) -> None:
    for draft in drafts:
        for path in [*draft.rglob("*"), draft]:
            sync_path(path)
    with ExitStack() as rollback:
        for draft, directory in zip(drafts, directories, strict=True):
            with suppress(FileNotFoundError):
                directory.rmdir()  # Windows cannot rename onto an empty directory
            draft.rename(directory)
            rollback.callback(directory.rename, draft)
            sync_path(draft.parent)
        rollback.pop_all()
