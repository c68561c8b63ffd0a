"""The significance of a pattern of j samples × k genes, under a null of independent, uniform genes.

The formulas are those of Califano, Stolovitzky and Tu (ISMB 2000), worked in natural logs:

    ζ       = j·δ^(j−1) − (j−1)·δ^j
    N(j, k) = C(samples, j) · C(genes, k) · ζ^k · (1−ζ)^(genes−k) · [1 − ((1 + 1/j)·δ)^k]^(samples−j)
    p(j, k) = 1 − exp(−Σ N(j, k') over k' ≥ k)
"""

from math import exp, expm1, inf, log, log1p

import numpy as np
from scipy.special import gammaln

from phenosift_server.engine.executor import StopFlag, TaskExecutor
from phenosift_server.engine.kernel import kernel
from phenosift_server.engine.types import Floats, Indices

NEGLIGIBLE_LOG_RATIO = -40.0  # the log of a ratio too small to change a float64 sum


def compute_log_p_table(
    sample_count: int, gene_count: int, delta: float, executor: TaskExecutor | None = None
) -> Floats:
    """Tabulate the log p-value of every pattern size.

    Args:
        sample_count: The number of searched samples.
        gene_count: The number of searched genes.
        delta: The maximum range of a gene; positive.
        executor: Polled for cancellation.

    Returns:
        Log p, indexed [j, k]. It is non-increasing in k, and 0 where j < 2 or k < 1.

    Raises:
        Cancelled: The executor was stopped.
    """
    executor = executor or TaskExecutor()
    table = np.zeros((sample_count + 1, gene_count + 1))
    if delta < 1:  # otherwise any samples match on every gene, so p is 1
        binomials = _compute_log_binomials(sample_count), _compute_log_binomials(gene_count)
        _fill_log_p_table(*binomials, float(delta), table, executor.stop)
    executor.raise_if_cancelled()
    return table


def find_required_genes(table: Floats, log_p: float) -> Indices:
    """Return, for each row j of `table`, the smallest k with at most `log_p`; gene_count + 1 if there is none."""
    min_genes = np.empty(len(table), np.int64)
    _bisect_rows(table, float(log_p), min_genes)
    return min_genes


def _compute_log_binomials(n: int) -> Floats:
    log_factorial: Floats = gammaln(np.arange(1, n + 2))
    return np.asarray(log_factorial[n] - log_factorial - log_factorial[::-1])


@kernel
def _fill_log_p_table(
    sample_binomials: Floats, gene_binomials: Floats, delta: float, table: Floats, stop: StopFlag
) -> None:
    sample_count, gene_count = len(sample_binomials) - 1, len(gene_binomials) - 1
    for j in range(2, sample_count + 1):
        if stop[0]:
            return
        log_zeta = (j - 1) * log(delta) + log(j - (j - 1) * delta)
        log_complement = log(max(-expm1(log_zeta), 1e-300))
        log_extension = log((1 + 1 / j) * delta)
        tail = previous = -inf
        ratio = 0.0  # of the sum to its newest term; once it is huge, the terms left are negligible
        for k in range(gene_count, 0, -1):
            term = sample_binomials[j] + gene_binomials[k] + k * log_zeta + (gene_count - k) * log_complement
            # The last factor is the probability that no other sample joins. For δ so wide that its approximation
            # leaves [0, 1] it is left out, which errs towards a larger p.
            if NEGLIGIBLE_LOG_RATIO < k * log_extension < 0:
                term += (sample_count - j) * log1p(-exp(k * log_extension))
            ratio, previous = 1 + ratio * exp(previous - term), term
            if ratio < 1e30:
                tail = max(tail, term + log(ratio))
            table[j, k] = _compute_log_poisson_tail(tail)
            if table[j, k] == 0:
                break


@kernel
def _compute_log_poisson_tail(log_mean: float) -> float:
    """Return log(1 − exp(−mean)), accurately for both small and large means."""
    if log_mean < NEGLIGIBLE_LOG_RATIO:
        return log_mean
    return log(-expm1(-exp(log_mean))) if log_mean < 0 else log1p(-exp(-exp(log_mean)))


@kernel
def _bisect_rows(table: Floats, log_p: float, min_genes: Indices) -> None:
    for j in range(len(table)):
        low, high = 0, table.shape[1]
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if table[j, middle] <= log_p else (middle + 1, high)
        min_genes[j] = low
