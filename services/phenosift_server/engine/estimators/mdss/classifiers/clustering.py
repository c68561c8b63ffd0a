"""Hierarchical clustering as a classifier with a reject option."""

import numpy as np

from phenosift_server.engine.estimators.mdss.classifiers.distances import ProfileDistances
from phenosift_server.engine.types import CASE, CONTROL, DECLINED, Flags, Floats, Record, Scores


class ClusteringClassifier(Record, frozen=True):
    """Clusters each new sample separately with the training samples.

    The call is a class if the first cluster that the sample joins is a proper subset of that class. The score,
    which the call does not depend on, is the mean distance to the controls minus that to the cases.
    """

    profiles: Floats  # training samples × genes
    is_case: Flags
    distance: str
    linkage: str

    def score(self, values: Floats) -> Scores:
        """Return the score and the call of each row of `values`, of shape (sample_count, gene_count)."""
        distances = ProfileDistances(self.profiles, self.distance)
        matrix = np.pad(distances.compute_pairwise(), (0, 1))
        upper_triangle = np.triu_indices(len(matrix), 1)
        scores, calls = np.empty(len(values)), np.full(len(values), DECLINED)
        for row, sample in enumerate(values):
            terms = distances.compute_gene_terms(sample)
            matrix[:-1, -1] = np.maximum(terms.sum(axis=1), 0.0)
            scores[row] = self._contrast_classes(terms).sum()
            if np.isfinite(scores[row]):
                calls[row] = self._classify_last_sample(matrix[upper_triangle])
        return Scores(scores, calls)

    def compute_contributions(self, values: Floats) -> Floats:
        """Return each gene's term of each score, in the shape of `values`."""
        distances = ProfileDistances(self.profiles, self.distance)
        rows = [self._contrast_classes(distances.compute_gene_terms(sample)) for sample in values]
        return np.reshape(rows, values.shape)

    def _contrast_classes(self, terms: Floats) -> Floats:
        return np.asarray(terms[~self.is_case].mean(axis=0) - terms[self.is_case].mean(axis=0))

    def _classify_last_sample(self, condensed_distances: Floats) -> int:
        from scipy.cluster.hierarchy import linkage  # slow to import, and only this classifier needs it

        new_index, case_total = len(self.is_case), int(self.is_case.sum())
        sizes, case_counts = [1] * (new_index + 1), [*self.is_case.astype(int).tolist(), 0]
        for left, right in linkage(condensed_distances, self.linkage)[:, :2].astype(int).tolist():
            if new_index in (left, right):
                sibling = left + right - new_index
                if case_counts[sibling] == sizes[sibling] < case_total:
                    return CASE
                is_control_subset = case_counts[sibling] == 0 and sizes[sibling] < new_index - case_total
                return CONTROL if is_control_subset else DECLINED
            sizes.append(sizes[left] + sizes[right])
            case_counts.append(case_counts[left] + case_counts[right])
        return DECLINED
