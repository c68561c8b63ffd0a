"""Pattern discovery as an Estimator, and the stored form of a catalog."""

import math
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from phenosift.core.parameters import PatternParameters
from phenosift.core.subgroups import assess_subgroups, is_significant
from phenosift.v1 import results_pb2
from phenosift_server.engine.config import PipelineConfig
from phenosift_server.engine.estimators.base import Estimator, FitPurpose, FittedModel, TableContext
from phenosift_server.engine.estimators.splash import fitting
from phenosift_server.engine.estimators.splash.catalog import Catalog, Pattern
from phenosift_server.engine.estimators.splash.normalization import Normalization
from phenosift_server.engine.estimators.splash.scoring import SharedDiscriminant, SubgroupDensity
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.schema import declare_stored_type
from phenosift_server.engine.types import Columns, TrainingSet

declare_stored_type(
    "Catalog",
    Catalog,
    "genes empty_reason used:used_positions patterns delta dropped_genes:dropped_gene_count truncated",
)
declare_stored_type(
    "Pattern", Pattern, "rows genes low high delta log_p promiscuity in_cover model weight bias"
)
declare_stored_type("Subgroup", SubgroupDensity, "normalization centre width log_peak log_floor redundancy")
declare_stored_type(
    "Shared", SharedDiscriminant, "imputer centre reach:clip_radius weight offset spread:score_sd separation"
)
declare_stored_type(
    "Normalization", Normalization, "scale basal_share:basal_fraction centres width:bandwidth"
)


class SplashEstimator(Estimator, frozen=True):
    """Fits a Catalog."""

    parameters: PatternParameters

    @classmethod
    def from_config(cls, config: PipelineConfig) -> Self | None:
        return None if config.patterns is None else cls(config.patterns)

    def fit(self, training: TrainingSet, executor: TaskExecutor, purpose: FitPurpose) -> Catalog:
        return fitting.fit_catalog(training, self.parameters, executor, order_only=purpose == "order")

    def compute_test_statistic(self, training: TrainingSet, executor: TaskExecutor) -> float:
        return -fitting.compute_best_log_p(training, self.parameters, executor)

    def build_tables(self, model: FittedModel, context: TableContext) -> Iterator[tuple[str, Columns]]:
        assert isinstance(model, Catalog)
        patterns, to_user_units = model.patterns, context.to_user_units
        statistics = [-pattern.log_p for pattern in patterns if pattern.kind == "subgroup"]
        subgroup_p_values = iter(context.compute_permutation_p_values(statistics))
        p_values = [next(subgroup_p_values) if pattern.kind == "subgroup" else None for pattern in patterns]
        gene_ids = [context.get_gene_ids(model.genes[pattern.genes]) for pattern in patterns]
        scores = model.score_patterns(context.training.values.take(model.genes, axis=1)).T
        intervals = []
        for ids, pattern in zip(gene_ids, patterns, strict=True):
            low, high = to_user_units(pattern.low).tolist(), to_user_units(pattern.high).tolist()
            intervals.append(list(zip(ids, low, high, strict=True)))
        columns = {
            "pattern": np.arange(len(patterns)) + 1,
            "kind": [pattern.kind for pattern in patterns],
            "support": [len(pattern.rows) for pattern in patterns],
            "samples": [context.get_sample_ids(pattern.rows) for pattern in patterns],
            "genes": gene_ids,
            "intervals": intervals,
            "delta": [pattern.delta for pattern in patterns],
            "p": [math.exp(pattern.log_p) for pattern in patterns],
            "log10_p": [pattern.log_p / math.log(10) for pattern in patterns],
            "permutation_p": p_values,
            "significant": [is_significant(p_value) for p_value in p_values],
            "promiscuity": [pattern.promiscuity for pattern in patterns],
            "in_cover": [pattern.in_cover for pattern in patterns],
            "covers": [context.get_sample_ids(np.flatnonzero(row > 0)) for row in scores],
        }
        yield "patterns", columns

    def assess_findings(self, tables: Mapping[str, pa.Table], validation: results_pb2.Validation) -> None:
        assess_subgroups(tables["patterns"], validation)
