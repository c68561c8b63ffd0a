"""Two-class gene tests. Each is a function of the class moments, positive where the cases are higher.

To add one, give it a branch in `_evaluate_formula` and an entry in `_FORMULAS`. Ranking, the jackknife and
every classifier then support it.
"""

import math

import numpy as np
from scipy import special

from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.statistics.moderation import fit_variance_prior
from phenosift_server.engine.statistics.moments import COUNT, MEAN, SUM_SQUARES, Moments
from phenosift_server.engine.types import CASE, CONTROL, Flags, Floats, Indices, Record

POOLED, WELCH, RANK_SUM, SIGNAL_TO_NOISE, DIFFERENCE = range(5)
RANK_TESTS = ("spearman", "mann_whitney")  # these take the moments of each gene's ranks
_FORMULAS = {
    "pooled_t": POOLED,
    "welch_t": WELCH,
    "signal_to_noise": SIGNAL_TO_NOISE,
    "fold_change": DIFFERENCE,
    "spearman": POOLED,  # the t test of a rank correlation with the label is the pooled t of the ranks
    "mann_whitney": RANK_SUM,
}


class GeneStatistics(Record, frozen=True):
    """Test statistics, of shape (gene_count,), or (subject_count, gene_count) in the jackknife."""

    value: Floats
    df: Floats | None = None  # of the null t distribution; None if the test has no p-value

    def take(self, index: Indices | Flags | slice | tuple[slice, Flags]) -> "GeneStatistics":
        """Return the statistics at the NumPy `index`."""
        return GeneStatistics(self.value[index], None if self.df is None else self.df[index])

    def compute_p_values(self) -> Floats:
        """Return two-sided p-values in the shape of `value`; NaN if the test has none."""
        if self.df is None:
            return np.full(self.value.shape, np.nan)
        return np.asarray(2 * special.stdtr(self.df, -np.abs(self.value)))

    def compute_ranking_keys(self) -> Floats:
        """Return sort keys, smallest for the best gene: p, or -|value| where p is undefined or underflows."""
        p_values = self.compute_p_values()
        return np.where(p_values > 0, p_values, -np.abs(self.value))


class GeneTest(Record, frozen=True):
    """A formula and, for POOLED, what a prior adds to each gene's sum of squares and degrees of freedom."""

    formula: int
    prior_sum_squares: float = 0.0
    prior_df: float = 0.0
    max_df: float = math.inf  # the total over all genes, which a prior cannot exceed

    def compute_statistics(self, table: Floats) -> GeneStatistics:
        """Test each gene.

        Args:
            table: A `Moments.table`, of shape (3, 2, ..., gene_count).

        Returns:
            Statistics of shape `table.shape[2:]`.
        """
        value, df = np.empty((2, *table.shape[2:]))
        settings = (self.formula, self.prior_sum_squares, self.prior_df, self.max_df)
        _evaluate_formula(table.reshape(3, 2, value.size), settings, value.reshape(-1), df.reshape(-1))
        return GeneStatistics(value, None if self.formula in (SIGNAL_TO_NOISE, DIFFERENCE) else df)


def fit_gene_test(name: str, moments: Moments) -> GeneTest:
    """Return a gene test with its variance prior, if it has one.

    Args:
        name: A value of `SelectionParameters.test`.
        moments: The moments of all testable genes, to which the prior is fitted.
    """
    if name in _FORMULAS:
        return GeneTest(_FORMULAS[name])
    prior_variance, prior_df = fit_variance_prior(moments)
    return GeneTest(POOLED, prior_variance * prior_df, prior_df, float(moments.df.sum()))


def compute_gene_p_values(name: str, moments: Moments) -> Floats:
    """Return the p-values of `fit_gene_test(name, moments)` on those same genes, of shape (gene_count,)."""
    return fit_gene_test(name, moments).compute_statistics(moments.table).compute_p_values()


def compute_false_discovery_rates(p_values: Floats) -> Floats:
    """Return the Benjamini-Hochberg adjustment of `p_values`, of shape (gene_count,); NaN if they are NaN."""
    from scipy.stats import false_discovery_control  # slow to import, and scoring does not need it

    return p_values if np.isnan(p_values).any() else np.asarray(false_discovery_control(p_values))


@kernel
def _evaluate_formula(
    table: Floats, settings: tuple[int, float, float, float], value: Floats, df: Floats
) -> None:
    """Fill `value` with effect / noise, or 0 if a class has no values. Suffix 1 is the cases, 0 the controls."""
    formula, prior_sum_squares, prior_df, max_df = settings
    for g in range(len(value)):
        n1, n0 = max(table[COUNT, CASE, g], 1.0), max(table[COUNT, CONTROL, g], 1.0)
        df1, df0 = max(n1 - 1, 1.0), max(n0 - 1, 1.0)
        squares1, squares0 = table[SUM_SQUARES, CASE, g], table[SUM_SQUARES, CONTROL, g]
        effect, gene_df = table[MEAN, CASE, g] - table[MEAN, CONTROL, g], np.inf
        if formula == POOLED:
            gene_df = max(n1 + n0 - 2 + prior_df, 1.0)
            noise = math.sqrt((squares1 + squares0 + prior_sum_squares) * (n1 + n0) / (gene_df * n1 * n0))
        elif formula == WELCH:
            variance1, variance0 = squares1 / (df1 * n1), squares0 / (df0 * n0)  # of the class means
            fraction = variance1 / (variance1 + variance0) if variance1 + variance0 > 0 else 0.5
            noise = math.sqrt(variance1 + variance0)
            gene_df = 1 / (fraction * fraction / df1 + (1 - fraction) * (1 - fraction) / df0)
        elif formula == RANK_SUM:
            # U is a multiple of 1/2 and the ranks' sum of squares of 1/4. Rounding keeps tied genes tied.
            centred_u = np.rint(2 * effect * n1 * n0 / (n1 + n0)) / 2
            total_squares = np.rint(4 * (squares1 + squares0 + effect * centred_u)) / 4
            effect = math.copysign(max(abs(centred_u) - 0.5, 0.0), centred_u)
            noise = math.sqrt(total_squares * n1 * n0 / ((n1 + n0) * (n1 + n0 - 1)))
        elif formula == SIGNAL_TO_NOISE:
            noise = math.sqrt(squares1 / df1) + math.sqrt(squares0 / df0)
        else:
            noise = 1.0
        # A gene that is constant within each class has zero noise: it gets ±1e12 and ranks first.
        ratio = effect / max(noise, 1e-12 * abs(effect) + 1e-300)
        value[g] = ratio if table[COUNT, CASE, g] * table[COUNT, CONTROL, g] > 0 else 0.0
        df[g] = min(gene_df, max_df)
