"""Limiting BLAS to one thread while any run computes.

The executor's threads already use every core, and BLAS would round differently with more. The limit holds for the
whole process, which may be a user's script, so it is lifted when the last run ends.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock, _thread_limit, _active_run_count = threading.Lock(), ExitStack(), 0


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread until this block and all concurrent ones have ended."""
    global _active_run_count
    with _lock:
        if not _active_run_count:
            _thread_limit.enter_context(threadpool_limits(1, "blas"))
        _active_run_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_run_count -= 1
            if not _active_run_count:
                _thread_limit.close()
