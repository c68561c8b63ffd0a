"""Files as their authors published them. The expected values were read with pandas, h5py or by eye."""

import numpy as np
import pandas as pd
import pytest

from phenosift.readers import read
from tests.readers.support import raises_reason

CMAP = "LJP007_MCF10A_24H:TRT_CP:BRD-K93918653:3.33"


@pytest.fixture
def formats_directory(public_data):
    return public_data / "formats"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "genes", "samples", "gene", "sample", "value"),
    [
        ("all_aml_train.gct", 7129, 38, "AFFX-BioB-5_at", "ALL_23953_B-cell", -135),
        ("all_aml_test.res", 7129, 35, "AFFX-BioB-M_at", "ALL 406 TA+ (ML) Norel", -200),
        ("all_aml_test.gct", 7129, 35, "AFFX-BioB-M_at", "ALL 406 TA+ (ML) Norel", -200),
        ("test_p100.gct", 96, 96, "10011_DYRK_Y321_IYQY[+80]IQSR", "PM7-27493-001A01-3", 0.918157217057044),
        ("mini_gctoo_for_testing.gct", 6, 6, CMAP, CMAP, 1),
        ("GSE285754_series_matrix.txt.gz", 757, 18, "1", "GSM8708196", 30.3),
        ("damirseq_counts_import.txt", 10, 10, "ENSG00000227232", "ACC_5", 1011),
        ("cervical.txt", 714, 58, "let-7a", "N3", 5505),
        ("pydeseq2_test_counts.csv", 10, 100, "gene2", "sample2", 44),
        ("asalber_counts.xlsx", 5447, 21, "Cluster-0.0", "30046-021", 12),
        ("anndataR_example.h5ad", 100, 50, "Gene000", "Cell000", 1.3469266),
        ("10x_pbmc68k_reduced.h5ad", 765, 700, "HES4", "AAAGCCTGGCTAAC-1", -0.326),
        ("cbio_data_expression_median.txt", 6, 526, "CREB3L1", "TCGA-A1-A0SD-01", 1.4345),
        ("GDS507.soft.gz", 22645, 17, "200000_s_at", "GSM11815", 4254),
    ],
)
def test_shape_and_spot_value(formats_directory, name, genes, samples, gene, sample, value):
    expression = read(formats_directory / name).expression
    assert expression.shape == (samples, genes)
    assert expression.loc[sample, gene] == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    ("matrix", "sheet", "label", "counts"),
    [
        ("all_aml_train.gct", "all_aml_train.cls", "label", {"ALL": 27, "AML": 11}),
        ("all_aml_test.res", "all_aml_test.cls", "label", {"ALL": 21, "AML": 14}),
        ("../nci60_p53_u95/expression.parquet", "P53.cls", "label", {"MUT": 33, "WT": 17}),
        ("damirseq_counts_import.txt", "damirseq_annotation_import.txt", "sex", {"M": 6, "F": 4}),
        ("pydeseq2_test_counts.csv", "pydeseq2_test_metadata.csv", "condition", {"A": 50, "B": 50}),
        ("asalber_counts.xlsx", "asalber_groups.csv", "Group", {"C": 7, "DG1": 7, "DG2": 7}),
        ("GSE285754_series_matrix.txt.gz", None, "ev treatment", {"Yes": 10, "No": 8}),
        ("GDS507.soft.gz", None, "disease state", {"RCC": 9, "normal": 8}),
    ],
)
def test_label_counts(formats_directory, matrix, sheet, label, counts):
    data = read(formats_directory / matrix, sheet and formats_directory / sheet)
    assert data.samples[label].value_counts().to_dict() == counts


@pytest.mark.parametrize(
    ("name", "labels"),
    [("Leukemia.cls", ["ALL"] * 24 + ["AML"] * 24), ("C1OE.cls", ["C1OE"] * 3 + ["Vector"] * 3)],
)
def test_cls_without_its_matrix(formats_directory, write_file, name, labels):
    matrix = write_file(
        "gene," + ",".join(f"S{i}" for i in range(len(labels))) + "\nTP53" + ",1" * len(labels)
    )
    assert list(read(matrix, formats_directory / name).samples["label"]) == labels


def test_cbioportal_clinical_file(formats_directory):
    clinical = formats_directory / "cbio_data_clinical_samples.txt"
    actual = read(formats_directory / "cbio_data_expression_median.txt", clinical).samples["SUBTYPE"]
    expected = pd.read_csv(clinical, sep="\t", skiprows=4, index_col="SAMPLE_ID")["SUBTYPE"][actual.index]
    assert list(actual.fillna("")) == list(expected.fillna(""))


def test_res_and_gct_of_one_study_agree(formats_directory):
    res, gct = read(formats_directory / "all_aml_test.res"), read(formats_directory / "all_aml_test.gct")
    assert res.expression.equals(gct.expression)
    pd.testing.assert_frame_equal(res.genes, gct.genes)


def test_empty_geo_series(formats_directory):
    with raises_reason("EMPTY_GEO_TABLE"):
        read(formats_directory / "GSE99709_series_matrix.txt.gz")


@pytest.mark.parametrize("study", ["golub", "chiaretti_bcrabl", "vantveer_breast"])
def test_parquet_with_its_sheet(public_data, study):
    data = read(public_data / study / "expression.parquet", public_data / study / "samples.csv")
    expected = pd.read_parquet(public_data / study / "expression.parquet").set_index("gene").T
    sheet = pd.read_csv(public_data / study / "samples.csv", dtype=str).set_index("sample")
    np.testing.assert_array_equal(data.expression, expected)
    assert list(data.samples["label"]) == list(sheet["label"][expected.index])
