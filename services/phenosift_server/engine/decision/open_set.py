"""Open-set recognition: whether a sample belongs to a class that training did not include.

Three signs must agree. The sample lies between classes that are far apart, its model genes fit none of them,
and its most variable genes follow no combination of training samples.
"""

import numpy as np

from phenosift_server.engine.decision.centroids import Centroids, Position
from phenosift_server.engine.decision.residuals import MIN_GENE_COUNT, Subspace, fit_subspace
from phenosift_server.engine.types import Floats, Record

_MIN_GAP, _MIN_FRACTION, _MIN_DISTANCE = 2.2, 0.2, 1.35  # see Position
# The product of gap, distance and relative residual, for each class that the sample may lie towards. Between two
# classes that are _DISJOINT_SEPARATION standard deviations apart ordinary samples are rare, and less suffices.
_MIN_PRODUCT, _MIN_DISJOINT_PRODUCT, _DISJOINT_SEPARATION = 8.0, 4.3, 7.5
_VARIABLE_GENE_COUNT = 200


class OpenSetCheck(Record, frozen=True):
    """The subspace of the most variable genes, and the limits of the three signs."""

    subspace: Subspace
    high_residual: float  # a mean absolute residual that is above most training samples'
    min_product: float

    def get_rejection_reason(self, position: Position, probes: Floats) -> str:
        """Return why the sample with this `position` and these `probes` is declined, or ""."""
        if (
            position.gap <= _MIN_GAP
            or position.fraction <= _MIN_FRACTION
            or position.distance <= _MIN_DISTANCE
        ):
            return ""
        residuals = np.abs(self.subspace.compute_residuals(probes))
        residuals = residuals[~np.isnan(residuals)]
        relative_residual = residuals.mean() / self.high_residual if len(residuals) >= MIN_GENE_COUNT else 0.0
        product = position.gap * position.distance * relative_residual
        if relative_residual <= 1 or product <= self.min_product:
            return ""
        return (
            "It is out of distribution: its model genes fit none of the training classes, and its other genes "
            "are atypical too. It may belong to a class that the model was not trained on."
        )


def fit_open_set_check(probes: Floats, centroids: Centroids) -> OpenSetCheck | None:
    """Fit the check on training samples × probe genes with nothing missing; None if there are too few genes."""
    if probes.shape[1] < MIN_GENE_COUNT:
        return None
    deviations = probes.std(axis=0)
    genes = np.sort(np.argsort(-deviations, kind="stable")[:_VARIABLE_GENE_COUNT])
    subspace, residuals = fit_subspace(probes, genes, np.full(len(genes), deviations[genes].mean() + 1e-9))
    median, upper_decile = np.quantile(np.abs(residuals).mean(axis=1), [0.5, 0.9])
    high_residual = max(1.1 * median, 0.85 * upper_decile) + 1e-9
    class_count, separation = len(centroids.means), centroids.lengths[0, 1] / centroids.gap_scales[0, 1]
    is_disjoint = class_count == 2 and separation > _DISJOINT_SEPARATION
    min_product = _MIN_DISJOINT_PRODUCT if is_disjoint else _MIN_PRODUCT * (class_count - 1)
    return OpenSetCheck(subspace, float(high_residual), min_product)
