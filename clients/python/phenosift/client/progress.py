"""A run's progress, shown in a terminal or a notebook and kept out of pipes."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from phenosift.v1.runs_pb2 import Progress

ProgressCallback = Callable[[Progress], None]


def display_progress(is_enabled: bool | None) -> AbstractContextManager[ProgressCallback]:
    """Return a context that yields a progress callback. None enables it only in a terminal or notebook."""
    if is_enabled is not False and _is_notebook():
        return _display_in_notebook()
    if is_enabled or (is_enabled is None and sys.stderr is not None and sys.stderr.isatty()):
        return _display_in_terminal()
    return nullcontext(lambda _: None)


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _display_in_terminal() -> Iterator[ProgressCallback]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.SpinnerColumn(),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
    )
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda progress: bar.update(
            task,
            description=progress.stage or "queued",
            completed=progress.done,
            total=progress.total or None,
        )


@contextmanager
def _display_in_notebook() -> Iterator[ProgressCallback]:
    handle = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)

    def show_progress(progress: Progress) -> None:
        attributes = f' value="{progress.done}" max="{progress.total}"' if progress.total else ""
        handle.update(
            {"text/html": f"<progress{attributes}></progress> {html.escape(progress.stage or 'queued')}"},
            raw=True,
        )

    try:
        yield show_progress
    finally:
        handle.update({"text/plain": ""}, raw=True)
