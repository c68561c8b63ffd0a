"""The empirical Bayes variance prior of the moderated t (Smyth, Stat. Appl. Genet. Mol. Biol. 2004)."""

import numpy as np
from scipy import special

from phenosift_server.engine.sorting import compute_median
from phenosift_server.engine.statistics.moments import Moments

_INFINITE_DF = 1e9


def fit_variance_prior(moments: Moments) -> tuple[float, float]:
    """Fit a scaled inverse chi-squared prior to the mean and variance of the log sample variances, as in limma.

    Args:
        moments: The moments of all testable genes.

    Returns:
        The prior's variance and degrees of freedom; both 0 with fewer than two genes.
    """
    df, variance = moments.df, moments.pooled_variance
    if len(variance) < 2:
        return 0.0, 0.0
    variance = np.maximum(variance, 1e-5 * (compute_median(variance) or 1.0))
    # df has few distinct values, so the special functions are evaluated once for each.
    half_dfs = np.arange(df.min(), df.max() + 1) / 2
    df_indices = (df - 2 * half_dfs[0]).astype(np.int64) if len(half_dfs) > 1 else np.zeros(1, np.int64)
    log_variance = np.log(variance) + (np.log(half_dfs) - special.digamma(half_dfs))[df_indices]
    excess_variance = log_variance.var(ddof=1) - special.zeta(2, half_dfs)[df_indices].mean()
    if excess_variance <= 2 / _INFINITE_DF:
        return float(variance.mean()), _INFINITE_DF
    half_df = _invert_trigamma(float(excess_variance))
    return float(np.exp(log_variance.mean() + special.digamma(half_df) - np.log(half_df))), 2 * half_df


def _invert_trigamma(y: float) -> float:
    """Apply Newton's method to 1 / trigamma, which is convex and nearly linear, so it converges monotonically."""
    x = 0.5 + 1 / y
    for _ in range(50):
        trigamma = special.zeta(2, x)
        step = float(trigamma * (1 - trigamma / y) / (2 * special.zeta(3, x)))
        x -= step
        if step < 1e-8 * x:
            break
    return x
