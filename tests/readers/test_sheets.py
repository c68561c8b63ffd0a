"""Sample sheets, CLS files and gene tables, and how they are joined to a matrix."""

import pandas as pd
import pytest

from phenosift.readers import read
from tests.readers.support import (
    LABELS,
    MATRIX,
    SHEET,
    assert_matrix,
    get_cells,
    has_note,
    make_gene_frame,
    raises_reason,
)

EQUIVALENT_FORMS = {
    "another order": SHEET,
    "extra rows": SHEET + "S9,tumor,1\nTotal,,124\n",
    "a repeated row": SHEET + "S1,tumor,30\n",
    "ids in the second column": "n,code,label\n1,S2,normal\n2,S1,tumor\n3,S3,tumor\n",
    "semicolons and spaces": SHEET.replace(",", " ; "),
    "title and details": "Cohort 1\nExported,today\n\n" + SHEET,
    "title above unknown names": "Cohort 1\nProbe Nr\tlabel\nS1\ttumor\nS2\tnormal\nS3\ttumor\n",
    "R": "label\nS1\ttumor\nS2\tnormal\nS3\ttumor\n",
    "R with spaces": '"label" "age"\n"S1" "tumor" 30\n"S2" "normal" 41\n"S3" "tumor" 52\n',
    "commented header": "#" + SHEET,
    "cBioPortal": "#Patient\tSample\tL\n#STRING\tSTRING\tSTRING\n#1\t1\t1\nPATIENT_ID\tSAMPLE_ID\tlabel\n"
    "P1\tS1\ttumor\nP1\tS2\tnormal\nP2\tS3\ttumor\n",
    "paired samples": "partner,sample,label\nS2,S1,tumor\nS1,S2,normal\nS2,S3,tumor\n",
    "UTF-16": SHEET.replace(",", "\t").encode("utf-16"),
    "CLS codes": "3 2 1\n# tumor normal\n0 1 0 \n\n",
    "CLS codes in another order": "3 2 1\n# normal tumor\n1 0 1\n",
    "CLS names": "3\t2\t1\r\n#tumor normal\r\ntumor\tnormal\ttumor",
    "CLS names in another order": "3 2 1\n# normal tumor\ntumor normal tumor\n",
    "CLS other labels": "3 2 1\n# tumor normal\nT N T\n",
    "CLS codes from 1": "3 2 1\n# tumor normal\n1 2\n1\n",
    "CLS from a spreadsheet": "3,2,1\n#,tumor,normal\n0,1,0\n",
}


@pytest.fixture
def join(write_file):
    return lambda sheet, matrix=MATRIX, **options: read(
        write_file(matrix), write_file(sheet, "sheet.txt"), **options
    )


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_equivalent_forms_give_the_same_labels(join, form):
    data = join(EQUIVALENT_FORMS[form])
    assert_matrix(data)
    assert get_cells(data.samples, "label") == LABELS


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "feather"])
def test_other_table_forms(write_file, tmp_path, suffix):
    frame = pd.DataFrame({"id": [3, 1, 2], "label": ["tumor", "tumor", "normal"], "dose": [1.0, None, 2.5]})
    path = tmp_path / f"sheet.{suffix}"
    getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path)
    data = read(write_file(MATRIX.replace("\tS", "\t")), path)
    assert (get_cells(data.samples, "label"), get_cells(data.samples, "dose")) == (LABELS, [None, "2.5", "1"])


@pytest.mark.parametrize("indexed", [True, False])
def test_dataframe_is_joined_and_left_unchanged(write_file, indexed):
    frame = pd.DataFrame(
        {"sample": ["S3 ", "S1", "S2"], "label": pd.Categorical(["tumor", "tumor", "normal"])}
    )
    frame = frame.set_index("sample") if indexed else frame
    before = frame.copy()
    assert get_cells(read(write_file(MATRIX), frame).samples, "label") == LABELS
    pd.testing.assert_frame_equal(frame, before)


def test_row_numbers_of_a_dataframe_are_not_ids(write_file):
    with raises_reason("NO_MATCHING_SAMPLES"):
        read(write_file("gene,0,1,2\nTP53,5,6,7\n"), pd.DataFrame({"label": LABELS}))


def test_samples_without_a_row_are_listed_with_near_matches(join):
    data = join(SHEET.replace("S2", "2018"), MATRIX.replace("S2", "002018"))
    assert get_cells(data.samples, "label") == ["tumor", None, "tumor"]
    assert has_note(data, "no row", "'002018' is near '2018'")


def test_no_match_at_all_names_near_matches(join):
    with raises_reason("NO_MATCHING_SAMPLES", "sheet.txt", "'S1' is near 's.1'"):
        join(SHEET.replace("S", "s."))


def test_na_is_an_id_but_not_a_label(join):
    data = join("id,label\nNA,None\nS2,NA\nS3,[Not Available]\n", MATRIX.replace("S1", "NA"))
    assert get_cells(data.samples, "label") == ["None", None, None]


def test_sheet_determines_the_orientation(join):
    data = join(SHEET, make_gene_frame().T.to_csv())
    assert_matrix(data)
    assert data.orientation == "samples-in-rows"


def test_numbered_genes_do_not_transpose_the_matrix(join):
    data = join("sample,label\n2,b\n1,a\n", "ID,1,2\n1,5,6\n2,7,8\n3,9,10\n")
    assert_matrix(data, ["1", "2"], ["1", "2", "3"], [[5, 7, 9], [6, 8, 10]])


def test_row_numbers_do_not_outrank_numeric_ids(join):
    data = join('"","code","label"\n1,3,c\n2,1,a\n3,2,b\n'.replace("code", "id"), MATRIX.replace("\tS", "\t"))
    assert get_cells(data.samples, "label") == ["a", "b", "c"]


def test_two_id_columns_need_the_option(join):
    sheet = "old_id,new_id,label\nS1,S2,a\nS2,S3,b\nS3,S1,c\n"
    with raises_reason("AMBIGUOUS_ID_COLUMN", "'old_id'", "'new_id'"):
        join(sheet)
    assert get_cells(join(sheet, id_column="new_id").samples, "label") == ["c", "a", "b"]


def test_columns_with_one_name_are_both_numbered(join):
    assert list(join(SHEET.replace("age", "label")).samples) == ["label (1)", "label (2)"]


def test_sample_with_only_text_is_not_set_aside(join):
    with raises_reason("NOT_A_NUMBER", "'S2'", "'failed'"):
        join(SHEET, "gene,S1,S2,S3\ng1,1,failed,2\ng2,3,failed,4\n")


@pytest.mark.parametrize(
    ("sheet", "reason", "details"),
    [
        (SHEET + "S1,normal,30\n", "DUPLICATE_SAMPLE", ("'S1'", "'label'")),
        (SHEET.partition("\n")[2], "NO_HEADER", ("'S3'",)),
        (SHEET.replace("tumor,30", "tumor, grade 2,30"), "UNEVEN_ROW", ("line 3",)),
        ("4 2 1\n# a b\n0 1 0 1\n", "SIZE_MISMATCH", ("4 labels", "3 samples")),
        ("3 2 1\n# a b\n0 1\n", "SIZE_MISMATCH", ("3 samples", "2 labels")),
        ("3 2 1\n# a b\n2 1 2\n", "AMBIGUOUS_CLASSES", ("'2'",)),
        ("3 2 1\n# a b\nb c b\n", "AMBIGUOUS_CLASSES", ("'c'",)),
    ],
)
def test_invalid_sheet_has_a_specific_reason(join, sheet, reason, details):
    with raises_reason(reason, "sheet.txt", *details):
        join(sheet)


def test_cls_counts_are_noted_with_the_gsea_interpretation(join):
    data = join(EQUIVALENT_FORMS["CLS codes in another order"])
    assert has_note(data, "2 'tumor', 1 'normal'")
    assert has_note(data, "GSEA")


def test_continuous_cls(join):
    data = join("#numeric\n#hours\n0 4 8\n#dose\n1 2 3\n")
    assert (get_cells(data.samples, "label"), get_cells(data.samples, "dose")) == (
        ["0", "4", "8"],
        ["1", "2", "3"],
    )


def test_gene_table_is_joined_by_id_and_fills_in_the_file(write_file):
    matrix = write_file("id,Description,A\n1_at,own,1\n2_at,kept,2\n1_at,own,3\n")
    table = write_file(
        "#GPL\nID\tGene Symbol\tGene Title\n9_at\tX\tx\n1_at\tTP53\ttumor protein\n", "genes.txt"
    )
    data = read(matrix, genes=table)
    assert get_cells(data.genes, "symbol") == ["TP53", None, "TP53"]
    assert get_cells(data.genes, "description") == ["tumor protein", "kept", "tumor protein"]


@pytest.mark.parametrize(
    ("table", "reason"), [({"id": ["MYC"]}, "NO_GENE_FACTS"), ({"symbol": ["Q"]}, "NO_MATCHING_GENES")]
)
def test_gene_table_without_symbols_or_matching_ids_is_rejected(write_file, table, reason):
    with raises_reason(reason):
        read(write_file(MATRIX), genes=pd.DataFrame(table))
