"""A small matrix, and the assertions that the reader tests share."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from phenosift.core.errors import Error

SAMPLES = ["S1", "S2", "S3"]
GENES = ["TP53", "MYC", "EGFR", "KRAS"]
VALUES = np.array([[1.5, 2345.25, -3], [4.125, np.nan, 6], [7, 8, 1200], [0.5, 0, 12]]).T
MATRIX = "gene\tS1\tS2\tS3\nTP53\t1.5\t2345.25\t-3\nMYC\t4.125\tNA\t6\nEGFR\t7\t8\t1200\nKRAS\t0.5\t0\t12\n"
SHEET = "sample,label,age\nS3,tumor,52\nS1,tumor,30\nS2,normal,41\n"
LABELS = ["tumor", "normal", "tumor"]


def make_gene_frame():
    return pd.DataFrame(VALUES.T, pd.Index(GENES, name="gene"), SAMPLES)


def assert_matrix(data, samples=SAMPLES, genes=GENES, values=VALUES):
    assert list(data.expression.index) == list(data.samples.index) == list(samples)
    assert list(data.expression.columns) == list(data.genes.index) == list(genes)
    actual = data.expression.to_numpy()
    np.testing.assert_array_equal(actual, values)
    assert actual.dtype == np.float64
    assert actual.flags.c_contiguous


def get_cells(frame, name):
    return [None if pd.isna(cell) else cell for cell in frame[name]]


def has_note(data, *words):
    return any(all(word in note for word in words) for note in data.notes)


@contextmanager
def raises_reason(reason, *details):
    """Expect an error with `reason`, whose message cites `details`: ids, line numbers, option names."""
    with pytest.raises(Error) as caught:
        yield
    assert caught.value.reason == reason
    assert [detail for detail in details if detail not in str(caught.value)] == []
