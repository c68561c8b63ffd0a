"""Reports of lost data, and the corrupt or rejected files that they concern."""

import logging
from datetime import UTC, datetime
from pathlib import Path

from phenosift.core.files import sync_path
from phenosift_server.storage.files import write_atomically

_REPORT_SUFFIX = ".txt"

log = logging.getLogger(__name__)


class Quarantine:
    """A directory with one text report per loss. A loss is announced until an operator deletes its report."""

    def __init__(self, parent_directory: Path) -> None:
        self.directory = parent_directory / "quarantine"
        for message in self.read_reports().values():
            self._log_loss(message)

    def report_loss(self, description: str, content: bytes, suffix: str) -> None:
        """Durably record a loss, and log it.

        Args:
            description: What was lost. It must not contain sample ids.
            content: The corrupt or rejected data to quarantine; may be empty.
            suffix: The suffix of the file that holds `content`.
        """
        now = datetime.now(UTC)
        report_path = self.directory / f"{now:%Y%m%dT%H%M%S_%f}{_REPORT_SUFFIX}"
        message = f"Data loss detected at {now:%Y-%m-%d %H:%M:%S} UTC. {description}"
        self.directory.mkdir(exist_ok=True)
        sync_path(self.directory.parent)
        if content:
            write_atomically(report_path.with_suffix(suffix), content)
        write_atomically(report_path, f"{message}\n".encode())
        self._log_loss(message)

    def read_reports(self) -> dict[Path, str]:
        """Return each report's text by its path, oldest first."""
        paths = sorted(self.directory.glob(f"*{_REPORT_SUFFIX}"))
        return {path: path.read_text("utf-8", errors="replace").strip() for path in paths}

    def erase_files_containing(self, text: str) -> None:
        """Delete the quarantined files that contain `text`, or all if it is empty. Reports remain."""
        for path in self.directory.glob("*"):
            if path.is_file() and path.suffix != _REPORT_SUFFIX and text.encode() in path.read_bytes():
                path.unlink()
                sync_path(self.directory)
                log.warning("Deleted %s, which could hold copies of deleted records.", path)

    def _log_loss(self, message: str) -> None:
        log.error("%s Review and then delete %s.", message, self.directory, extra={"reason": "DATA_LOSS"})
