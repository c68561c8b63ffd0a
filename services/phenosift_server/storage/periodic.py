"""A background task that is repeated until it succeeds."""

import logging
import threading
from collections.abc import Callable

from phenosift.core.errors import Error

log = logging.getLogger(__name__)


class PeriodicTask:
    """Calls `action` in a thread every `interval_seconds`, and once more on `close`.

    The first of a series of failures is logged under `description`.
    """

    def __init__(self, description: str, action: Callable[[], object], interval_seconds: float) -> None:
        self._description = description
        self._action = action
        self._interval_seconds = interval_seconds
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="phenosift-store", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Wait for the last call of `action`."""
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        is_closing = is_failing = False
        while not is_closing:
            is_closing = self._closing.wait(self._interval_seconds)
            try:
                self._action()
                is_failing = False
            except Exception as error:
                if not is_failing:  # the error's message may quote sample ids
                    reason = error.reason if isinstance(error, Error) else type(error).__name__
                    log.warning("%s is postponed.", self._description, extra={"reason": reason})
                is_failing = True
