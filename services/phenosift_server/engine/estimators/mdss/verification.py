"""Step 4: choose the initial set so that the genes which survive the jackknife pass as well."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from phenosift.core.parameters.selection import SelectionParameters
from phenosift_server.engine.estimators.mdss.jackknife import compute_max_ranking_keys
from phenosift_server.engine.estimators.mdss.ranking import Ranking
from phenosift_server.engine.estimators.mdss.separation import SizeScan, get_scan_sizes
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.sorting import find_smallest_indices
from phenosift_server.engine.types import Floats, Indices, Record, TrainingSet

_MIN_RELATIVE_STATISTIC = 0.3  # of the statistic of the gene ranked `min_genes`


class GeneSelection(Record, frozen=True):
    """The selected gene sets. The initial set is the first `initial_size` genes of the ranking."""

    initial_size: int
    threshold: float  # the ranking key that no jackknife replicate may exceed
    overall_set: Indices  # positions in the ranking, ascending


def select_genes(
    training: TrainingSet, ranking: Ranking, parameters: SelectionParameters, executor: TaskExecutor
) -> GeneSelection | None:
    """Select the initial and overall sets according to `parameters.separation`.

    Args:
        training: The training samples.
        ranking: At least `parameters.min_genes` ranked genes.
        parameters: The separation rule, classifier and size limits.
        executor: Runs the scans.

    Returns:
        The selection, or None if no gene set qualifies.

    Raises:
        Cancelled: The executor was stopped.
    """
    if parameters.separation == "any":
        return _select_most_stable(training, ranking, parameters, executor)
    gene_count, sample_count = len(ranking.genes), len(training.rows)
    min_genes, is_exhaustive = parameters.min_genes, parameters.classifier == "clustering"
    sizes = np.arange(min_genes, gene_count + 1) if is_exhaustive else get_scan_sizes(min_genes, gene_count)
    verifier = Verifier(SizeScan(training, ranking, np.arange(gene_count), parameters), executor)
    # Clustering terminates early under a low error limit, so the limit is raised only as needed.
    min_errors = max_errors = 0
    while True:
        if parameters.separation == "best" and not is_exhaustive:
            max_errors = sample_count
        batches = verifier.scan.count_errors(sizes, max_errors, executor)
        selection = verifier.find_best_selection(batches, min_errors, max_errors)
        if selection or parameters.separation == "perfect" or max_errors >= sample_count:
            return selection
        min_errors, max_errors = max_errors + 1, 2 * max_errors + 1


class Verifier:
    """Scores an initial set by the larger of its own resubstitution error and its overall set's.

    A smaller initial set has a stricter threshold, so the overall sets are nested. Sorting genes by the size at
    which they enter lets a single further scan evaluate them all.
    """

    def __init__(self, scan: SizeScan, executor: TaskExecutor) -> None:
        self.scan, self._executor = scan, executor
        self._thresholds: Floats = np.zeros(0)
        self._entry_sizes: Indices = np.zeros(
            0, np.int64
        )  # the smallest initial size whose overall set has the gene

    def find_best_selection(
        self, batches: Iterable[tuple[Indices, Indices]], min_errors: int, max_errors: int
    ) -> GeneSelection | None:
        """Return the largest selection among those with the fewest errors, or None if all exceed `max_errors`.

        Args:
            batches: The result of `SizeScan.count_errors`.
            min_errors: A known lower bound; the search stops on reaching it.
            max_errors: The largest acceptable error count.
        """
        selection = None
        for sizes, errors in _iterate_largest_first(batches, max_errors):
            sizes, errors = sizes[errors <= max_errors], errors[errors <= max_errors]
            if not len(sizes):
                continue
            errors = np.maximum(errors, self._count_overall_errors(sizes, max_errors))
            if errors.min() <= max_errors:
                size = int(sizes[errors == errors.min()][-1])
                overall_set = np.flatnonzero(self._entry_sizes <= size)
                selection = GeneSelection(size, float(self._thresholds[size - 1]), overall_set)
                max_errors = int(errors.min()) - 1
                if max_errors < min_errors:
                    break
        return selection

    def _count_overall_errors(self, sizes: Indices, max_errors: int) -> Indices:
        """Return each overall set's error count; above `max_errors` also if its size is out of range."""
        training, ranking, parameters = self.scan.training, self.scan.ranking, self.scan.parameters
        if sizes[-1] > len(self._entry_sizes):
            positions = np.arange(sizes[-1])
            keys = ranking.statistics.take(positions).compute_ranking_keys()
            self._thresholds = np.maximum.accumulate(keys)
            max_keys = compute_max_ranking_keys(training, ranking, positions, self._executor)
            self._entry_sizes = np.maximum(positions, np.searchsorted(self._thresholds, max_keys)) + 1
        order = np.argsort(self._entry_sizes, kind="stable")
        overall_sizes = np.searchsorted(self._entry_sizes[order], sizes, side="right")
        max_genes = parameters.max_genes or overall_sizes
        is_allowed = (parameters.min_genes <= overall_sizes) & (overall_sizes <= max_genes)
        errors_by_size = np.full(overall_sizes[-1] + 1, max_errors + 1)
        scan = SizeScan(training, ranking, order, parameters)
        for batch, errors in scan.count_errors(
            np.unique(overall_sizes[is_allowed]), max_errors, self._executor
        ):
            errors_by_size[batch] = errors
        return errors_by_size[overall_sizes]


def _iterate_largest_first(
    batches: Iterable[tuple[Indices, Indices]], max_errors: int
) -> Iterator[tuple[Indices, Indices]]:
    """Yield each batch's largest size within `max_errors`, which usually passes, before its other sizes."""
    for sizes, errors in batches:
        passing = np.flatnonzero(errors <= max_errors)
        for indices in (passing[-1:], passing[:-1]):
            yield sizes[indices], errors[indices]


def _select_most_stable(
    training: TrainingSet, ranking: Ranking, parameters: SelectionParameters, executor: TaskExecutor
) -> GeneSelection:
    """Use the largest threshold at which at most `max_genes` genes pass the jackknife, ignoring errors.

    Genes far weaker than the top ones are excluded, unless `min_genes` requires them.
    """
    keys = ranking.statistics.compute_ranking_keys()
    max_count = parameters.max_genes or len(keys)

    # A gene's largest key is at least its full-sample key, so genes beyond the first threshold cannot qualify.
    def compute_max_keys(positions: Indices) -> Floats:
        return np.maximum(compute_max_ranking_keys(training, ranking, positions, executor), keys[positions])

    max_keys = compute_max_keys(np.arange(len(keys))[:max_count])
    remaining = np.arange(len(max_keys), np.searchsorted(keys, max_keys.max(), side="right"))
    max_keys = np.append(max_keys, compute_max_keys(remaining))
    reference = ranking.statistics.take(slice(parameters.min_genes - 1, parameters.min_genes))
    max_threshold = replace(reference, value=reference.value * _MIN_RELATIVE_STATISTIC).compute_ranking_keys()
    stable_count = min(max_count, max(int((max_keys <= max_threshold).sum()), parameters.min_genes))
    stable_set = find_smallest_indices(max_keys, stable_count)
    threshold = float(max_keys[stable_set[-1]])
    return GeneSelection(int(np.count_nonzero(keys <= threshold)), threshold, np.sort(stable_set))
