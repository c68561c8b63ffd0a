"""Mean AUC on the public tasks, for phenosift's defaults and the peers on the same folds."""

from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy import metrics, ours, peers
from benchmarks.accuracy.output import TARGET_COLUMNS, check_target, format_table, progress
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import FOLDS, Floats, Problem

MARGINS = {"select": 0.015, "discover": 0.02}
MAX_GENES = 50


def run(settings: Settings) -> Iterator[str]:
    problems = [task.load(settings.data, settings.repeats) for task in settings.tasks]
    yield (
        f"The mean of the folds' AUCs, stratified {FOLDS}-fold × {settings.repeats}. "
        "A declined case ranks below every sample, and a declined control above."
    )
    aucs = {name: np.array([_evaluate_peer(name, problem) for problem in problems]) for name in peers.PEERS}
    best = max(aucs, key=lambda name: aucs[name].mean())
    targets, details = [], []
    for service in ours.SERVICES:
        results = np.array([_evaluate_service(service, problem) for problem in problems])
        aucs[service], by_scores, declined, genes = np.moveaxis(results, 2, 0)
        differences = aucs[service] - aucs[best]
        errors = metrics.compute_within_task_se(differences), metrics.compute_between_task_se(differences)
        details.append(
            [
                service,
                differences.mean(),
                *errors,
                by_scores.mean(),
                declined.mean(),
                _compute_median_count(genes),
            ]
        )
        target = aucs[best].mean() + MARGINS[service]
        metric = f"{service}: mean AUC, against {best} + {MARGINS[service]}"
        targets.append(check_target(metric, aucs[service].mean(), "≥", target))
        if service == "select":
            targets.append(check_target("select: median genes", _compute_median_count(genes), "≤", MAX_GENES))

    rows = [[problem.name, *(auc[i].mean() for auc in aucs.values())] for i, problem in enumerate(problems)]
    yield format_table(["task", *aucs], [*rows, ["**mean**", *(auc.mean() for auc in aucs.values())]])
    errors = "paired SE, these tasks", "paired SE, between tasks"
    header = ["", f"lead over {best}", *errors, "AUC by scores alone", "declined", "median genes"]
    yield format_table(header, details)
    yield format_table(TARGET_COLUMNS, targets)


def _evaluate_peer(name: str, problem: Problem) -> list[float]:
    progress.info("%s: %s", problem.name, name)
    folds = zip(peers.score_held_out(peers.PEERS[name], problem), problem.splits, strict=True)
    return [metrics.compute_auc(scores, problem.is_case[test]) for scores, (_, test) in folds]


def _evaluate_service(service: str, problem: Problem) -> list[tuple[float, float, float, int]]:
    progress.info("%s: %s", problem.name, service)
    return [
        (outcome.auc, outcome.auc_by_scores, outcome.declined.mean(), len(model.genes))
        for model, outcome in ours.score_held_out(service, problem)
    ]


def _compute_median_count(genes: Floats) -> int:
    return int(np.ceil(np.median(genes)))
