"""Step 5: the fitted signature, which scores new samples."""

import numpy as np

from phenosift.v1 import results_pb2
from phenosift_server.engine.estimators.base import FittedModel
from phenosift_server.engine.estimators.mdss.classifiers import Classifier
from phenosift_server.engine.statistics.imputation import Imputer
from phenosift_server.engine.types import DECLINED, Columns, Floats, Indices, Scores


class Signature(FittedModel, frozen=True):
    """The overall set of genes, best first, and the classifier trained on them."""

    statistic: Floats
    p_value: Floats  # NaN if the test defines none; likewise fdr
    fdr: Floats
    jackknife_index: Floats
    candidates: Indices  # the initial set, as columns of the training matrix
    candidate_statistic: Floats
    candidate_jackknife_index: Floats
    alpha: float  # NaN unless genes are ranked by their reported p-values
    imputer: Imputer
    classifier: Classifier | None

    @classmethod
    def create_empty(cls, reason: str) -> "Signature":
        """Return a signature without genes, which declines every sample; `reason` is shown to the user."""
        genes, empty = np.zeros(0, np.int64), np.zeros(0)
        imputer = Imputer(empty, empty, empty)
        return cls(genes, reason, empty, empty, empty, empty, genes, empty, empty, np.nan, imputer, None)

    def score(self, values: Floats) -> Scores:
        if self.classifier is None:
            return Scores(np.full(len(values), np.nan), np.full(len(values), DECLINED))
        return self.classifier.score(self.imputer.impute_missing(values))

    def compute_contributions(self, values: Floats) -> Floats:
        if self.classifier is None:
            return np.zeros((len(values), 0))
        return self.classifier.compute_contributions(self.imputer.impute_missing(values))

    def describe_genes(self) -> Columns:
        return {name: getattr(self, name) for name in ("statistic", "p_value", "fdr", "jackknife_index")}

    def describe_contrast(self, threshold: float) -> results_pb2.Contrast:
        alpha = self.alpha if np.isfinite(self.alpha) else None
        return results_pb2.Contrast(initial_size=len(self.candidates), alpha=alpha)
