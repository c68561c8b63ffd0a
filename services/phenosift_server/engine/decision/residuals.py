"""How far a sample lies from the subspace that the training samples span.

An unusual but ordinary sample mostly exaggerates variation that other training samples show too. Other units,
another platform or another disease add variation that none of them shows, and so leave a large residual.
"""

import numpy as np

from phenosift_server.engine.types import Flags, Floats, Indices, Record

MIN_GENE_COUNT = 30
_MAX_BASIS_SIZE = 100
_RIDGE = 0.1  # relative to a training sample's mean squared norm
_INTERCEPT_WEIGHT = 100.0  # likewise; a constant in the kernel makes the coefficients sum to 1

_ABUNDANT_FRACTION, _MIN_ABUNDANT_COUNT = 0.4, 100
_MIN_DEVIATION = 0.3  # relative to the median gene's
_NORMAL_SIZE = 0.676  # mean(√|x|)² of a standard normal x
_MIN_EXCESS = 1.5  # in typical residuals of the stable genes
_MIN_CONTRAST = 1.3  # of the stable genes' residuals over the variable genes'
# Residuals of the stable genes, relative to the largest of a training sample, beyond which a sample is declined:
_MIN_RATIO = 1.3  # if they are gene-specific, large and could change the call
_HIGH_RATIO = 2.0  # if they are gene-specific
_MAX_RATIO = 4.0  # in any case
_MIN_DISTORTION = 0.25  # in modelled units
_SAFE_MARGIN = 4.0  # standard deviations of the error that the distortion causes


class Subspace(Record, frozen=True):
    """Ridge regression of a sample on the training samples, over some of the probe genes."""

    genes: Indices
    mean: Floats
    scale: Floats
    basis: Floats  # standardized training samples × genes
    inverse_kernel: Floats

    def compute_residuals(self, probes: Floats) -> Floats:
        """Return what the training samples cannot explain of each of `genes`; NaN where it is missing."""
        standardized = (probes.take(self.genes) - self.mean) / self.scale
        is_present = ~np.isnan(standardized)
        projections = self.basis @ np.where(is_present, standardized, 0.0) + _get_intercept(self.basis)
        if np.count_nonzero(~is_present) <= 0.02 * len(is_present):
            coefficients = self.inverse_kernel @ projections
        else:
            coefficients = np.asarray(np.linalg.solve(_compute_kernel(self.basis, is_present), projections))
        return np.asarray((standardized - coefficients @ self.basis) * self.scale)


def fit_subspace(probes: Floats, genes: Indices, scale: Floats) -> tuple[Subspace, Floats]:
    """Fit a Subspace, and return it with the leave-one-out residuals of its training samples.

    Args:
        probes: Training values of shape (sample_count, probe_count), with nothing missing.
        genes: The columns of `probes` to use.
        scale: The divisor of each of `genes`.
    """
    values = probes[:: -(-len(probes) // _MAX_BASIS_SIZE)].take(genes, axis=1)
    mean = values.mean(axis=0)
    basis = (values - mean) / scale
    inverse_kernel = np.linalg.inv(_compute_kernel(basis, slice(None))).astype(np.float64)
    residuals = inverse_kernel @ basis / inverse_kernel.diagonal()[:, None] * scale
    return Subspace(genes, mean, scale, basis, inverse_kernel), residuals


class DistortionCheck(Record, frozen=True):
    """Detects gene-specific factors, which other units (TPM for counts) and other platforms apply.

    Such factors disturb every gene equally, so they stand out in the most stable genes. A noisy sample
    disturbs each gene in proportion to its usual variation.
    """

    subspace: Subspace
    deviations: Floats  # of each gene's leave-one-out residuals, scaled so that a typical sample's size is 1
    stable_genes: Indices  # positions in the subspace's genes
    variable_genes: Indices
    max_stable_residual: float  # of a training sample
    max_excess: float

    def get_rejection_reason(self, probes: Floats, margin: float, *, suspect_units: bool) -> str:
        """Return why the sample is declined, or "".

        Args:
            probes: The sample's probe genes.
            margin: The noise in every gene that its call withstands, as in `centroids.Position`.
            suspect_units: Whether its values already suggest other units.
        """
        residuals = self.subspace.compute_residuals(probes)
        is_present = ~np.isnan(residuals)
        stable_genes, variable_genes = (
            genes[is_present[genes]] for genes in (self.stable_genes, self.variable_genes)
        )
        if min(len(stable_genes), len(variable_genes)) < MIN_GENE_COUNT // 3:
            return ""
        roots = np.sqrt(np.abs(residuals - residuals[is_present].mean()) / self.deviations)
        stable, variable = roots[stable_genes].mean() ** 2, roots[variable_genes].mean() ** 2
        # A mean over part of the genes is noisier than those that set the limit.
        extra_noise = 3 / np.sqrt(len(stable_genes)) - 3 / np.sqrt(len(self.stable_genes))
        ratio = stable / (self.max_stable_residual + extra_noise)
        stable_deviation, variable_deviation = (
            self.deviations[genes].mean() for genes in (stable_genes, variable_genes)
        )
        distortion = stable_deviation / _NORMAL_SIZE * np.sqrt(max(stable**2 - 1, 0))
        max_ratio = _MAX_RATIO
        if variable_deviation < _MIN_CONTRAST * stable_deviation:
            variable = 1.0  # genes that are all equally stable cannot tell a distortion from noise
        if stable > _MIN_CONTRAST * variable and stable**2 - variable**2 > self.max_excess**2:
            is_harmful = distortion > _MIN_DISTORTION and margin < _SAFE_MARGIN * distortion
            max_ratio = _MIN_RATIO if is_harmful else _HIGH_RATIO
        if (
            suspect_units
        ):  # then a residual as large as training's largest, within its standard error, suffices
            max_ratio = 1 - 0.9 / np.sqrt(len(self.stable_genes))
        if ratio <= max_ratio:
            return ""
        return (
            f"It is in other units or from another platform: the genes that are most stable in training deviate "
            f"{stable:.1f} times as much as usual. Provide the training units (for example counts, not TPM), or "
            "train a model on data like this sample's."
        )


def fit_distortion_check(probes: Floats) -> DistortionCheck | None:
    """Fit the check on training samples × probe genes with nothing missing; None if too few genes vary."""
    mean, deviation = probes.mean(axis=0), probes.std(axis=0)
    genes = np.flatnonzero(deviation > 1e-9)
    if len(genes) < MIN_GENE_COUNT:
        return None
    if mean.std() > np.median(deviation):  # not ratios, so genes of low abundance are mostly background
        abundant_count = max(_MIN_ABUNDANT_COUNT, int(_ABUNDANT_FRACTION * len(genes)))
        genes = np.sort(genes[np.argsort(-mean[genes], kind="stable")[:abundant_count]])
    scale = np.hypot(deviation[genes], _MIN_DEVIATION * np.median(deviation[genes]))
    subspace, residuals = fit_subspace(probes, genes, scale)
    squares = (residuals - residuals.mean(axis=1, keepdims=True)) ** 2
    # Each training sample is measured against the others, as a new sample will be against all of them.
    other_deviations = _moderate((squares.sum(axis=0) - squares) / (len(squares) - 1))
    roots = np.sqrt(np.sqrt(squares) / other_deviations)
    third = len(genes) // 3
    roots = np.take_along_axis(roots, np.argpartition(other_deviations, [third, -third], axis=1), axis=1)
    sizes = np.array([roots[:, :third].mean(axis=1), roots[:, -third:].mean(axis=1)]) ** 2
    typical_sizes = np.median(sizes, axis=1) + 1e-9
    stable, variable = sizes / typical_sizes[:, None]
    deviations = _moderate(squares.mean(axis=0))
    order = np.argsort(deviations, kind="stable")
    deviations[order[:third]] *= typical_sizes[0]
    deviations[order[-third:]] *= typical_sizes[1]
    max_excess = _MIN_EXCESS * np.sqrt(max(1.0, (stable**2 - variable**2).max()))
    # The largest residual of a few samples understates that of many.
    max_stable_residual = float(stable.max()) * (1 + 10 / len(probes) ** 1.5)
    return DistortionCheck(
        subspace, deviations, order[:third], order[-third:], max_stable_residual, float(max_excess)
    )


def _moderate(variances: Floats) -> Floats:
    """Standard deviations, shrunk towards the typical gene's."""
    typical_variance = np.sqrt(variances).mean(axis=-1, keepdims=True) ** 2
    return np.asarray(np.sqrt(0.85 * variances + 0.15 * typical_variance) + 1e-9)


def _get_intercept(basis: Floats) -> float:
    return _INTERCEPT_WEIGHT * float(basis.shape[1])


def _compute_kernel(basis: Floats, columns: slice | Flags) -> Floats:
    gram = basis[:, columns] @ basis[:, columns].T
    ridge = _RIDGE * gram.trace() / len(gram) + 1e-6
    return np.asarray(gram + ridge * np.eye(len(gram)) + _get_intercept(basis))
