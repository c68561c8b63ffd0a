"""Replace the files of an output directory, using a manifest of checksums to identify those that a run wrote."""

import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from phenosift.cli.printing import print_stderr
from phenosift.client.signals import defer_signals
from phenosift.core.files import (
    compute_checksum,
    create_scratch_directory,
    read_bytes,
    translate_write_errors,
    write_atomically,
)

Checksums = dict[str, str]  # by file name

_MANIFEST_FILE = ".phenosift-results"
_ARCHIVE_DIRECTORY = "earlier"


def find_user_files(directory: Path, names: Iterable[str]) -> list[Path]:
    """Return the files among `names` in `directory` that no run wrote, or that were modified afterwards."""
    _, checksums = _read_manifest(directory)
    return sorted(directory / name for name in set(names) - set(checksums) if (directory / name).exists())


def publish_files(
    directory: Path, model_hash: str, write_files: Callable[[Path], None], *, keep_existing: bool = False
) -> None:
    """Write a model's files into a draft directory, and then move them into `directory`.

    Args:
        directory: The output directory. The files of another model are archived under `earlier/`.
        model_hash: The model that the files belong to.
        write_files: Writes them into the directory that it receives.
        keep_existing: Keep the files that this model already has in `directory`.

    Raises:
        InvalidInput: UNWRITABLE_FILE.
    """
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with create_scratch_directory(directory, ".draft-") as draft_directory:
            write_files(draft_directory)
            previous_hash, previous_checksums = _read_manifest(directory)
            if keep_existing and previous_hash == model_hash:
                for name in previous_checksums:
                    shutil.copy2(directory / name, draft_directory / name)
            checksums = {path.name: compute_checksum(path) for path in draft_directory.iterdir()}
            with defer_signals():
                print_stderr(*_swap_files(directory, model_hash, draft_directory, checksums))


def _swap_files(directory: Path, model_hash: str, draft_directory: Path, checksums: Checksums) -> list[str]:
    """Return the messages to print. At every step, the files are of one model and listed in the manifest."""
    messages = []
    previous_hash, previous_checksums = _read_manifest(directory)
    for path in find_user_files(directory, checksums):  # saved during the run, after the check for conflicts
        archive = _find_unused_directory(directory / _ARCHIVE_DIRECTORY / "changed", [path.name])
        archive.mkdir(parents=True, exist_ok=True)
        messages.append(
            f"Moved {path}, which was modified during the run, to {path.replace(archive / path.name)}"
        )
    if previous_checksums and previous_hash != model_hash:
        archive = _find_unused_directory(
            directory / _ARCHIVE_DIRECTORY / previous_hash[:12], previous_checksums
        )
        _move_files(directory, archive, previous_hash, previous_checksums)
        messages.append(f"Moved the earlier model and its files to {archive}")
    _move_files(draft_directory, directory, model_hash, checksums)
    for name in previous_checksums.keys() - checksums.keys():
        (directory / name).unlink(missing_ok=True)
    return messages


def _move_files(source: Path, destination: Path, model_hash: str, checksums: Checksums) -> None:
    # A file is listed with its old and its new checksum, since the process may be killed before it is replaced.
    entries = {*checksums.items(), *_read_manifest(destination)[1].items()}
    lines = sorted(f"{digest}  {name}\n" for name, digest in entries)
    with write_atomically(destination / _MANIFEST_FILE) as draft_path:
        draft_path.write_text(f"# model {model_hash}\n{''.join(lines)}", "utf-8")
    for name in checksums:
        (source / name).replace(destination / name)


def _find_unused_directory(directory: Path, names: Iterable[str]) -> Path:
    """Return `directory`, or the first numbered variant of it, where `names` would overwrite no user file."""
    variants = (directory.with_name(f"{directory.name}-{number}") for number in count(2))
    return next(path for path in chain([directory], variants) if not find_user_files(path, names))


def _read_manifest(directory: Path) -> tuple[str, Checksums]:
    """Return the hash of the model whose files are in `directory`, and the checksums of the unmodified ones."""
    path = directory / _MANIFEST_FILE
    text = read_bytes(path).decode(errors="replace") if path.is_file() else ""
    if not (header := re.match(r"# model ([0-9a-f]{64})", text)):
        return "", {}
    checksums = {}
    for digest, name in re.findall(r"^([0-9a-f]{64})  ([\w.-]+)$", text, re.MULTILINE):
        with suppress(OSError):
            if compute_checksum(directory / name) == digest:
                checksums[name] = digest
    return header[1], checksums
