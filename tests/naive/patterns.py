"""The pattern method's formulas, one number at a time."""

import math
import statistics

import numpy as np
from scipy import integrate, stats


def normalize_value(value, controls, raw, estimator, width=0.0):
    """v = F(u) for one value of one gene."""
    if math.isnan(value):
        return math.nan
    controls = [x for x in controls if not math.isnan(x)]
    if raw and value <= 20:
        return 0.0
    u = math.log(value) if raw else value
    expressed = [math.log(x) for x in controls if x > 20] if raw else controls
    basal = 1 - len(expressed) / len(controls)
    sd = statistics.stdev(expressed)
    if estimator == "gaussian":
        cumulative = statistics.NormalDist(statistics.mean(expressed), sd).cdf(u)
    else:
        width = width or 0.9 * min(sd, stats.iqr(expressed) / 1.34) * len(expressed) ** -0.2
        cumulative = statistics.mean(statistics.NormalDist(x, width).cdf(u) for x in expressed)
    return basal + (1 - basal) * cumulative


def score_sample(sample, members, delta):
    """S for one sample's v, given the members' v (members × genes)."""
    return sum(
        stats.norm.logpdf(v, gene.mean(), delta / 2) for v, gene in zip(sample, members.T, strict=True)
    )


def find_cover(coverage, promiscuity):
    """`coverage` holds a set of cases for each pattern."""
    chosen, covered = [], set()
    while candidates := [i for i, cases in enumerate(coverage) if cases - covered]:
        best = min(candidates, key=lambda i: (promiscuity[i], -len(coverage[i] - covered)))
        chosen.append(best)
        covered |= coverage[best]
    return chosen


def integrate_log_bayes_factor(values, shape, rate):
    """The members' density in a marker gene, integrated over its centre and its inverse-gamma variance."""
    centres = np.linspace(-3, 4, 7001)

    def integrate_centre(log_variance):
        variance = math.exp(log_variance)
        density = stats.norm.pdf(values[:, None], centres, math.sqrt(variance)).prod(axis=0)
        return np.trapezoid(density, centres) * stats.invgamma.pdf(variance, shape, scale=rate) * variance

    return math.log(integrate.quad(integrate_centre, -10, 0)[0])
