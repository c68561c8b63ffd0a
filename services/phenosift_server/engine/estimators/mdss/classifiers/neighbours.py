"""The k-nearest-neighbour classifier."""

import numpy as np

from phenosift_server.engine.estimators.mdss.classifiers.distances import ProfileDistances
from phenosift_server.engine.types import Flags, Floats, Record, Scores


class KnnClassifier(Record, frozen=True):
    """The majority vote of `k` neighbours, as a continuous score.

    With m = k // 2 + 1, cases are the majority exactly when the m-th nearest case is nearer than the m-th
    nearest control. The score is the difference of those two distances.
    """

    profiles: Floats  # training samples × genes
    is_case: Flags
    distance: str
    k: int

    def score(self, values: Floats) -> Scores:
        """Return the score of each row of `values`, of shape (sample_count, gene_count)."""
        return Scores(self.compute_contributions(values).sum(axis=1))

    def compute_contributions(self, values: Floats) -> Floats:
        """Return each gene's term of each score, in the shape of `values`."""
        distances, rank = ProfileDistances(self.profiles, self.distance), self._get_majority_rank()
        contributions = np.empty(values.shape)
        for row, sample in enumerate(values):
            terms = distances.compute_gene_terms(sample)
            order = np.argsort(terms.sum(axis=1), kind="stable")
            controls, cases = order[~self.is_case[order]], order[self.is_case[order]]
            contributions[row] = terms[controls[rank]] - terms[cases[rank]]
        return contributions

    def score_training_samples(self) -> Floats:
        """Return the leave-one-out scores of `profiles`, of shape (profile_count,)."""
        matrix = ProfileDistances(self.profiles, self.distance).compute_pairwise()
        rank = self._get_majority_rank()
        np.fill_diagonal(matrix, np.inf)
        control_distances = np.partition(matrix[:, ~self.is_case], rank)[:, rank]
        return np.asarray(control_distances - np.partition(matrix[:, self.is_case], rank)[:, rank])

    def _get_majority_rank(self) -> int:
        """Return m - 1, reduced if a class is too small to give each of its own samples m neighbours."""
        case_count = int(self.is_case.sum())
        return max(min(self.k // 2, case_count - 2, len(self.is_case) - case_count - 2), 0)
