"""Handlers for the signals that a time limit or a closed terminal sends."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

SignalHandler = Callable[[int, FrameType | None], object]

# Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def handle_termination(handler: SignalHandler) -> None:
    """Install `handler` for SIGTERM and SIGHUP, unless the program already handles or ignores them."""
    _replace_handler(signal.SIG_DFL, handler)


def restore_termination(handler: SignalHandler) -> None:
    """Undo `handle_termination(handler)`."""
    _replace_handler(handler, signal.SIG_DFL)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay SIGINT, SIGTERM and SIGHUP until the block ends. Only the main thread may call this."""
    pending_signals: list[int] = []
    original_handlers = {
        number: signal.signal(number, lambda received, _: pending_signals.append(received))
        for number in (signal.SIGINT, *_TERMINATION_SIGNALS)
    }
    try:
        yield
    finally:
        for number, handler in original_handlers.items():
            signal.signal(number, handler)
        for received in pending_signals:
            signal.raise_signal(received)


def _replace_handler(old: SignalHandler | signal.Handlers, new: SignalHandler | signal.Handlers) -> None:
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for signal_number in _TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) == old:
                signal.signal(signal_number, new)
