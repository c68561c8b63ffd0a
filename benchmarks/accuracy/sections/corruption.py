"""Whether corrupted or foreign samples are called correctly or declined, and ordinary ones are not declined."""

import itertools
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import phenosift
from benchmarks import datasets
from benchmarks.accuracy import ours
from benchmarks.accuracy.corruptions import CLEAN, CORRUPTIONS, Context
from benchmarks.accuracy.output import TARGET_COLUMNS, check_target, format_table, progress
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import FOLDS, Task, make_folds

MAX_ADDED_WRONG, MAX_DECLINED = 0.03, 0.05
THIRD_CLASS_DATASET = "khan_srbct"


def run(settings: Settings) -> Iterator[str]:
    yield (
        f"The panel's folds, {FOLDS} × {settings.repeats}, each with its own draw of every corruption. "
        "Fractions of the samples; means over the tasks."
    )
    targets = []
    for service in ours.SERVICES:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            rates = pd.concat(pool.map(partial(_measure_task, service, settings), settings.tasks))
        wrong, declined = (
            rates.pivot(index="task", columns="corruption", values=name) for name in ("wrong", "declined")
        )
        added = wrong.sub(wrong[CLEAN.name], axis=0)
        rows = []
        for corruption in CORRUPTIONS:
            name = corruption.name
            worst = f"{added[name].max():+.3f} {added[name].idxmax()}"
            max_declined = f"{declined[name].max():.3f} {declined[name].idxmax()}"
            rows.append([name, wrong[name].mean(), worst, declined[name].mean(), max_declined])
            label = f"{service}, {name}"
            targets.append(
                check_target(f"{label}: added wrong calls", added[name].mean(), "≤", MAX_ADDED_WRONG)
            )
            if corruption.is_benign:
                targets.append(check_target(f"{label}: declined", declined[name].mean(), "≤", MAX_DECLINED))
        header = [service, "wrong", "most added in a task", "declined", "most declined in a task"]
        yield format_table(header, rows)
    yield format_table(TARGET_COLUMNS, targets)


def run_third_class(settings: Settings) -> Iterator[str]:
    yield f"Trained on each pair of the classes of {THIRD_CLASS_DATASET}; the fraction declined."
    cohort = datasets.load(THIRD_CLASS_DATASET, settings.data)
    labels, rows = cohort.samples["label"], []
    with phenosift.connect() as lab:
        for service, pair in itertools.product(ours.SERVICES, itertools.combinations(sorted(set(labels)), 2)):
            pair_values = cohort.expression[labels.isin(pair)]
            is_case = (labels[pair_values.index] == pair[0]).to_numpy(dtype=bool)
            fit = partial(ours.fit_model, lab, service, validate=False)
            held_out_calls = []
            for training, test in make_folds(is_case, settings.repeats):
                model = fit(pair_values.iloc[training], is_case[training])
                held_out_calls.append(model.classify(pair_values.iloc[test]))
            unknown_calls = fit(pair_values, is_case).classify(cohort.expression.drop(pair_values.index))
            declined = [calls["call"].isna().mean() for calls in (pd.concat(held_out_calls), unknown_calls)]
            rows.append([service, " and ".join(pair), *declined])
    results = pd.DataFrame(rows, columns=["service", "classes", "held out", "other classes"])
    yield format_table(results.columns, results.itertuples(index=False))
    targets = []
    for service, means in results.groupby("service", sort=False).mean(numeric_only=True).iterrows():
        targets.append(
            check_target(f"{service}: held-out samples declined", means["held out"], "≤", MAX_DECLINED)
        )
        targets.append(check_target(f"{service}: other classes declined", means["other classes"], "≥", 0.5))
    yield format_table(TARGET_COLUMNS, targets)


def _measure_task(service: str, settings: Settings, task: Task) -> pd.DataFrame:
    """Return the fractions of wrong calls and of declined samples under each corruption."""
    progress.info("%s: %s", task.name, service)
    problem, outcomes = task.load(settings.data, settings.repeats), []
    with phenosift.connect(threads=1) as lab:
        for seed, (training, test) in enumerate(problem.splits):
            training_values = problem.expression.iloc[training]
            model = ours.fit_model(lab, service, training_values, problem.is_case[training], validate=False)
            for corruption in CORRUPTIONS:
                context = Context(task.scale, model.gene_ids, np.random.default_rng(seed))
                calls = model.classify(corruption.apply(problem.expression.iloc[test], context))
                outcome = ours.Outcome.from_calls(calls, problem.is_case[test])
                flags = {"wrong": outcome.wrong & ~outcome.declined, "declined": outcome.declined}
                outcomes.append(pd.DataFrame(flags).assign(task=task.name, corruption=corruption.name))
    return pd.concat(outcomes).groupby(["task", "corruption"], as_index=False).mean()
