"""Imputation of the model genes that are missing from a scored sample."""

import numpy as np

from phenosift_server.engine.statistics.moments import Moments
from phenosift_server.engine.types import Floats, Record

_MAX_PROJECTION = 1.0  # from the midpoint, in units of the difference between the class means


class Imputer(Record, frozen=True):
    """Projects a sample's observed genes onto the line through the class means, and imputes from that point.

    A constant fill value would bias scores towards one point, and so across any threshold that lies elsewhere.
    """

    midpoint: Floats
    difference: Floats
    weights: Floats

    @classmethod
    def from_moments(cls, moments: Moments) -> "Imputer":
        """Return the imputer of the genes that have these training `moments`."""
        return cls(moments.midpoint, moments.difference, moments.difference / moments.total_variance)

    def impute_missing(self, values: Floats) -> Floats:
        """Return `values`, of shape (sample_count, gene_count), with each NaN imputed from its own row."""
        values = np.ascontiguousarray(values)  # in C order, a row's sum is the same alone and in a batch
        is_missing = np.isnan(values)
        if not is_missing.any():
            return values
        inner_products = np.where(is_missing, 0.0, (values - self.midpoint) * self.weights).sum(axis=1)
        squared_norms = np.where(is_missing, 0.0, self.difference * self.weights).sum(axis=1)
        projections = inner_products / (squared_norms + (squared_norms == 0))
        projections = np.clip(projections, -_MAX_PROJECTION, _MAX_PROJECTION)
        return np.where(is_missing, self.midpoint + projections[:, None] * self.difference, values)
