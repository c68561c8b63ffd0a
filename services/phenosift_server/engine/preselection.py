"""Whether a matrix is a gene list that a model selected on the same samples, so that validating on it leaks."""

import math

import numpy as np
from scipy import special

from phenosift.core.matrix import Matrix
from phenosift.core.modelfile import ModelFile
from phenosift.v1.results_pb2 import Findings
from phenosift_server.engine.model.stored_format import load_predictor
from phenosift_server.engine.preprocessing.alignment import align_genes, disambiguate_gene_ids, index_ids
from phenosift_server.engine.preprocessing.normalizer import Normalizer
from phenosift_server.engine.preprocessing.summary import TrainingSummary
from phenosift_server.engine.statistics.midranks import compute_midranks
from phenosift_server.engine.types import Flags, Floats, Indices

_MIN_LIST_SIZE = 3
_MIN_INCLUDED_FRACTION = 0.9  # of a model's leading genes
_MIN_PANEL_FRACTION = 0.5  # of the matrix's genes, where they are not the model's leading ones
_MAX_CHANCE = 1e-5
_NEIGHBOUR_COUNT = 20
_MIN_NAMESAKE_COUNT, _MIN_GENE_COUNT = 8, 5  # below these, an equal id is taken for the same sample
_MIN_SAMPLE_Z = 2.5
_MAX_RELATIVE_DISTANCE = 1e-3  # of a renamed sample, to that of the second nearest


def may_be_gene_list(gene_ids: set[str], findings: Findings) -> bool:
    """Return whether a matrix of these genes could derive from the model with these `findings`. It is fast."""
    shared_genes = gene_ids.intersection(gene for contrast in findings.contrasts for gene in contrast.genes)
    return len(gene_ids) < findings.gene_count and len(shared_genes) >= _MIN_LIST_SIZE


def is_gene_list(matrix: Matrix, file: ModelFile) -> bool:
    """Return whether the model in `file` chose the genes of `matrix`, on some of the same samples."""
    predictor, gene_ids = load_predictor(file), set(disambiguate_gene_ids(matrix.genes))
    is_included = np.array([gene in gene_ids for gene in predictor.gene_ids])
    positions = index_ids(predictor.gene_ids)
    rankings = (
        np.array([positions[gene] for gene in contrast.genes], np.int64)
        for contrast in file.model.findings.contrasts
    )
    summary = next(step.training for step in predictor.transformers if isinstance(step, Normalizer))
    is_enriched = any(_is_enriched(ranking, is_included, summary) for ranking in rankings)
    return is_enriched and _shares_samples(matrix, file, predictor.fingerprints.sample_ids)


def _is_enriched(ranking: Indices, is_included: Flags, summary: TrainingSummary) -> bool:
    """Whether the matrix holds a model's leading genes, beyond what a filter on mean or variance explains."""
    hits = np.cumsum(is_included[ranking])
    sizes = np.flatnonzero(hits >= _MIN_INCLUDED_FRACTION * np.arange(1, len(ranking) + 1)) + 1
    is_mostly_model_genes = len(hits) and hits[-1] >= _MIN_PANEL_FRACTION * is_included.sum()
    size = len(ranking) if is_mostly_model_genes else int(sizes.max(initial=0))
    if size < _MIN_LIST_SIZE:
        return False
    moment_ranks = compute_midranks(np.column_stack([summary.mean, summary.variance]))
    others = np.delete(np.arange(len(is_included)), ranking)
    neighbour_count = min(_NEIGHBOUR_COUNT, len(others))
    included_neighbour_counts = []
    for gene in ranking[:size]:
        distances = ((moment_ranks[others] - moment_ranks[gene]) ** 2).sum(axis=1)
        included_neighbour_counts.append(is_included[others[np.argsort(distances)[:neighbour_count]]].sum())
    # One more neighbour, included as often as any gene is, keeps the rate above 0.
    inclusion_rate = (np.mean(included_neighbour_counts) + is_included.mean()) / (neighbour_count + 1)
    return bool(special.bdtrc(hits[size - 1] - 1, size, inclusion_rate) < _MAX_CHANCE)


def _shares_samples(matrix: Matrix, file: ModelFile, training_samples: tuple[str, ...]) -> bool:
    """Whether samples of the matrix are training samples: renamed, or measured anew under the same ids."""
    profiles = file.tables["profiles"].to_pydict()
    alignment = align_genes(disambiguate_gene_ids(matrix.genes), index_ids(profiles["gene"]))
    new_values = np.delete(
        [alignment.gather_genes(row) for row in matrix.values], alignment.absent_genes, axis=1
    )
    training_values = np.delete(np.array(profiles["values"], np.float64).T, alignment.absent_genes, axis=1)
    new_rows = index_ids(matrix.samples)
    namesakes = [(new_rows[sample], row) for row, sample in enumerate(training_samples) if sample in new_rows]
    if _are_renamed(new_values, training_values):
        return True
    if len(namesakes) < _MIN_NAMESAKE_COUNT or new_values.shape[1] < _MIN_GENE_COUNT:
        return bool(namesakes)
    # Another cohort may use the same ids. A sample measured anew resembles its namesake more than its classmates.
    labels = dict(zip(*file.tables["samples"].select(["sample", "label"]).to_pydict().values(), strict=True))
    training_labels = np.array([labels[sample] for sample in training_samples])
    correlations = _standardize_ranks(new_values) @ _standardize_ranks(training_values).T
    percentiles = []
    for new_row, row in namesakes:
        classmates = correlations[new_row, training_labels == training_labels[row]]
        percentiles.append((classmates < correlations[new_row, row]).sum() / max(len(classmates) - 1, 1))
    # Two-sided, since Ct values fall as expression rises.
    return bool(abs(np.mean(percentiles) - 0.5) * math.sqrt(12 * len(namesakes)) > _MIN_SAMPLE_Z)


def _are_renamed(new_values: Floats, training_values: Floats) -> bool:
    """Whether a quarter of the samples equal training samples, but for a size factor or an offset."""
    # Shifting and scaling each sample to mean 0 and norm 1 removes both.
    unit_vectors = []
    for values in (new_values, training_values):
        centred = np.nan_to_num(values - np.ma.masked_invalid(values).mean(axis=1, keepdims=True).filled(0))
        unit_vectors.append(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300))
    distances = np.sort(1 - unit_vectors[0] @ unit_vectors[1].T, axis=1)
    is_match = distances[:, 0] < _MAX_RELATIVE_DISTANCE * distances[:, 1]
    return bool(is_match.sum() >= max(2, len(new_values) // 4))


def _standardize_ranks(values: Floats) -> Floats:
    """Each gene's ranks over the samples, which no platform changes, with each sample's mean removed."""
    ranks = np.nan_to_num(compute_midranks(values) / (len(values) + 1), nan=0.5)
    ranks -= ranks.mean(axis=1, keepdims=True)
    return np.asarray(ranks / (np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-300))
