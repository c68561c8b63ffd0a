"""Translating arbitrary exceptions into errors that are safe to show to a caller."""

import logging
import traceback

from phenosift.core.errors import Error, LimitExceeded
from phenosift_server.storage.files import is_disk_full

log = logging.getLogger(__name__)


def translate_exception(error: Exception) -> Error:
    """Return `error` as a phenosift error. An unexpected exception is logged and becomes INTERNAL."""
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        return LimitExceeded("The service ran out of memory for this request.", "OUT_OF_MEMORY")
    if is_disk_full(error):
        return LimitExceeded("The service's disk is full.", "DISK_FULL")
    # An exception's message may quote expression values, so only its type and traceback are logged.
    type_name = type(error).__name__
    log.error("Unexpected %s at\n%s", type_name, "".join(traceback.format_tb(error.__traceback__)))
    return Error(f"An internal error ({type_name}) occurred; the service's log has the traceback.")
