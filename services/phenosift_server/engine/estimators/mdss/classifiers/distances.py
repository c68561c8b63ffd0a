"""Distances between samples: 1 - Pearson's r, or the root mean square difference ("euclidean")."""

import numpy as np

from phenosift_server.engine.types import Floats


class ProfileDistances:
    """Distances to fixed profiles.

    Args:
        profiles: An array of shape (profile_count, gene_count), without NaN.
        distance: "pearson" or "euclidean".
    """

    def __init__(self, profiles: Floats, distance: str) -> None:
        self._is_pearson = distance == "pearson"
        self._profiles = self._normalize_rows(profiles)

    def compute_pairwise(self) -> Floats:
        """Return the distances between the profiles, of shape (profile_count, profile_count)."""
        if self._is_pearson:
            return np.asarray(np.maximum(1 - self._profiles @ self._profiles.T, 0.0))
        centred = self._profiles - self._profiles[0]
        gram = centred @ centred.T
        return np.asarray(np.sqrt(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0.0)))

    def compute_gene_terms(self, sample: Floats) -> Floats:
        """Return (profile_count, gene_count) terms; each row sums to the distance of `sample` to that profile."""
        normalized = self._normalize_rows(sample[None])
        if self._is_pearson:
            return np.asarray(1 / len(sample) - self._profiles * normalized)
        squares = (self._profiles - normalized) ** 2
        return np.asarray(squares / (np.sqrt(squares.sum(axis=1, keepdims=True)) + 1e-300))

    def _normalize_rows(self, values: Floats) -> Floats:
        if not self._is_pearson:
            return np.asarray(values / np.sqrt(values.shape[1]))
        centred = values - values[:, :1]  # exactly 0 for a constant profile, whose correlations are then 0
        centred -= centred.mean(axis=1, keepdims=True)
        return np.asarray(centred / (np.sqrt((centred**2).sum(axis=1, keepdims=True)) + 1e-300))
