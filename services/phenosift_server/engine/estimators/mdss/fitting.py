"""Runs the steps of MDSS, from a training set to a signature."""

import numpy as np
from msgspec.structs import replace

from phenosift.core.parameters import SelectionParameters
from phenosift_server.engine.estimators.mdss.classifiers import train_classifier
from phenosift_server.engine.estimators.mdss.jackknife import compute_jackknife_index
from phenosift_server.engine.estimators.mdss.ranking import Ranking, rank_genes
from phenosift_server.engine.estimators.mdss.signature import Signature
from phenosift_server.engine.estimators.mdss.subject_tests import compute_subject_p_values, has_replicates
from phenosift_server.engine.estimators.mdss.verification import GeneSelection, select_genes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.statistics.blocks import gather_values
from phenosift_server.engine.statistics.gene_tests import compute_false_discovery_rates
from phenosift_server.engine.statistics.imputation import Imputer
from phenosift_server.engine.statistics.moments import compute_moments
from phenosift_server.engine.types import TrainingSet


def fit_signature(
    training: TrainingSet, parameters: SelectionParameters, executor: TaskExecutor, *, annotate: bool = True
) -> Signature:
    """Select genes and train the classifier on them.

    Args:
        training: The samples and candidate genes.
        parameters: The gene test, the classifier and the size limits.
        executor: Runs the scans over set sizes.
        annotate: Whether to compute what scoring does not need: p-values, FDR and the jackknife index of
            rejected candidates. Otherwise these are NaN.

    Returns:
        The signature; an empty one, with its reason, if no gene set qualifies.

    Raises:
        Cancelled: The executor was stopped.
    """
    ranking = rank_genes(training, parameters, executor)
    if len(ranking.genes) < parameters.min_genes:
        return Signature.create_empty(
            f"Only {len(ranking.genes)} genes vary and have two values in each class; "
            f"a signature needs {parameters.min_genes} (min_genes)."
        )
    selection = select_genes(training, ranking, parameters, executor)
    if selection is None:
        reason = f"No set of {parameters.min_genes} or more top genes survives the jackknife"
        if parameters.separation == "perfect":
            reason += ' and separates the classes perfectly; separation="best" tolerates outliers'
        return Signature.create_empty(f"{reason}.")
    signature = _build_signature(training, ranking, selection, parameters)
    if not annotate:
        return signature

    percentages, alpha = signature.candidate_jackknife_index.copy(), signature.alpha
    rejected, threshold = np.flatnonzero(np.isnan(percentages)), selection.threshold
    percentages[rejected] = compute_jackknife_index(training, ranking, rejected, threshold, executor)
    if has_replicates(training):  # alpha is a sample-level p-value, and not comparable with these
        p_values, alpha = compute_subject_p_values(training, parameters.test, executor), np.nan
        positions = np.searchsorted(training.genes, signature.genes)
    else:
        p_values = ranking.all_statistics.compute_p_values()
        positions = ranking.positions[selection.overall_set]
    p_value, fdr = p_values[positions], compute_false_discovery_rates(p_values)[positions]
    return replace(signature, p_value=p_value, fdr=fdr, candidate_jackknife_index=percentages, alpha=alpha)


def _build_signature(
    training: TrainingSet, ranking: Ranking, selection: GeneSelection, parameters: SelectionParameters
) -> Signature:
    overall_set, statistics = selection.overall_set, ranking.statistics.take(slice(selection.initial_size))
    genes, reported_statistic = ranking.genes[overall_set], statistics.value
    if parameters.test == "spearman" and statistics.df is not None:  # convert t back to the correlation
        reported_statistic = statistics.value / np.sqrt(statistics.df + statistics.value**2)
    jackknife_index = np.full(selection.initial_size, np.nan)
    jackknife_index[overall_set] = 100.0
    values = gather_values(training, genes, ranking.fill_values[overall_set])
    return Signature(
        genes=genes,
        empty_reason="",
        statistic=reported_statistic[overall_set],
        p_value=np.full(len(genes), np.nan),
        fdr=np.full(len(genes), np.nan),
        jackknife_index=jackknife_index[overall_set],
        candidates=ranking.genes[: selection.initial_size],
        candidate_statistic=reported_statistic,
        candidate_jackknife_index=jackknife_index,
        alpha=np.nan if statistics.df is None else max(selection.threshold, 0.0),
        imputer=Imputer.from_moments(compute_moments(gather_values(training, genes), training.is_case)),
        classifier=train_classifier(values, training.is_case, statistics.value[overall_set], parameters),
    )
