"""Default runs with validation and permutations, against scikit-learn doing as many folds and permutations."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import StratifiedKFold, cross_val_score, permutation_test_score
from sklearn.pipeline import make_pipeline

import phenosift
from benchmarks import datasets
from benchmarks.accuracy.peers.preparation import transform
from benchmarks.speed.timing import Row, time_call

PEERS = {
    "select": (
        "SelectKBest + shrinkage LDA",
        make_pipeline(SelectKBest(k=50), LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    ),
    "discover": ("500-tree random forest", RandomForestClassifier(500, random_state=0)),
}


def measure(data: Path) -> Iterator[Row]:
    cohort = datasets.load("singh_prostate", data)
    frame, labels = cohort.expression, cohort.samples["label"]
    values, is_case = transform(frame.to_numpy(), "raw"), labels == "Tumor"
    for method, (name, peer) in PEERS.items():
        with prepare_run(method, frame, labels, 2) as run:
            first, _ = time_call(run, 1)
            seconds, model = time_call(run, 3)
        validation = model.validation
        peer_seconds, (auc, p) = time_call(partial(_run_peer, peer, values, is_case, validation), 2)
        assert p == validation.p_value
        note = f"AUC {validation.auc:.3f} against {auc:.3f}; p = {p:g} for both; {first:.3g} s with the worker's start"
        operation, task = "Default run with validation, SDK", f"{method}, singh_prostate"
        yield Row(operation, task, seconds, name, peer_seconds, "≥ 5×", note=note)


@contextmanager
def prepare_run(method: str, frame: Any, labels: Any, threads: int) -> Iterator[Callable[..., Any]]:
    """A run on new services, which have loaded their kernels but started no worker process."""
    with phenosift.connect(threads=threads) as lab:
        run = partial(getattr(lab, method), frame, labels, case="Tumor")
        run(validate=False)
        yield run


def _run_peer(peer: Any, values: np.ndarray, is_case: Any, ours: phenosift.Validation) -> tuple[float, float]:
    """Our very folds for the real labels; and as we do, one fresh stratified round for each permutation."""
    folds = (
        ours.held_out.pivot(index="sample", columns="repeat", values="fold").loc[is_case.index].to_numpy().T
    )
    splits = [
        (np.flatnonzero(assignment != fold), np.flatnonzero(assignment == fold))
        for assignment in folds
        for fold in set(assignment)
    ]
    shared = {"X": values, "y": is_case.to_numpy(), "scoring": "roc_auc", "n_jobs": 2}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about constant genes
        auc = cross_val_score(peer, cv=splits, **shared).mean()
        splitter = StratifiedKFold(folds.max() - folds.min() + 1, shuffle=True, random_state=0)
        return auc, permutation_test_score(peer, cv=splitter, n_permutations=ours.permutations, **shared)[2]
