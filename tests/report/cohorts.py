"""Small simulated cohorts for the tests of the plots and the report."""

import numpy as np
import pandas as pd

import phenosift

# Text that HTML, SVG, mathtext or a template could misinterpret.
SPECIAL_IDS = [
    "<script>window.injected=1</script>",
    '"><img src=//example.invalid/x onerror="window.injected=1">',
    "</text></svg><b id=injected>",
    r"$x_\undefined{$ and \ backslash",
    "{{ 7 * 7 }} &amp;",
    "遺伝子 Ген γονίδιο",
    "long" + "W" * 150 + "end",
]
SPECIAL_CASE, SPECIAL_CONTROL = r"<i>$\sick$</i>", "_well & <u>good</u> " + "control " * 8 + "group"


def simulate_subgroups(sample_count=48, gene_count=120, classes=("sick", "well")):
    """Return expression and labels. The first class has 6 shifted genes, and two subgroups of 12 genes each."""
    values = np.random.default_rng(0).normal(8, 1, (sample_count, gene_count))
    class_indices = np.arange(sample_count) % len(classes)
    case_rows = np.flatnonzero(class_indices == 0)
    values[case_rows, :6] += [2.5, -2.5] * 3
    for rows, columns in zip(np.array_split(case_rows, 2), (slice(6, 18), slice(18, 30)), strict=True):
        values[rows, columns] = 10 + (values[rows, columns] - 8) / 10
    for class_index in range(2, len(classes)):
        values[class_indices == class_index, 15 * class_index : 15 * class_index + 6] += 2.5
    sample_ids = [f"S{index}" for index in range(sample_count)]
    gene_ids = [f"G{index}" for index in range(gene_count)]
    labels = pd.Series(np.array(list(classes))[class_indices], sample_ids, name="state")
    return pd.DataFrame(values, sample_ids, gene_ids), labels


def simulate_noise():
    expression, labels = simulate_subgroups()
    return expression.iloc[:, 40:], labels


def simulate_separable_intensities():
    expression, labels = simulate_subgroups(15)
    expression.iloc[:, :10] += np.outer(np.where(labels == "sick", 2, -2), [1, -1] * 5)
    return 100 * expression - 500, labels


def simulate_skewed_intensities():
    expression, labels = simulate_subgroups()
    return np.exp(expression) - 500, labels


def simulate_special_ids():
    """Return a dataset and its label column, with special characters in every kind of user text.

    S47 has no values, S45 has no label, and one other value is missing.
    """
    expression, labels = simulate_subgroups(classes=(SPECIAL_CASE, SPECIAL_CONTROL))
    expression.index = labels.index = [*SPECIAL_IDS, *expression.index[len(SPECIAL_IDS) :]]
    expression.columns = [*SPECIAL_IDS, *expression.columns[len(SPECIAL_IDS) :]]
    expression.loc["S47"] = np.nan
    expression.iloc[8, 0] = np.nan
    labels["S45"] = None
    genes = pd.DataFrame({"symbol": "", "description": SPECIAL_IDS[0]}, index=expression.columns)
    return phenosift.Dataset(expression, labels.to_frame(SPECIAL_IDS[1]), genes), SPECIAL_IDS[1]
