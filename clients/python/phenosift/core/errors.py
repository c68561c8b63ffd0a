"""The exceptions of the client and the services.

A message names the parameter, the value and the remedy. `reason` is a stable identifier for programs.
"""

from collections.abc import Iterable
from typing import ClassVar

_MAX_ID_LENGTH = 100  # characters of an id in a message; a dataset's name has 83


class Error(Exception):
    """Base of every phenosift failure. `code` names the gRPC status that carries it."""

    code: ClassVar[str] = "INTERNAL"

    def __init__(self, message: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason or self.code


class InvalidInput(Error, ValueError):
    """A file, matrix, label or parameter that cannot be used as it is."""

    code = "INVALID_ARGUMENT"


class NotFound(Error):
    """No dataset, run or model has that name."""

    code = "NOT_FOUND"


class Conflict(Error):
    """The request is valid, but the current state does not allow it."""

    code = "FAILED_PRECONDITION"


class LimitExceeded(Error):
    """A documented limit, the memory or the disk is exhausted."""

    code = "RESOURCE_EXHAUSTED"


class Cancelled(Error):
    """The run or call was cancelled."""

    code = "CANCELLED"


class Unavailable(Error):
    """The service cannot be reached."""

    code = "UNAVAILABLE"


class Timeout(Error):
    """The call or wait took longer than allowed."""

    code = "DEADLINE_EXCEEDED"


class Unauthenticated(Error):
    """The token is missing or unknown."""

    code = "UNAUTHENTICATED"


class PermissionDenied(Error):
    """The token's role is too low."""

    code = "PERMISSION_DENIED"


def get_error_class(code: str) -> type[Error]:
    """Return the exception class for the gRPC status name `code`."""
    return next((subclass for subclass in Error.__subclasses__() if subclass.code == code), Error)


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Format up to `max_count` of `items` for a message: quoted, escaped and truncated."""
    texts = [str(item) for item in items]
    truncated = [
        text if len(text) <= _MAX_ID_LENGTH else f"{text[:_MAX_ID_LENGTH]}…" for text in texts[:max_count]
    ]
    listing = ", ".join(map(repr, truncated))
    return listing if len(texts) <= max_count else f"{listing} and {len(texts) - max_count:,} more"
