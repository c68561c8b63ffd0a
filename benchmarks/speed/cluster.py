"""A validation run on two one-thread Dask workers, against one."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import phenosift
from benchmarks import datasets
from benchmarks.speed.timing import Row, time_call
from tests.cluster import Dask
from tests.servers import ServerProcess, wait_until

_JOBS = {"select": {"repeats": 20, "permutations": 999}, "discover": {"repeats": 5, "permutations": 99}}


def measure(data: Path) -> Iterator[Row]:
    cohort = datasets.load("singh_prostate", data)
    with tempfile.TemporaryDirectory() as directory, Dask(directory) as dask:
        options = ["--dask", dask.address, "--dask-after-seconds", 0, "--threads", 1]
        with ServerProcess(directory, *options) as server, phenosift.connect(server=server.address) as lab:

            def time_method(method: str) -> tuple[float, phenosift.Model]:
                run = partial(getattr(lab, method), cohort.expression, cohort.samples["label"], case="Tumor")
                run(repeats=1, permutations=4)  # uploads the matrix and loads the kernels
                return time_call(partial(run, **_JOBS[method]), repeats=3, time_limit=15)

            def time_with_added_worker(count: int) -> list[tuple[float, phenosift.Model]]:
                dask.start_worker()
                wait_until(lambda: server.log.read_text().count("A Dask worker joined") == count)
                return [time_method(method) for method in _JOBS]

            one_worker, two_workers = time_with_added_worker(1), time_with_added_worker(2)
    for (method, job), (one, expected), (two, model) in zip(
        _JOBS.items(), one_worker, two_workers, strict=True
    ):
        assert model.hash == expected.hash
        name = f"{method}, singh_prostate, {job['repeats']} repeats, {job['permutations']} permutations"
        yield Row("Validation on two Dask workers", name, two, "one worker", one, "≥ 1.7×")
