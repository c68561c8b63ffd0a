"""Where a sample lies among the training classes, over the model's genes and whatever the classifier."""

import numpy as np
from scipy import special

from phenosift_server.engine.sorting import select_largest_indices
from phenosift_server.engine.types import Floats, Indices, Record

_GENES_PER_CLASS = 25  # more would add mostly noise, which selection has fitted to the training samples
_MAX_DEVIATION = 4.0  # standard deviations that one gene can contribute to a distance


class Position(Record, frozen=True):
    """A sample's position relative to the class that it is nearest to."""

    distance: float  # from the centroid, relative to a typical sample's
    gap: float  # how far it lies towards another class, in standard deviations of that direction
    fraction: float  # the same, as a fraction of the way
    margin: float  # the standard deviation of noise in every gene that moves it to the boundary by one


class Centroids(Record, frozen=True):
    """The classes' means, in standard deviations within the classes."""

    genes: Indices  # the model genes that differ most between the classes
    deviations: Floats  # of each of them
    means: Floats  # classes × genes
    typical_distance: float
    # Classes × classes, of the projection on the difference of two means:
    gap_scales: Floats  # its standard deviation
    lengths: Floats  # its value at the second mean
    noise_gains: Floats  # its standard deviation under unit noise in every gene

    def locate_sample(self, values: Floats) -> Position:
        """Return the position of a sample with these model-gene `values`, ignoring those that are NaN."""
        values = values.take(self.genes)
        differences = np.nan_to_num(values / self.deviations - self.means)
        present_fraction = max(int(np.count_nonzero(~np.isnan(values))), 1) / len(values)
        projections = differences @ self.means.T
        projections -= projections.diagonal()[:, None].copy()
        fractions = projections / self.lengths
        nearest = int(fractions.max(axis=1).argmin())
        margins = (self.lengths[nearest] * present_fraction / 2 - projections[nearest]) / self.noise_gains[
            nearest
        ]
        return Position(
            float(_compute_distances(differences).min() / present_fraction / self.typical_distance),
            float((projections[nearest] / self.gap_scales[nearest]).max()),
            float(fractions[nearest].max()),
            float(np.delete(margins, nearest).min()),
        )


def fit_centroids(values: Floats, classes: Indices) -> tuple[Centroids, float]:
    """Fit the centroids of training samples × model genes, with nothing missing.

    Returns:
        The centroids, and the p-value of the median gene in a one-way analysis of variance.
    """
    class_indices = np.unique(classes, return_inverse=True)[1]
    class_count = int(class_indices.max()) + 1
    class_means = np.array([values[class_indices == index].mean(axis=0) for index in range(class_count)])
    within_df = len(values) - class_count
    variances = ((values - class_means[class_indices]) ** 2).sum(axis=0) / within_df + 1e-18
    between_variances = class_means[class_indices].var(axis=0) * len(values) / (class_count - 1)
    genes = select_largest_indices(between_variances / variances, _GENES_PER_CLASS * class_count)
    median_p = special.fdtrc(class_count - 1, within_df, np.median((between_variances / variances)[genes]))
    values, class_means, variances = values[:, genes], class_means[:, genes], variances[genes]
    deviations = np.sqrt(0.8 * variances + 0.2 * np.median(variances))
    means = class_means / deviations
    differences = values / deviations - means[class_indices]
    centred_means = means - means.mean(axis=0)
    # A training sample is nearer to its centroid than a new one, since it helped to place it.
    optimism = np.sqrt((len(values) + class_count) / within_df)
    centroids = Centroids(
        genes,
        deviations,
        means,
        float(optimism * np.median(_compute_distances(differences))) + 1e-9,
        np.sqrt(_compute_squared_distances(centred_means @ differences.T) / within_df),
        _compute_squared_distances(centred_means),
        np.sqrt(_compute_squared_distances(centred_means / deviations)),
    )
    return centroids, float(median_p)


def _compute_distances(differences: Floats) -> Floats:
    return np.asarray(np.minimum(np.abs(differences), _MAX_DEVIATION).mean(axis=1))


def _compute_squared_distances(points: Floats) -> Floats:
    gram = points @ points.T
    return np.asarray(np.maximum(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram, 1e-18))
