"""The pattern searches: enumeration against Carpenter, the top 50 against enumeration, and two threads."""

import gc
import tracemalloc
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import phenosift
from benchmarks.accuracy.tasks import TASKS, Floats, Task, to_frame
from benchmarks.speed.timing import Row, time_call
from phenosift.core.parameters import EnumerationParameters
from phenosift_server.engine.estimators.splash.search import (
    PatternBatch,
    TopPatterns,
    enumerate_patterns,
    find_top_patterns,
)
from phenosift_server.engine.estimators.splash.significance import compute_log_p_table
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs.threads import LocalPool
from tests.naive import carpenter

DELTA, MIN_SAMPLES, MIN_GENES, TOP = 0.12, 4, 4, 50
SETTINGS = {"delta": DELTA, "min_samples": MIN_SAMPLES, "min_genes": MIN_GENES, "budget": 10**12}
SOURCES = TASKS | {"breast-er": Task("breast-er", "tcga_brca_er", "log", "ER+")}

# Sized so that Carpenter takes from a tenth of a second to about ten. A real input is (task, cases, genes).
UNIFORM = [(17, 20_000), (40, 2000), (60, 418), (100, 200), (150, 100)]
REAL = [
    ("p53-u95", 17, 12_625),
    ("cns", 21, 418),
    ("leukemia", 25, 418),
    ("bcrabl", 37, 418),
    ("prostate", 52, 30),
    ("breast-er", 80, 20),
    ("breast-er", 150, 12),
]
# The same inputs, and others whose millions of patterns are beyond Carpenter in the time allowed.
REAL_FOR_TOP = [*REAL, ("leukemia", 25, 7129), ("breast", 34, 418), ("colon", 40, 418), ("colon", 40, 2000)]
LONG_ENUMERATION, LONG_TOP = ("colon", 40, 2000), ("breast-er", 55, 2598)


def measure(data: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    inputs = [(f"uniform {n} × {genes:,}", rng.random((n, genes))) for n, genes in UNIFORM]
    inputs += [_load_real_input(data, *source) for source in REAL]
    _find_top(inputs[0][1], TaskExecutor())  # loads the kernels
    with LocalPool(2) as pool, phenosift.connect() as lab:
        for name, values in inputs:
            yield from _compare_with_carpenter(name, values, pool.create_executor(), lab)
        for source in REAL_FOR_TOP:
            yield _compare_top_with_enumeration(*_load_real_input(data, *source))
        yield from _compare_thread_counts(data, pool.create_executor())


def _load_real_input(data: Path, task: str, cases: int, genes: int) -> tuple[str, Floats]:
    """The first cases on the most variable genes, through a Gaussian fitted to each gene's controls."""
    problem = SOURCES[task].load(data, repeats=1)
    u = problem.expression.to_numpy(float)
    if problem.scale == "raw":
        u = np.arcsinh(u / np.nanmedian(np.abs(u), axis=1, keepdims=True))
    u = u[:, ~np.isnan(u).all(axis=0)]
    u = u[:, np.sort(np.argsort(-np.nanstd(u, axis=0), kind="stable")[:genes])]
    controls = u[~problem.is_case]
    z = (u[problem.is_case][:cases] - np.nanmean(controls, axis=0)) / np.nanstd(controls, axis=0, ddof=1)
    return f"{task} {len(z)} × {z.shape[1]:,}", np.ascontiguousarray(ndtr(z))


def _compare_with_carpenter(
    name: str, values: Floats, threads: TaskExecutor, lab: phenosift.Lab
) -> Iterator[Row]:
    peer_seconds, expected = _time_carpenter(values)
    seconds, batches = time_call(lambda: list(_enumerate_batches(values, threads)))
    _assert_equal(name, sorted(_iterate_patterns(batches)), expected)
    serial_seconds, _ = time_call(lambda: list(_enumerate_batches(values, TaskExecutor())))
    note = f"{len(expected):,} patterns; {peer_seconds / serial_seconds:.1f}× on one thread"
    target, peak = "≥ 10×, never under 2×", _measure_peak_bytes(values, threads)
    yield Row("All maximal patterns, kernel", name, seconds, "Carpenter", peer_seconds, target, peak, note)
    seconds, table = time_call(partial(lab.enumerate_patterns, to_frame(values), **SETTINGS))
    _assert_equal(name, table.num_rows, len(expected))
    yield Row("All maximal patterns, SDK", name, seconds, "Carpenter", peer_seconds, "≥ 4×")


def _time_carpenter(values: Floats) -> tuple[float, list[tuple[tuple[int, ...], ...]]]:
    """Only the mining call is timed: not the encoding, the filter, or collecting and freeing its tuples."""
    rows, item_genes = carpenter.build_transactions(values, DELTA, MIN_SAMPLES)
    times: list[float] = []
    gc.disable()
    try:
        while len(times) < 3 and sum(times) < 1:
            seconds, closed = time_call(partial(carpenter.mine_closed_sets, rows, MIN_SAMPLES, MIN_GENES), 1)
            times.append(seconds)
        return min(times), carpenter.filter_maximal(closed, rows, item_genes, MIN_GENES)
    finally:
        gc.enable()


def _compare_top_with_enumeration(name: str, values: Floats) -> Row:
    seconds, top = time_call(lambda: _find_top(values, TaskExecutor()))
    all_seconds, sizes = time_call(lambda: _list_sizes(values, TaskExecutor()), time_limit=1)
    table = compute_log_p_table(*values.shape, DELTA)
    log_p = np.concatenate([table[j, k] for j, k in sizes])
    _assert_equal(name, top.log_p.tolist(), np.sort(log_p)[:TOP].tolist())
    note = f"{len(log_p):,} patterns; one thread each"
    return Row(f"Exact top {TOP} patterns", name, seconds, "our enumeration", all_seconds, "≥ 10×", note=note)


def _compare_thread_counts(data: Path, threads: TaskExecutor) -> Iterator[Row]:
    def count(values: Floats, executor: TaskExecutor) -> int:
        return sum(map(len, _enumerate_batches(values, executor)))

    def find_top_log_p(values: Floats, executor: TaskExecutor) -> list[float]:
        return _find_top(values, executor).log_p.tolist()

    for job, search, source in (
        ("all patterns", count, LONG_ENUMERATION),
        (f"top {TOP}", find_top_log_p, LONG_TOP),
    ):
        name, values = _load_real_input(data, *source)
        serial_seconds, expected = time_call(partial(search, values, TaskExecutor()), repeats=2)
        seconds, actual = time_call(partial(search, values, threads), repeats=2)
        _assert_equal(name, actual, expected)
        yield Row("Two threads", f"{job}, {name}", seconds, "one thread", serial_seconds, "≥ 1.8×")


def _enumerate_batches(values: Floats, executor: TaskExecutor) -> Iterator[PatternBatch]:
    return enumerate_patterns(values, EnumerationParameters(**SETTINGS), executor)


def _find_top(values: Floats, executor: TaskExecutor) -> TopPatterns:
    return find_top_patterns(values, count=TOP, max_log_p=np.log(1e-4), executor=executor, **SETTINGS)


def _list_sizes(values: Floats, executor: TaskExecutor) -> list[tuple[np.ndarray, np.ndarray]]:
    batches = _enumerate_batches(values, executor)
    return [(np.diff(batch.sample_offsets), np.diff(batch.gene_offsets)) for batch in batches]


def _iterate_patterns(batches: Iterable[PatternBatch]) -> Iterator[tuple[tuple[int, ...], ...]]:
    def split_rows(offsets: np.ndarray, ids: np.ndarray) -> list[tuple[int, ...]]:
        flat = tuple(ids.tolist())
        return [flat[first:end] for first, end in pairwise(offsets.tolist())]

    for batch in batches:
        samples = split_rows(batch.sample_offsets, batch.samples)
        yield from zip(samples, split_rows(batch.gene_offsets, batch.genes), strict=True)


def _measure_peak_bytes(values: Floats, executor: TaskExecutor) -> int:
    """Of the search itself, while its batches are read and dropped."""
    tracemalloc.start()
    try:
        for _ in _enumerate_batches(values, executor):
            pass
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _assert_equal(name: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"The answers differ on {name}.")
