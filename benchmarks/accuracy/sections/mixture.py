"""Error on a phenotype made of subgroups, and whether the cover finds their markers."""

from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy import metrics, mixture, ours, peers
from benchmarks.accuracy.output import TARGET_COLUMNS, check_target, format_table, progress
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import Problem

MIN_RECOVERY = 0.7


def run(settings: Settings) -> Iterator[str]:
    problems = [mixture.generate_problem(seed) for seed in range(settings.seeds)]
    yield (
        f"Means over {settings.seeds} seeds. Error is the false-positive plus the false-negative rate on "
        f"{mixture.TEST_CASES} fresh cases and {mixture.TEST_CONTROLS} fresh controls, with declined samples "
        "as errors. Markers are sought in the signature's genes, and in those of the whole cover."
    )
    errors = {name: np.mean([_evaluate_peer(name, problem) for problem in problems]) for name in peers.PEERS}
    results = {name: np.mean([_evaluate_service(name, p) for p in problems], 0) for name in ours.SERVICES}
    yield format_table(
        ["", "error at the best threshold", "error as called", "declined", "marker recall", "precision"],
        [[name, error, *[None] * 4] for name, error in errors.items()]
        + [[name, *means] for name, means in results.items()],
    )
    best = min(errors, key=errors.get)
    error, _, _, recall, precision = results["discover"]
    targets = [
        check_target(f"discover: error, against half that of {best}", error, "≤", errors[best] / 2),
        check_target("discover: marker recall", recall, "≥", MIN_RECOVERY),
        check_target("discover: marker precision", precision, "≥", MIN_RECOVERY),
    ]
    yield format_table(TARGET_COLUMNS, targets)


def _evaluate_peer(name: str, problem: Problem) -> float:
    [scores], [(_, test)] = peers.score_held_out(peers.PEERS[name], problem), problem.splits
    return metrics.compute_best_error(scores, problem.is_case[test])


def _evaluate_service(service: str, problem: Problem) -> tuple[float, ...]:
    progress.info("%s: %s", problem.name, service)
    [(model, outcome)] = ours.score_held_out(service, problem)
    if service == "discover":
        selected_genes = set().union(*model.patterns.loc[model.patterns["in_cover"], "genes"])
    else:
        selected_genes = set(model.genes.index)
    markers = problem.expression.columns[mixture.MARKERS]
    recovery = metrics.compute_recall_and_precision(selected_genes, markers)
    return outcome.best_error, outcome.called_error, outcome.declined.mean(), *recovery
