"""The interface through which estimators run independent tasks and poll for cancellation."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from phenosift.core.errors import Cancelled

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

StopFlag = np.ndarray[Any, np.dtype[np.uint8]]


class TaskExecutor:
    """Runs tasks serially in the calling thread. The services pass a subclass that runs them in parallel."""

    def __init__(self, stop: StopFlag | None = None) -> None:
        # One byte, set from another thread. A kernel that can run for over 0.1 s polls it.
        self.stop: StopFlag = np.zeros(1, np.uint8) if stop is None else stop

    def raise_if_cancelled(self) -> None:
        """Raise Cancelled if `stop` is set."""
        if self.stop[0]:
            raise Cancelled("The run was cancelled.")

    def map(
        self,
        task: Callable[[Shared, Item, "TaskExecutor"], Result],
        shared: Shared,
        items: Iterable[Item],
        *,
        stage: str | None = None,
    ) -> Iterator[Result]:
        """Yield `task(shared, item, executor)` for each item, in order, computing only a few ahead.

        `task` is a pure, module-level function, since it may run in another process; `shared` is sent
        there once. Inside a task, `executor` is serial. Abandoning the iterator drops the remaining tasks.

        With a `stage` (unique within the run; `items` then has a length), progress is shown under that name
        and each result is kept so that an interrupted run resumes. The task's return annotation must then be
        a Record.
        """
        for item in items:
            self.raise_if_cancelled()
            result = task(shared, item, TaskExecutor(self.stop))
            self.raise_if_cancelled()
            yield result


def run_batch(
    task: Callable[[Shared, Item, TaskExecutor], Result],
    shared: Shared,
    items: list[Item],
    executor: TaskExecutor,
) -> list[Result]:
    """Run `task` on each of `items`, as one task."""
    return list(executor.map(task, shared, items))
