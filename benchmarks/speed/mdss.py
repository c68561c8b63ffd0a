"""MDSS as published, every set size with the jackknife, beside NumPy and SciPy; and one default fit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.speed.timing import Row, time_call
from phenosift.core.parameters.preprocessing import PreprocessingParameters
from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.fitting import fit_signature
from phenosift_server.engine.estimators.mdss.ranking import rank_genes
from phenosift_server.engine.estimators.mdss.separation import SizeScan
from phenosift_server.engine.estimators.mdss.verification import Verifier
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.types import Flags, Floats, TrainingSet
from phenosift_server.jobs.threads import LocalPool
from tests.engine.cohorts import preprocess_values

PAPER = SelectionParameters.from_preset("paper")
Answer = tuple[list[int], int, list[int]]  # the sizes that separate, the initial size, the overall set


def measure(data: Path) -> Iterator[Row]:
    with LocalPool(2) as pool:
        for name, values, is_case in _generate_inputs(data):
            yield _measure_paper_preset(name, values, is_case, pool.create_executor())
    yield _measure_default_fit(data)


def _generate_inputs(data: Path) -> Iterator[tuple[str, Floats, Flags]]:
    """Inputs on which few, none, many and all of the sizes separate."""
    golub = datasets.load("golub", data)
    for name, column, case in (
        ("Golub AML response", "response", "Failure"),
        ("Golub ALL/AML", "label", "AML"),
    ):
        labels = golub.samples[column].dropna()
        yield name, golub.expression.loc[labels.index].to_numpy(), (labels == case).to_numpy(bool)
    rng = np.random.default_rng(0)
    for samples, genes, markers in ((15, 20_000, 200), (72, 12_000, 0), (200, 20_000, 50), (200, 7_000, 700)):
        is_case = rng.permutation(np.arange(samples) % 2 == 0)
        values = rng.normal(size=(samples, genes)) + rng.normal(size=genes)
        values[:, :markers] += np.outer(is_case - 0.5, rng.selection([-1.5, 1.5], markers))
        yield f"simulated, {markers} markers", values, is_case


def _measure_paper_preset(name: str, values: Floats, is_case: Flags, executor: TaskExecutor) -> Row:
    training = _build_training_set(values, is_case)
    with threadpool_limits(1):  # as in the services, whose own threads use the cores
        _scan_every_size(training, executor)
        seconds, answer = time_call(partial(_scan_every_size, training, executor))
        fit_seconds, signature = time_call(partial(fit_signature, training, PAPER, executor))
    peer_seconds, expected = time_call(partial(_run_peer, training.values, is_case), repeats=3)
    if answer != expected or (len(signature.candidates), signature.genes.tolist()) != expected[1:]:
        raise AssertionError(f"phenosift and the peer disagree on {name}")
    return Row(
        operation="MDSS as published, every size, with jackknife",
        input=f"{name}, {values.shape[0]} × {values.shape[1]:,}",
        seconds=seconds,
        peer="NumPy, incremental Gram matrix, SciPy linkage",
        peer_seconds=peer_seconds,
        target="≥ 30× (geometric mean)",
        note=f"{len(answer[0]):,} sizes separate; a fit, which stops at the largest, takes {fit_seconds:.3f} s",
    )


def _scan_every_size(training: TrainingSet, executor: TaskExecutor) -> Answer:
    """The steps of `fit_signature`, made to decide every size as the peer does."""
    ranking = rank_genes(training, PAPER, executor)
    scan = SizeScan(training, ranking, np.arange(len(ranking.genes)), PAPER)
    batches = list(scan.count_errors(np.arange(3, len(ranking.genes) + 1), 0, executor))
    separating = np.concatenate([sizes[errors == 0] for sizes, errors in reversed(batches)]).tolist()
    selection = Verifier(scan, executor).find_best_selection(batches, 0, 0)
    if selection is None:
        return separating, 0, []
    return separating, selection.initial_size, ranking.genes[selection.overall_set].tolist()


def _run_peer(values: Floats, is_case: Flags) -> Answer:
    n, t = len(values), np.abs(_compute_t(values, is_case))
    order = np.argsort(-t, kind="stable")
    ranked = np.ascontiguousarray(values[:, order].T)
    gram, sums, separating = np.zeros((n, n)), np.zeros(n), []
    for k, gene in enumerate(ranked, 1):
        gram += gene[:, None] * gene
        sums += gene
        if k >= 3 and _is_separated(gram, sums, k, is_case):
            separating.append(k)
    if separating:
        top = ranked[: separating[-1]].T
        jackknife_t = [_compute_t(np.delete(top, i, 0), np.delete(is_case, i)) for i in range(n)]
        min_t = np.abs(jackknife_t).min(axis=0)
        max_p = special.stdtr(n - 3, -min_t)
        for k in reversed(separating):
            overall = np.flatnonzero(max_p[:k] <= special.stdtr(n - 2, -t[order[k - 1]]))
            kept = ranked[overall]
            if len(overall) >= 3 and _is_separated(kept.T @ kept, kept.sum(axis=0), len(kept), is_case):
                return separating, k, order[overall].tolist()
    return separating, 0, []


def _compute_t(values: Floats, is_case: Flags) -> Floats:
    case, control = values[is_case], values[~is_case]
    variance = (len(case) * case.var(axis=0) + len(control) * control.var(axis=0)) / (len(values) - 2)
    return (case.mean(axis=0) - control.mean(axis=0)) / np.sqrt(variance * (1 / len(case) + 1 / len(control)))


def _is_separated(gram: Floats, sums: Floats, genes: int, is_case: Flags) -> bool:
    covariance = gram - sums[:, None] * (sums / genes)
    scale = covariance.diagonal() ** -0.5
    covariance *= scale[:, None] * scale
    tree = linkage(np.maximum(1 - squareform(covariance, checks=False), 0), "average")
    labels = is_case.tolist()
    for a, b in tree[:-1, :2].astype(int).tolist():
        if labels[a] != labels[b]:
            return False
        labels.append(labels[a])
    return True


def _measure_default_fit(data: Path) -> Row:
    """One fold's fit, of which a validated run makes hundreds. Both sides have one core."""
    singh = datasets.load("singh_prostate", data)
    values = preprocess_values(singh.expression.to_numpy(copy=True), PreprocessingParameters())[0]
    kept = np.arange(len(values)) % 5 > 0
    values, is_case = values[kept], (singh.samples.label == "Tumor").to_numpy(bool)[kept]
    training = _build_training_set(values, is_case)
    ours = partial(fit_signature, training, SelectionParameters(), TaskExecutor(), annotate=False)
    peer = make_pipeline(SelectKBest(k=50), LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5))
    with threadpool_limits(1):
        ours()
        seconds, _ = time_call(ours, 100)
        peer_seconds, _ = time_call(partial(peer.fit, values, is_case), 100)
    return Row(
        operation="One default selection fit",
        input=f"Singh prostate, {values.shape[0]} × {values.shape[1]:,}",
        seconds=seconds,
        peer="scikit-learn SelectKBest + shrinkage LDA",
        peer_seconds=peer_seconds,
    )


def _build_training_set(values: Floats, is_case: Flags) -> TrainingSet:
    rows, genes = np.arange(len(values)), np.arange(values.shape[1])
    return TrainingSet(np.ascontiguousarray(values), "log", rows, is_case, rows, genes, 0)
