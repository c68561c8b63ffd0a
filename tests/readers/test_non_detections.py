"""qPCR non-detections are missing values, and are counted."""

import numpy as np
import pandas as pd
import pytest

from phenosift.client.inputs import Cohort
from phenosift.readers import read
from tests.programs import ROOT

# The first gene and the second sample are mostly undetected, so neither may be taken for an annotation.
TABLE = pd.DataFrame(
    {
        "S1": ["Undetermined", "21.5", "22", "23"],
        "S2": ["UNDET.", "No Ct", " no cq", "30"],
        "S3": ["undetermined", "NA", "1", "2"],
    },
    pd.Index(["G1", "G2", "G3", "G4"], name="gene"),
)
EXPECTED = [[np.nan, 21.5, 22, 23], [np.nan, np.nan, np.nan, 30], [np.nan, np.nan, 1, 2]]


def test_ct_table_is_read():
    data = read(ROOT / "tests/cases/qpcr-ct-values/train_ct.csv")
    assert (data.expression.shape, data.expression.loc["S01", "G001"]) == ((24, 20), 26.23)
    assert data.expression.isna().to_numpy().sum() == 4
    assert data.notes[-1].endswith(": 4.")


@pytest.mark.parametrize(
    ("suffix", "method"), [("csv", "to_csv"), ("xlsx", "to_excel"), ("parquet", "to_parquet")]
)
def test_non_detections_in_files(tmp_path, suffix, method):
    getattr(TABLE, method)(tmp_path / f"ct.{suffix}")
    data = read(tmp_path / f"ct.{suffix}")
    np.testing.assert_array_equal(data.expression, EXPECTED)
    assert data.notes[-1].endswith(": 5.")


def test_non_detections_in_a_dataframe():
    with pytest.warns(UserWarning, match=r": 5\.$"):
        np.testing.assert_array_equal(Cohort(TABLE.T).matrix.values, EXPECTED)
