"""How often a model is called validated when there is nothing to find."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import phenosift
from benchmarks.accuracy import ours
from benchmarks.accuracy.output import TARGET_COLUMNS, check_target, format_table, progress
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import Flags, to_frame

NOISE_CASES, NOISE_CONTROLS, NOISE_GENES = 17, 10, 418
MAX_VALIDATED, REFERENCE_RUN_COUNT = 15, 200
MAX_AUC = 0.53

Draw = Callable[[Settings, int], tuple[pd.DataFrame, Flags]]


def run_noise(settings: Settings) -> Iterator[str]:
    yield f"{NOISE_CASES} cases and {NOISE_CONTROLS} controls × {NOISE_GENES} standard normal genes."
    yield from _build_tables("noise", _draw_noise, settings)


def run_shuffled(settings: Settings) -> Iterator[str]:
    yield "The panel's tasks in turn, with their labels shuffled."
    yield from _build_tables("shuffled labels", _draw_shuffled, settings)


def _build_tables(null: str, draw: Draw, settings: Settings) -> Iterator[str]:
    yield (
        f"{settings.runs} runs of each service, validated as usual. "
        "Declining lowers the reported AUC, so the AUC by scores alone has to meet the target too."
    )
    allowed, rows = MAX_VALIDATED * settings.runs // REFERENCE_RUN_COUNT, []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for service in ours.SERVICES:
            name, results = f"{null}, {service}", []
            for result in pool.map(partial(_run_validation, service, draw, settings), range(settings.runs)):
                results.append(result)
                progress.info(
                    "%s: run %d: validated %s, AUC %.4f, by scores %.4f", name, len(results), *result
                )
            validated, auc, by_scores = np.transpose(results)
            rows += [
                check_target(f"{name}: runs validated", int(validated.sum()), "≤", allowed),
                check_target(f"{name}: mean held-out AUC", auc.mean(), "≤", MAX_AUC),
                check_target(f"{name}: the same by scores alone", by_scores.mean(), "≤", MAX_AUC),
            ]
    yield format_table(TARGET_COLUMNS, rows)


def _draw_shuffled(settings: Settings, seed: int) -> tuple[pd.DataFrame, Flags]:
    problem = settings.tasks[seed % len(settings.tasks)].load(settings.data)
    return problem.expression, np.random.default_rng(seed).permutation(problem.is_case)


def _draw_noise(settings: Settings, seed: int) -> tuple[pd.DataFrame, Flags]:
    is_case = np.repeat([True, False], [NOISE_CASES, NOISE_CONTROLS])
    return to_frame(np.random.default_rng(seed).standard_normal((len(is_case), NOISE_GENES))), is_case


def _run_validation(service: str, draw: Draw, settings: Settings, seed: int) -> tuple[bool, float, float]:
    with phenosift.connect(threads=1) as lab:
        model = ours.fit_model(lab, service, *draw(settings, seed), seed=seed)
    by_scores = np.mean(
        [fold.auc_by_scores for fold in ours.get_validation_outcomes(model, by=["repeat", "fold"])]
    )
    return model.verdict == "validated", ours.compute_penalised_auc(model), by_scores
