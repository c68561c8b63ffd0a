"""Known studies: locked models on independent patients, then verdicts on whole cohorts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import phenosift
from benchmarks import datasets
from benchmarks.accuracy import metrics, ours, peers
from benchmarks.accuracy.output import TARGET_COLUMNS, Row, check_target, format_table, progress
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import TASKS, Problem

LEUKEMIA, PROSTATE, BREAST = "Golub ALL/AML", "Singh → Welsh", "van 't Veer"
RESPONSE, KHAN, TCGA = "Golub AML response", "Khan, four classes", "TCGA ER+"
# Data set, label column, case, and the presets to run.
STUDIES = {
    RESPONSE: ("golub", "response", "Failure", ("default", "paper")),
    KHAN: ("khan_srbct", "label", None, ("default",)),
    TCGA: ("tcga_brca_er", "label", "ER+", ("default",)),
}


def run(settings: Settings) -> Iterator[str]:
    yield "Trained on one cohort and tested once on another. A declined sample is an error."
    problems = _load_transfer_problems(settings.data)
    transfer_results = pd.DataFrame([row for problem in problems for row in _evaluate_transfer(problem)])
    yield format_table(transfer_results.columns, transfer_results.itertuples(index=False))
    yield "Each model's own cross-validation. Errors are the mean over its repeats."
    study_results = pd.DataFrame([row for name in STUDIES for row in _validate_study(name, settings.data)])
    yield format_table(study_results.columns, study_results.itertuples(index=False))
    yield format_table(TARGET_COLUMNS, _check_targets(transfer_results, study_results))


def _load_transfer_problems(directory: Path) -> Iterator[Problem]:
    golub = TASKS["leukemia"].load(directory)
    is_test = datasets.load("golub", directory).samples["split"].to_numpy() == "test"
    split = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    yield Problem(LEUKEMIA, golub.expression, golub.is_case, golub.scale, (split,))
    for name, task, other in (
        (PROSTATE, TASKS["prostate"], "welsh_prostate"),
        (BREAST, TASKS["breast"], "vantveer_breast_test"),
    ):
        first, second = task.load(directory), datasets.load(other, directory)
        expression = pd.concat([first.expression, second.expression.rename(index="test {}".format)])
        is_case = np.concatenate([first.is_case, second.samples[task.column] == task.case])
        training, test = np.split(np.arange(len(is_case)), [len(first.is_case)])
        yield Problem(name, expression, is_case, task.scale, ((training, test),))


def _evaluate_transfer(problem: Problem) -> Iterator[dict[str, object]]:
    [(_, test)] = problem.splits
    peer_scores = [peers.score_held_out(peer, problem)[0] for peer in peers.PEERS.values()]
    peer_aucs = [metrics.compute_auc(scores, problem.is_case[test]) for scores in peer_scores]
    for service in ours.SERVICES:
        progress.info("%s: %s", problem.name, service)
        [(model, outcome)] = ours.score_held_out(service, problem, validate=True)
        yield {
            "study": problem.name,
            "service": service,
            "verdict": model.validation.verdict,
            "tested": len(test),
            "errors": outcome.wrong.sum(),
            "declined": outcome.declined.sum(),
            "AUC": outcome.auc,
            "by scores alone": outcome.auc_by_scores,
            "peers' AUC": f"{min(peer_aucs):.3f}–{max(peer_aucs):.3f}",
        }


def _validate_study(name: str, directory: Path) -> Iterator[dict[str, object]]:
    dataset, column, case, presets = STUDIES[name]
    cohort = datasets.load(dataset, directory)
    labels = cohort.samples[column].dropna()
    with phenosift.connect() as lab:
        for service in ours.SERVICES:
            for preset in presets:
                progress.info("%s: %s, %s", name, service, preset)
                model = getattr(lab, service)(cohort.expression, labels, case=case, preset=preset)
                validation = model.validation
                yield {
                    "study": name,
                    "service": service,
                    "preset": preset,
                    "verdict": validation.verdict,
                    "p": validation.p_value,
                    "samples": len(labels),
                    "errors": round((1 - validation.accuracy) * len(labels), 3),
                    "fraction declined": validation.declined,
                    "AUC": ours.compute_penalised_auc(model),
                }


def _check_targets(transfer_results: pd.DataFrame, study_results: pd.DataFrame) -> Iterator[Row]:
    signatures = transfer_results[transfer_results["service"] == "select"].set_index("study").to_dict("index")
    studies = study_results.set_index(["study", "service", "preset"]).to_dict("index")
    for preset in ("default", "paper"):
        verdict = studies[RESPONSE, "select", preset]["verdict"]
        yield check_target(f"{RESPONSE}, {preset} signature", verdict, "=", "not_validated")
    yield check_target(f"{LEUKEMIA} signature", signatures[LEUKEMIA]["verdict"], "=", "validated")
    yield check_target(f"{LEUKEMIA} signature: test errors", signatures[LEUKEMIA]["errors"], "≤", 2)
    yield check_target(f"{PROSTATE} signature: AUC", signatures[PROSTATE]["AUC"], "≥", 0.95)
    for service in ours.SERVICES:
        yield check_target(f"{KHAN}, {service}: errors", studies[KHAN, service, "default"]["errors"], "≤", 2)
    for service in ours.SERVICES:
        verdict = studies[TCGA, service, "default"]["verdict"]
        yield check_target(f"{TCGA}, {service}", verdict, "=", "validated")
