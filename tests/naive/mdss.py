"""MDSS as a naive reference implementation on SciPy. Values are samples × genes."""

import warnings

import numpy as np
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

METRICS = {"pearson": "correlation", "euclidean": "euclidean"}


def run_gene_test(name, case, control):
    """One gene's statistic and two-sided p (NaN if the test has none)."""
    case, control = case[~np.isnan(case)], control[~np.isnan(control)]
    if name in ("pooled_t", "welch_t"):
        with warnings.catch_warnings(action="ignore"):  # about a class whose values are all equal
            return tuple(stats.ttest_ind(case, control, equal_var=name == "pooled_t"))
    if name == "spearman":
        return tuple(stats.spearmanr(np.r_[case, control], [1] * len(case) + [0] * len(control)))
    if name == "mann_whitney":
        u, p = stats.mannwhitneyu(case, control, method="asymptotic")
        return np.sign(u - len(case) * len(control) / 2) * stats.norm.isf(p / 2), p
    difference = case.mean() - control.mean()
    return difference / (1 if name == "fold_change" else case.std(ddof=1) + control.std(ddof=1)), np.nan


def run_gene_tests(name, values, is_case):
    return np.array([run_gene_test(name, gene[is_case], gene[~is_case]) for gene in values.T]).T


def compute_ranking_keys(name, values, is_case):
    statistic, p = run_gene_tests(name, values, is_case)
    return np.where(np.isnan(p), -np.abs(statistic), p)


def count_errors(values, is_case, linkage="average", distance="pearson"):
    root = hierarchy.to_tree(hierarchy.linkage(pdist(values, METRICS[distance]), linkage))
    left = np.isin(np.arange(len(values)), root.left.pre_order())
    return min((left != is_case).sum(), (left == is_case).sum())


def select_genes(
    values, is_case, subjects, test="pooled_t", tolerant=False, min_genes=3, max_genes=0, **linkage_options
):
    """The initial set, each of its genes' jackknife index, and the overall set; None if there is none."""
    order = np.argsort(compute_ranking_keys(test, values, is_case), kind="stable")
    values = values[:, order]
    thresholds = compute_ranking_keys(test, values, is_case)
    jackknife_keys = np.array(
        [compute_ranking_keys(test, values[subjects != s], is_case[subjects != s]) for s in set(subjects)]
    )
    midpoint = (np.nanmean(values[is_case], axis=0) + np.nanmean(values[~is_case], axis=0)) / 2
    imputed = np.where(np.isnan(values), midpoint, values)
    selections = []
    for k in range(len(order), min_genes - 1, -1):
        index = 100 * (jackknife_keys[:, :k] <= thresholds[k - 1]).mean(axis=0)
        overall = np.flatnonzero(index == 100)
        if min_genes <= len(overall) <= (max_genes or k):
            errors = max(
                count_errors(imputed[:, genes], is_case, **linkage_options)
                for genes in (np.arange(k), overall)
            )
            if tolerant or errors == 0:
                selections.append((errors, order[:k], index, order[overall]))
    return min(selections, key=lambda entry: entry[0])[1:] if selections else None


def classify_sample(profiles, is_case, sample, linkage="average", distance="pearson"):
    """1 for a case, 0 for a control, -1 to decline."""
    merges = hierarchy.linkage(pdist(np.vstack([profiles, sample]), METRICS[distance]), linkage)
    nodes = hierarchy.to_tree(merges, rd=True)[1]
    pair = next(row[:2] for row in merges if len(profiles) in row[:2])
    joined = set(nodes[int(pair.sum()) - len(profiles)].pre_order())
    return next((label for label in (0, 1) if joined < set(np.flatnonzero(is_case == label))), -1)
