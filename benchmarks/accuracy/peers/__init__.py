"""The baseline classifiers. Each maps (training, is_case, test) to the test samples' scores."""

import ast
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sklearn

from benchmarks.accuracy import metrics, tasks
from benchmarks.accuracy.peers import centroids, forest, logistic, preparation, svm, tuning
from benchmarks.accuracy.tasks import Flags, Floats, Problem

Peer = Callable[[Floats, Flags, Floats], Floats]

# Cheapest first.
PEERS: dict[str, Peer] = {
    "top-50 diagonal LDA": centroids.score_diagonal_lda,
    "weighted voting": centroids.score_weighted_voting,
    "shrunken centroids": centroids.score_shrunken_centroids,
    "linear SVM": svm.score_linear_svm,
    "linear SVM, unscaled": svm.score_unscaled_linear_svm,
    "L1 logistic": logistic.score_lasso,
    "elastic net": logistic.score_elastic_net,
    "random forest": forest.score_random_forest,
}
CACHE = Path(__file__).resolve().parents[3] / ".cache" / "accuracy"


def score_held_out(peer: Peer, problem: Problem, cache: Path = CACHE) -> list[Floats]:
    """The test scores of each split, computed once for given data, rows and code."""
    values = preparation.transform(np.ascontiguousarray(problem.expression), problem.scale)
    inputs = hashlib.sha256(_serialize_source(peer).encode() + values.tobytes() + problem.is_case.tobytes())
    cache.mkdir(parents=True, exist_ok=True)
    scores = []
    for training, test in problem.splits:
        key = inputs.copy()
        key.update(repr((training.tolist(), test.tolist())).encode())
        file = cache / f"{key.hexdigest()}.npy"
        if not file.exists():
            training_values, test_values = preparation.impute(values[training], values[test])
            np.save(file, peer(training_values, problem.is_case[training], test_values))
        scores.append(np.load(file))
    return scores


def _serialize_source(peer: Peer) -> str:
    """All that a peer's scores depend on besides the data. Comments and layout do not count."""
    parts = (inspect.getmodule(peer), preparation, tuning, metrics.compute_auc, tasks.make_folds)
    sources = [ast.unparse(ast.parse(inspect.getsource(part))) for part in parts]
    return "\n".join([peer.__name__, sklearn.__version__, *sources])
