"""A handle on a run, which continues whether or not a client waits for it."""

import math
import time
from contextlib import suppress
from typing import Generic, TypeVar, cast

from phenosift.client import progress
from phenosift.client.connection import Connection
from phenosift.client.model import Model
from phenosift.core import errors
from phenosift.v1 import runs_pb2

Result = TypeVar("Result", bound=Model, covariant=True)
# A wait consists of calls of this duration, so that each has a deadline.
_WATCH_SECONDS = 300.0


class Run(Generic[Result]):
    """A submitted run. `lab.run(run.name)` reattaches to it from another script.

    Args:
        connection: The services.
        record: The run's last known state.
        cancels_on_interrupt: Whether Ctrl-C during `result` cancels the run.
    """

    def __init__(
        self, connection: Connection, record: runs_pb2.Run, cancels_on_interrupt: bool = True
    ) -> None:
        self._connection, self._record, self._cancels_on_interrupt = connection, record, cancels_on_interrupt
        self._channel = connection.get_channel(record.name)
        self.name = record.name

    def __repr__(self) -> str:
        return f"<Run {self.name}: {get_state_name(self._record)}>"

    @property
    def record(self) -> runs_pb2.Run:
        """The run's current state, progress and specification."""
        if not self._record.HasField("end_time"):
            self._record = self._channel.call(
                self._channel.runs.GetRun, runs_pb2.GetRunRequest(name=self.name)
            )
        return self._record

    @property
    def state(self) -> str:
        """queued, running, succeeded, failed or cancelled."""
        return get_state_name(self.record)

    def cancel(self) -> bool:
        """Stop the run.

        Returns:
            False if it had already succeeded or failed.
        """
        self._record = self._channel.call(
            self._channel.runs.CancelRun, runs_pb2.CancelRunRequest(name=self.name)
        )
        return self._record.state == runs_pb2.RUN_STATE_CANCELLED

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the model, also across a restart of the service.

        Ctrl-C cancels the run, unless this handle came from `lab.run`.

        Args:
            timeout: The maximum wait in seconds, or None for no limit.

        Returns:
            The trained model.

        Raises:
            Timeout: `timeout` expired; the run continues.
            Cancelled: The run was cancelled.
            Error: The run failed; the subclass and reason are those of its failure.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            with progress.display_progress(self._connection.progress) as show_progress:
                self._wait_until_ended(show_progress, deadline)
        except KeyboardInterrupt:
            if self._cancels_on_interrupt:
                with suppress(errors.Error):
                    self._channel.call_once(
                        self._channel.runs.CancelRun, runs_pb2.CancelRunRequest(name=self.name)
                    )
            raise
        record = self._record
        if record.state == runs_pb2.RUN_STATE_CANCELLED:
            raise errors.Cancelled(f"{self.name} was cancelled.")
        if record.state == runs_pb2.RUN_STATE_FAILED:
            raise errors.get_error_class(record.failure.code)(record.failure.message, record.failure.reason)
        return cast(Result, Model.fetch(self._connection, record.model))

    def _wait_until_ended(self, show_progress: progress.ProgressCallback, deadline: float) -> None:
        def watch_run() -> None:
            """Return when the run ends, or when a stream that has responded is interrupted."""
            timeout = min(_WATCH_SECONDS, deadline - time.monotonic())
            if timeout <= 0:
                raise errors.Timeout(
                    f"{self.name} is still {get_state_name(self._record)}; only the wait timed out."
                )
            has_responded = False
            try:
                request = runs_pb2.WatchRunRequest(name=self.name)
                for record in self._channel.stream(self._channel.runs.WatchRun, request, timeout):
                    self._record, has_responded = record, True
                    show_progress(self._record.progress)
            except errors.Timeout:
                pass
            except errors.Unavailable:
                if not has_responded:
                    raise

        while not self._record.HasField("end_time"):
            self._channel.retry(watch_run)


def get_state_name(record: runs_pb2.Run) -> str:
    """Return the state of `record` in lower case, such as "queued"."""
    return runs_pb2.RunState.Name(record.state).removeprefix("RUN_STATE_").lower()
