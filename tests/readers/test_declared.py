"""GCT, RES and GEO files, which define the position of their values."""

import pytest

from phenosift.readers import read
from tests.readers.support import GENES, MATRIX, assert_matrix, get_cells, raises_reason

ROWS = [line.split("\t") for line in MATRIX.splitlines()[1:]]
BODY = "".join("\t".join([gene, f"about {gene}", *values]) + "\n" for gene, *values in ROWS)
GCT = "#1.2\n4\t3\nName\tDescription\tS1\tS2\tS3\n" + BODY
GCT3 = "#1.3\n4\t3\t1\t2\nid\tpr_gene_title\tS1\tS2\tS3\nkind\t-666\ta\t-666\tb\ndose\tna\t1\t2\t3\n" + BODY
RES = "Description\tAccession\tS1\t\tS2\t\tS3\n\n4\n" + "".join(
    f"about {gene}\t{gene}" + "".join(f"\t{value}\tP" for value in values) + "\n" for gene, *values in ROWS
)
GSM = ["GSM1", "GSM2", "GSM3"]
SERIES = (
    '!Series_title\t"A 5" study"\n\n'
    '!Sample_title\t"one"\t"two"\t"three"\n'
    '!Sample_geo_accession\t"GSM1"\t"GSM2"\t"GSM3"\n'
    '!Sample_characteristics_ch1\t"stage: II"\t"sex: F"\t"stage: I; time: 10:30"\n'
    '!Sample_characteristics_ch1\t"Sex: M"\t""\t"sex: F"\n'
    '!Sample_characteristics_ch2\t"sex: pool"\t"sex: pool"\t"sex: pool"\n'
    "!series_matrix_table_begin\n" + MATRIX.replace("\tS", "\tGSM") + "!series_matrix_table_end\n"
)
SOFT = (
    "^DATABASE = Geo\n^DATASET = GDS1\n"
    "^SUBSET = GDS1_1\n!subset_description = sick\n!subset_sample_id = GSM3,GSM1\n!subset_type = disease state\n"
    "^SUBSET = GDS1_2\n!subset_description = well\n!subset_sample_id = GSM2\n!subset_type = disease state\n"
    "#ID_REF = probe\n!dataset_table_begin\nID_REF\tIDENTIFIER\tGSM1\tGSM2\tGSM3\tGene title\tGene ID\n"
    + "".join(
        "\t".join([gene, gene.lower(), *values, f"about {gene}", "7157"]) + "\n" for gene, *values in ROWS
    )
    + "!dataset_table_end\n"
).replace("\tNA", "\tnull")
DESCRIPTIONS = [f"about {gene}" for gene in GENES]


@pytest.mark.parametrize(
    "text",
    [GCT, GCT.replace("\n", "\t\t\r\n"), GCT.replace("\t", ";").replace(".", ","), GCT + "\n\n", GCT3, RES],
    ids=["GCT", "padded", "European", "blank lines", "GCT 1.3", "RES"],
)
def test_genepattern(write_file, text):
    data = read(write_file(text))
    assert_matrix(data)
    assert get_cells(data.genes, "description") == DESCRIPTIONS


def test_minus_666_is_null_in_annotations_only(write_file):
    data = read(write_file(GCT3.replace("1200", "-666")))
    assert (get_cells(data.samples, "kind"), get_cells(data.samples, "dose")) == (
        ["a", None, "b"],
        ["1", "2", "3"],
    )
    assert data.expression.loc["S3", "EGFR"] == -666


def test_gct_1_3_without_annotations(write_file):
    assert_matrix(read(write_file("#1.3\n4\t3\t0\t0\n" + MATRIX)))


@pytest.mark.parametrize(
    ("text", "details"),
    [
        (GCT.replace("4\t3", "6\t3"), ("6 genes", "4 genes", "line 8")),
        (GCT.replace("4\t3", "2\t3"), ("2 genes", "4 genes", "line 6")),
        (GCT.replace("4\t3", "4\t5"), ("5 samples", "3 samples", "line 3")),
        (GCT[:-6], ("4 genes × 3 samples", "line 7", "3 cells")),
        (RES.replace("\n4\n", "\n5\n"), ("5 genes", "4 genes", "line 8")),
    ],
    ids=["fewer genes", "more genes", "fewer samples", "truncated", "RES"],
)
def test_declared_size_must_match_the_body(write_file, text, details):
    with raises_reason("SIZE_MISMATCH", *details):
        read(write_file(text))


def test_res_without_its_count_is_not_a_plain_table(write_file):
    with raises_reason("BAD_RES", "line 3"):
        read(write_file(RES.replace("\n4\n", "\n")))


def test_geo_characteristics_are_parsed_by_key(write_file):
    data = read(write_file(SERIES))
    assert_matrix(data, GSM)
    assert {name: get_cells(data.samples, name) for name in data.samples} == {
        "title": ["one", "two", "three"],
        "stage": ["II", None, "I"],
        "sex": ["M", "F", "F"],
        "time": [None, None, "10:30"],
        "sex (channel 2)": ["pool"] * 3,
    }


def test_characteristic_does_not_mix_with_a_field_of_its_name(write_file):
    data = read(write_file(SERIES.replace("stage:", "Title:")))
    assert get_cells(data.samples, "title") == ["one", "two", "three"]
    assert get_cells(data.samples, "Title (characteristic)") == ["II", None, "I"]


def test_empty_geo_series_points_to_the_supplement_and_can_label_it(write_file):
    series = write_file(SERIES[: SERIES.index("TP53")] + "!series_matrix_table_end\n", "series.txt")
    with raises_reason("EMPTY_GEO_TABLE"):
        read(series)
    data = read(write_file("gene,three,one\nTP53,1,2\n"), series)
    assert get_cells(data.samples, "stage") == ["I", "II"]


def test_soft(write_file):
    data = read(write_file(SOFT))
    assert_matrix(data, GSM)
    assert get_cells(data.samples, "disease state") == ["sick", "well", "sick"]
    assert (get_cells(data.genes, "symbol")[0], get_cells(data.genes, "description")) == (
        "tp53",
        DESCRIPTIONS,
    )


@pytest.mark.parametrize("text", [SERIES, SOFT], ids=["series", "SOFT"])
def test_truncated_geo_file_is_rejected(write_file, text):
    with raises_reason("TRUNCATED_FILE", "table_end"):
        read(write_file(text[: text.index("KRAS")]))


def test_family_soft_points_to_the_series_matrix(write_file):
    with raises_reason("UNKNOWN_FORMAT"):
        read(write_file("^DATABASE = GeoMiame\n^SERIES = GSE1\n"))
