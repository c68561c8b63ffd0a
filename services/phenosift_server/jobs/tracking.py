"""Progress reports and checkpoints around any `TaskExecutor`."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import get_type_hints

from phenosift.v1.runs_pb2 import Progress
from phenosift_server.engine import serialization
from phenosift_server.engine.executor import Item, Result, Shared, TaskExecutor
from phenosift_server.storage.runs import Runs

_CHECKPOINT_INTERVAL_SECONDS = 0.5
_PROGRESS_INTERVAL_SECONDS = 0.1


class CheckpointingExecutor(TaskExecutor):
    """Reports each stage's progress, checkpoints its results, and replays them in a later attempt.

    Args:
        executor: Computes the tasks.
        runs: Stores the checkpoints.
        run_name: The run that the tasks belong to.
        report_progress: Called as tasks finish.
    """

    def __init__(
        self, executor: TaskExecutor, runs: Runs, run_name: str, report_progress: Callable[[Progress], None]
    ) -> None:
        super().__init__(executor.stop)
        self._executor = executor
        self._runs = runs
        self._run_name = run_name
        self._report_progress = report_progress

    def map(
        self,
        task: Callable[[Shared, Item, TaskExecutor], Result],
        shared: Shared,
        items: Iterable[Item],
        *,
        stage: str | None = None,
    ) -> Iterator[Result]:
        """See `TaskExecutor.map`. Only calls that name a `stage` are tracked."""
        if stage is None:
            return self._executor.map(task, shared, items)
        return self._map_stage(task, shared, list(items), stage)

    def _map_stage(
        self,
        task: Callable[[Shared, Item, TaskExecutor], Result],
        shared: Shared,
        items: list[Item],
        stage: str,
    ) -> Iterator[Result]:
        checkpoints = self._runs.load_checkpoints(self._run_name, stage)
        self._report_progress(Progress(stage=stage, done=len(checkpoints), total=len(items)))
        result_type = get_type_hints(task)["return"]
        for checkpoint in checkpoints:
            yield serialization.decode(checkpoint, result_type)

        unsaved_results: list[Result] = []
        last_checkpoint_time = last_report_time = time.monotonic()
        results = self._executor.map(task, shared, items[len(checkpoints) :], stage=stage)
        for done_count, result in enumerate(results, start=len(checkpoints) + 1):
            unsaved_results.append(result)
            now = time.monotonic()
            is_last = done_count == len(items)
            if is_last or now - last_checkpoint_time >= _CHECKPOINT_INTERVAL_SECONDS:
                encoded_results = [serialization.encode(unsaved) for unsaved in unsaved_results]
                first_index = done_count - len(encoded_results)
                self._runs.save_checkpoints(self._run_name, stage, first_index, encoded_results)
                unsaved_results.clear()
                last_checkpoint_time = now
            if is_last or now - last_report_time >= _PROGRESS_INTERVAL_SECONDS:
                self._report_progress(Progress(stage=stage, done=done_count, total=len(items)))
                last_report_time = now
            yield result
