"""Whether a sample's overall profile is far from every training sample's. No label is used.

Declining an ordinary sample costs as much as a wrong call, and another laboratory's cohort is always somewhat
unusual. So each limit lies well outside what any training sample showed when it was itself left out.
"""

import math

import numpy as np

from phenosift_server.engine.kernel import gil_holding_kernel
from phenosift_server.engine.types import Floats, Record

_MIN_PROBE_COUNT = 50
_NEARLY_COMPLETE_FRACTION = 0.9
_SPREAD_FACTOR = 2.0
_MIN_DEVIATION = 0.3  # relative to a typical probe's
_MIN_RADIUS = 2.25  # standard deviations; an ordinary sample has half its probes within 0.7
# A template, signed or not, is used if nearly every training sample correlates with it this well.
_INFORMATIVE_CORRELATIONS = {True: 0.3, False: 0.15}
_MIN_RELATIVE_CORRELATION = 0.4


class ProfileCheck(Record, frozen=True):
    """What the probe genes have in common over the training samples, each sample centred on its mean.

    The template says on which side of that mean each gene lies, and how far. Where genes were centred, as log
    ratios are, the side says little, and it keeps only how far.
    """

    mean: Floats
    radius: Floats  # how far from `mean` an ordinary sample keeps most of its probes
    template: Floats
    is_signed: bool
    min_correlation: float  # with the template; -1 if neither template is informative
    spread_range: tuple[float, float]  # of a sample's standard deviation over the probes

    def get_rejection_reason(self, probes: Floats) -> str:
        """Return why the sample is declined, or "". Only the probes that it has are compared."""
        comparison = _compare_profile(probes, self.mean, self.radius, self.template, self.is_signed)
        present_count, spread, correlation, outlier_count = comparison
        if present_count < _MIN_PROBE_COUNT:
            return ""
        min_spread, max_spread = self.spread_range
        min_correlation, is_representative = self.min_correlation, True
        if present_count < _NEARLY_COMPLETE_FRACTION * len(probes):
            min_correlation -= 3 / math.sqrt(present_count)
            # Genes that were filtered by abundance have less spread and correlation in any sample.
            relative_spread = self.template[~np.isnan(probes)].std() / (self.template.std() or 1.0)
            is_representative = abs(relative_spread - 1) < 1 - _NEARLY_COMPLETE_FRACTION
        if is_representative and not min_spread <= spread <= max_spread:
            return (
                f"It is on another scale: after preprocessing its values have a spread of {spread:.3g}, "
                f"where training allows {min_spread:.3g} to {max_spread:.3g}."
            )
        if is_representative and correlation < min_correlation:
            return (
                f"It is out of distribution: its profile has a correlation of {correlation:.2f} with the training "
                f"samples', and at least {min_correlation:.2f} is required."
            )
        if 2 * outlier_count > present_count:
            return "It is out of distribution: most of its genes lie far from the training means."
        return ""


def fit_profile_check(probes: Floats) -> ProfileCheck | None:
    """Fit the check on training samples × probe genes with nothing missing; None if there are too few genes."""
    if probes.shape[1] < _MIN_PROBE_COUNT:
        return None
    centred = probes - probes.mean(axis=1, keepdims=True)
    spreads = np.sqrt((centred * centred).mean(axis=1))
    spread_range = float(spreads.min()) / _SPREAD_FACTOR, float(spreads.max()) * _SPREAD_FACTOR
    mean, deviations = centred.mean(axis=0), centred.std(axis=0)
    deviations = np.hypot(deviations, _MIN_DEVIATION * math.sqrt((deviations * deviations).mean()) or 1.0)
    max_distance = np.median(np.abs(centred - mean) / deviations, axis=1).max()
    return ProfileCheck(
        mean, deviations * max(_MIN_RADIUS, 1.5 * max_distance), *_fit_template(centred), spread_range
    )


def _fit_template(centred: Floats) -> tuple[Floats, bool, float]:
    """The template, whether it is signed, and the minimum correlation."""
    for is_signed, informative_correlation in _INFORMATIVE_CORRELATIONS.items():
        roots = np.sqrt(np.abs(centred)) * (np.sign(centred) if is_signed else 1)
        total = roots.sum(axis=0)
        pairs = zip(centred, total - roots, strict=True)
        correlations = sorted(
            _compare_profile(row, total, total, others, is_signed)[2] for row, others in pairs
        )
        low, median = correlations[len(correlations) // 50], correlations[len(correlations) // 2]
        # With few probes, a correlation is too noisy to tell an ordinary sample from chance.
        standard_error = (1 - median**2) / math.sqrt(centred.shape[1])
        min_correlation = min(_MIN_RELATIVE_CORRELATION * low, median - 6 * standard_error)
        if low >= informative_correlation and min_correlation > 0:
            return total / len(roots), is_signed, min_correlation
    return total / len(roots), False, -1.0


@gil_holding_kernel
def _compare_profile(
    probes: Floats, mean: Floats, radius: Floats, template: Floats, is_signed: bool
) -> tuple[int, float, float, int]:
    """Of the probes present: their count, spread and correlation with the template, and how many are outliers.

    The correlation is that of their square roots, since one extreme value would dominate that of the values.
    """
    count, centre, expected_centre = 0, 0.0, 0.0
    for gene in range(len(probes)):
        if not math.isnan(probes[gene]):
            count += 1
            centre += probes[gene]
            expected_centre += mean[gene]
    if count == 0:
        return 0, 0.0, 0.0, 0
    centre, expected_centre = centre / count, expected_centre / count
    outlier_count, squares, x, y, xx, yy, xy = 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for gene in range(len(probes)):
        if not math.isnan(probes[gene]):
            centred, expected = probes[gene] - centre, template[gene]
            outlier_count += abs(centred - (mean[gene] - expected_centre)) > radius[gene]
            squares += centred * centred
            root = math.copysign(math.sqrt(abs(centred)), centred if is_signed else 1.0)
            x, y = x + root, y + expected
            xx, yy, xy = xx + root * root, yy + expected * expected, xy + root * expected
    variance_product = (xx - x * x / count) * (yy - y * y / count)
    correlation = (xy - x * y / count) / math.sqrt(variance_product) if variance_product > 0 else 0.0
    return count, math.sqrt(squares / count), correlation, outlier_count
