"""Long validated runs on two threads against one, beside what two cores give to two separate runs."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks import datasets
from benchmarks.speed.timing import Row, time_call
from benchmarks.speed.validation import prepare_run

PERMUTATIONS = {"select": 999, "discover": 99}
ROUNDS = 3


def measure(data: Path) -> Iterator[Row]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for method, permutations in PERMUTATIONS.items():
            time_run = partial(_time_run, data, method)
            rounds = [(time_run(1), time_run(2), mean(pool.map(time_run, [1, 1]))) for _ in range(ROUNDS)]
            one, two, separate = map(min, zip(*rounds, strict=True))
            note = f"{one / two:.2f}×, with the worker's start; two separate runs reach {2 * one / separate:.2f}×"
            job = f"{method}, singh_prostate, {permutations} permutations"
            yield Row("Two threads", job, two, "one thread", one, "≥ 1.8×", note=note)


def _time_run(data: Path, method: str, threads: int) -> float:
    cohort = datasets.load("singh_prostate", data)
    with prepare_run(method, cohort.expression, cohort.samples["label"], threads) as run:
        return time_call(partial(run, permutations=PERMUTATIONS[method]), 1)[0]
