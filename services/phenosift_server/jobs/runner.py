"""The queue of one service's runs."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from phenosift.core.errors import Cancelled, Error
from phenosift.core.settings import Settings
from phenosift.v1.runs_pb2 import RUN_STATE_RUNNING, Progress, Run
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs import analysis
from phenosift_server.jobs.failures import translate_exception
from phenosift_server.jobs.gene_lists import ModelRepository, find_gene_list_source
from phenosift_server.jobs.memory import MemoryBudgets
from phenosift_server.jobs.pools import ComputePool
from phenosift_server.jobs.tracking import CheckpointingExecutor
from phenosift_server.storage import Store
from phenosift_server.storage.files import is_disk_full
from phenosift_server.storage.runs import IdempotencyKey, JobSpec

_RETRY_INTERVAL_SECONDS = 0.5
_WAITING_STAGE = "waiting for disk space"

log = logging.getLogger(__name__)


@dataclass
class _ActiveRun:
    """The in-memory state of an unfinished run."""

    executor: TaskExecutor
    progress: Progress = field(default_factory=Progress)


class Runner:
    """Drives each run in its own thread, which submits tasks to the pool. The store is authoritative."""

    def __init__(self, store: Store, pool: ComputePool, memory: MemoryBudgets, settings: Settings) -> None:
        self._store = store
        self._pool = pool
        self._memory = memory
        self._settings = settings
        self._driver_pool = ThreadPoolExecutor(settings.max_running, "phenosift-run")
        self._lock = threading.Lock()
        self._active_runs: dict[str, _ActiveRun] = {}
        self._run_name_by_watcher: dict[Callable[[], object], str] = {}
        self.is_draining = False

    @property
    def unfinished_count(self) -> int:
        """The number of queued and running runs."""
        return len(self._active_runs)

    def resume(self) -> None:
        """Enqueue the runs that an earlier process left unfinished."""
        for name in self._store.runs.list_unfinished():
            # The service must start on a full disk, and a run resumes from either state.
            with suppress(Error):
                self._store.runs.requeue(name, crashed=True)
            log.info("Run resumed", extra={"run": name})
            self._enqueue(name)

    def submit(
        self, job_spec: JobSpec, idempotency_key: IdempotencyKey, repositories: Sequence[ModelRepository]
    ) -> Run:
        """Validate and enqueue a run. A refusal deletes a dataset that the caller uploaded for it.

        Args:
            job_spec: What to compute.
            idempotency_key: Identifies the caller, and retries of the request.
            repositories: The models that may have selected the matrix's genes, which rules out validation.

        Returns:
            The queued run.

        Raises:
            InvalidInput: If the matrix or the design cannot be analysed.
            LimitExceeded: If the queue, the memory or the disk is full.
            NotFound: DATASET_NOT_FOUND.
        """
        specification = job_spec.specification
        with self._store.submissions.track(specification.dataset, idempotency_key.caller):
            dataset = self._store.datasets.get(specification.dataset)
            with self._memory.requests.reserve_dataset(dataset):
                matrix = self._store.datasets.load(dataset)
                analysis.check_input(job_spec, matrix)
                if specification.validation.validate:
                    specification.gene_list_source = find_gene_list_source(repositories, matrix)
                del matrix
            run = self._store.runs.add(job_spec, idempotency_key, self._settings.max_queued)
        log.info("Run submitted", extra={"run": run.name, "caller": idempotency_key.caller})
        self._enqueue(run.name)
        return run

    def get(self, name: str) -> Run:
        """Return the run `name`, with its progress.

        Raises:
            NotFound: RUN_NOT_FOUND.
        """
        return self.attach_progress(self._store.runs.get(name))

    def attach_progress(self, run: Run) -> Run:
        """Set the progress of `run` in place if it is running or waiting for disk space, and return it."""
        active_run = self._active_runs.get(run.name)
        if active_run is not None and not run.HasField("end_time"):
            progress = active_run.progress
            if run.state == RUN_STATE_RUNNING or progress.stage == _WAITING_STAGE:
                run.progress.CopyFrom(progress)
        return run

    def cancel(self, name: str) -> Run:
        """Cancel the run `name`, unless it has already ended, and return it.

        Raises:
            NotFound: RUN_NOT_FOUND.
        """
        run = self._store.runs.cancel(name)
        if active_run := self._active_runs.get(name):
            active_run.executor.stop[0] = 1
        self._notify_watchers(name)
        return run

    @contextmanager
    def watch_run(self, name: str, on_change: Callable[[], object]) -> Iterator[None]:
        """During the block, call `on_change` from any thread when the run `name` changes or the service drains."""
        self._run_name_by_watcher[on_change] = name
        try:
            yield
        finally:
            del self._run_name_by_watcher[on_change]

    def drain(self) -> None:
        """Stop all runs, and leave them queued for the next process."""
        with self._lock:
            self.is_draining = True
            for active_run in self._active_runs.values():
                active_run.executor.stop[0] = 1
        for on_change in list(self._run_name_by_watcher):
            on_change()
        self._driver_pool.shutdown(cancel_futures=True)

    def _enqueue(self, name: str) -> None:
        with self._lock:
            if not self.is_draining and name not in self._active_runs:
                self._active_runs[name] = _ActiveRun(self._pool.create_executor())
                self._driver_pool.submit(self._drive_run, name)

    def _drive_run(self, name: str) -> None:
        runs = self._store.runs
        start_time = time.monotonic()
        try:
            self._run_until_stored(name)
            log.info("Run ended", extra={"run": name, "seconds": round(time.monotonic() - start_time, 3)})
        except Cancelled:
            self._retry_write(partial(runs.requeue, name, crashed=False))  # no effect if a user cancelled it
            log.info("Run stopped", extra={"run": name})
        except Exception as cause:
            error = translate_exception(cause)
            self._retry_write(partial(runs.mark_failed, name, error))
            log.info("Run failed", extra={"run": name, "reason": error.reason})
        finally:
            with self._lock:
                del self._active_runs[name]
            self._notify_watchers(name)

    def _run_until_stored(self, name: str) -> None:
        """Whenever the disk is full, wait for space and resume from the checkpoints."""
        while True:
            try:
                return self._run_attempt(name)
            except (Error, OSError) as error:
                is_reopened = isinstance(error, Error) and error.reason == "STORE_REOPENED"
                if not (is_disk_full(error) or is_reopened):
                    raise
            self._wait_for_disk_space(name)

    def _run_attempt(self, name: str) -> None:
        run = self._store.runs.get(name)
        if run.HasField("end_time"):
            return
        if run.attempts >= self._settings.max_attempts:
            raise Error(
                f"The service crashed during each of this run's {run.attempts} attempts.", "TOO_MANY_ATTEMPTS"
            )
        active_run = self._active_runs[name]
        active_run.progress = Progress(stage="fitting")
        dataset = self._store.datasets.get(run.specification.dataset)
        with self._memory.runs.reserve_dataset(dataset, active_run.executor):
            job_spec = self._store.runs.start_attempt(name, analysis.get_library_versions())
            if job_spec is None:
                return
            self._notify_watchers(name)
            executor = CheckpointingExecutor(
                active_run.executor, self._store.runs, name, partial(self._report_progress, name)
            )
            model_file = analysis.train_model(job_spec, self._store.datasets.load(dataset), executor)
            self._store.runs.mark_succeeded(name, model_file)

    def _wait_for_disk_space(self, name: str) -> None:
        log.warning("Run is waiting for disk space", extra={"run": name})
        self._report_progress(name, Progress(stage=_WAITING_STAGE))
        self._retry_write(partial(self._store.runs.requeue, name, crashed=False))
        while True:
            time.sleep(_RETRY_INTERVAL_SECONDS)
            self._active_runs[name].executor.raise_if_cancelled()
            if self._store.is_writable():
                return

    def _retry_write(self, write: Callable[[], None]) -> None:
        """Repeat `write` until it succeeds or the service drains."""
        while True:
            with suppress(Error):
                return write()
            if self.is_draining:
                return None
            time.sleep(_RETRY_INTERVAL_SECONDS)

    def _report_progress(self, name: str, progress: Progress) -> None:
        self._active_runs[name].progress = progress
        self._notify_watchers(name)

    def _notify_watchers(self, name: str) -> None:
        for on_change, watched_name in list(self._run_name_by_watcher.items()):
            if watched_name == name:
                on_change()
