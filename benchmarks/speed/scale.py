"""Validated default runs on large simulated cohorts: time, peak memory and how both grow."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import phenosift
from benchmarks.speed.timing import Row, read_peak_bytes

SHAPES = [(1000, 6000), (1000, 60_000), (100, 6000), (300, 6000)]


def measure(data: Path) -> Iterator[Row]:
    for method in ("select", "discover"):
        durations = {}
        for samples, genes in SHAPES:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                durations[samples, genes], peak = pool.submit(_measure_run, method, samples, genes).result()
            note = ""
            if genes == 60_000:
                growth = durations[samples, genes] / durations[samples, genes // 10]
                note = f"{peak / (8 * samples * genes):.1f}× the matrix; {growth:.1f}× the time of a tenth of the genes"
            target = "under 4× the matrix; ten times the genes in ≤ 12× the time"
            size = f"{samples:,} × {genes:,}"
            seconds = durations[samples, genes]
            yield Row(f"Default {method} at scale", size, seconds, target=target, peak_bytes=peak, note=note)


def _measure_run(method: str, samples: int, genes: int) -> tuple[float, int]:
    """The peak counts the caller's matrix, the libraries, the embedded services and their worker."""
    with phenosift.connect() as lab:
        getattr(lab, method)(
            *_simulate_cohort(40, 500), case=1, repeats=1, permutations=1
        )  # loads the kernels
        values, labels = _simulate_cohort(samples, genes)
        started = time.perf_counter()
        model = getattr(lab, method)(values, labels, case=1)
        seconds = time.perf_counter() - started
        peak = sum(map(read_peak_bytes, [psutil.Process(), *psutil.Process().children()]))
    assert model.verdict == "validated"
    return seconds, peak


def _simulate_cohort(samples: int, genes: int) -> tuple[np.ndarray, np.ndarray]:
    """Raw intensities, so that preprocessing has its full work; 40% cases, raised in 40 genes."""
    rng = np.random.default_rng(0)
    labels = (np.arange(samples) < 0.4 * samples).astype(int)
    values = rng.normal(0, 0.5, (samples, genes))
    values += rng.normal(6, 1, genes)
    values[:, :40] += 0.4 * labels[:, None]
    return np.exp(values, out=values), labels
