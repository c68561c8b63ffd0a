"""One service: its store, its run queue and its cached models."""

from collections.abc import Iterator
from contextlib import contextmanager

from phenosift.core.matrix import Matrix
from phenosift.core.settings import Settings
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs.gene_lists import LocalRepository
from phenosift_server.jobs.memory import MemoryBudgets
from phenosift_server.jobs.pools import ComputePool
from phenosift_server.jobs.runner import Runner
from phenosift_server.jobs.scorers import create_scorer_cache
from phenosift_server.storage import Store


class Service:
    """The state of the selection or the patterns service. `pool` and `memory` belong to the process."""

    def __init__(self, name: str, settings: Settings, pool: ComputePool, memory: MemoryBudgets) -> None:
        self.name = name
        self.pool = pool
        self.memory = memory
        self.store = Store(settings.workspace, name)
        self.runner = Runner(self.store, pool, memory, settings)
        self.repository = LocalRepository(self.store.models)
        self.load_scorer = create_scorer_cache(self.store.models.read)

    @contextmanager
    def open_matrix(self, dataset_name: str, executor: TaskExecutor | None = None) -> Iterator[Matrix]:
        """Load a stored matrix, reserving its memory for the duration of the block.

        Args:
            dataset_name: The dataset's resource name.
            executor: If set, use the budget of runs, and wait for it until `executor` is stopped.

        Raises:
            NotFound: There is no such dataset.
            LimitExceeded: The matrix does not fit in the budget.
        """
        dataset = self.store.datasets.get(dataset_name)
        budget = self.memory.runs if executor else self.memory.requests
        with budget.reserve_dataset(dataset, executor):
            yield self.store.datasets.load(dataset)

    def close(self) -> None:
        """Stop the runs, and close the store."""
        self.runner.drain()
        self.store.close()
