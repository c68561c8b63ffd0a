"""The trained form of weighted voting, LDA and the SVM."""

import numpy as np

from phenosift_server.engine.types import Floats, Record, Scores


class LinearClassifier(Record, frozen=True):
    """A score that is the sum of one weighted term per gene. Arrays have shape (gene_count,)."""

    centre: Floats
    weights: Floats
    clip_radius: Floats | None = None  # deviations from `centre` are clipped to this magnitude

    def score(self, values: Floats) -> Scores:
        """Return the score of each row of `values`, of shape (sample_count, gene_count)."""
        return Scores(self.compute_contributions(values).sum(axis=1))

    def compute_contributions(self, values: Floats) -> Floats:
        """Return each gene's term of each score, in the shape of `values`."""
        deviations = values - self.centre
        if self.clip_radius is not None:
            deviations = np.minimum(np.maximum(deviations, -self.clip_radius), self.clip_radius)
        return np.ascontiguousarray(deviations * self.weights)


def normalize_weights(weights: Floats, difference: Floats) -> Floats:
    """Scale weights so that the class means score -1 and 1, which makes the scores of different fits comparable.

    Args:
        weights: Coefficients of shape (gene_count,).
        difference: The case mean minus the control mean, of shape (gene_count,).

    Returns:
        The scaled weights; zeros if `weights` do not score the cases above the controls.
    """
    score_difference = float(weights @ difference)
    return weights * (2 / score_difference if score_difference > 0 else 0.0)
