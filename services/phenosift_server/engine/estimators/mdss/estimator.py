"""MDSS as an Estimator, and the stored form of a signature."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from phenosift.core.parameters import SelectionParameters
from phenosift_server.engine.config import PipelineConfig
from phenosift_server.engine.estimators.base import Estimator, FitPurpose, FittedModel, TableContext
from phenosift_server.engine.estimators.mdss.classifiers import clustering, linear, neighbours
from phenosift_server.engine.estimators.mdss.fitting import fit_signature
from phenosift_server.engine.estimators.mdss.separation import compute_resubstitution_curve
from phenosift_server.engine.estimators.mdss.signature import Signature
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.schema import declare_stored_type
from phenosift_server.engine.types import Columns, TrainingSet

declare_stored_type(
    "Signature",
    Signature,
    "genes empty_reason statistic p_value fdr jackknife_index candidates candidate_statistic "
    "candidate_index:candidate_jackknife_index alpha imputer classifier",
)
declare_stored_type("Linear", linear.LinearClassifier, "centre weights reach:clip_radius")
declare_stored_type("Neighbours", neighbours.KnnClassifier, "profiles is_case distance neighbours:k")
declare_stored_type("Clustering", clustering.ClusteringClassifier, "profiles is_case distance linkage")


class MdssEstimator(Estimator, frozen=True):
    """Fits a Signature."""

    parameters: SelectionParameters

    @classmethod
    def from_config(cls, config: PipelineConfig) -> Self | None:
        return None if config.selection is None else cls(config.selection)

    def fit(self, training: TrainingSet, executor: TaskExecutor, purpose: FitPurpose) -> Signature:
        return fit_signature(training, self.parameters, executor, annotate=purpose == "model")

    def build_tables(self, model: FittedModel, context: TableContext) -> Iterator[tuple[str, Columns]]:
        assert isinstance(model, Signature)
        candidates = {
            "gene": context.get_gene_ids(model.candidates),
            "statistic": model.candidate_statistic,
            "jackknife_index": model.candidate_jackknife_index,
            "selected": np.isin(model.candidates, model.genes),
        }
        yield "candidates", candidates
        sizes, correct = compute_resubstitution_curve(context.training, self.parameters, context.executor)
        sample_counts = [len(context.training.rows)] * len(sizes)
        yield "placement", {"size": sizes, "placed": correct, "samples": sample_counts}
