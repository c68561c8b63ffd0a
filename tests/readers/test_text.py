"""Plain tables as R, pandas, Excel and counting tools write them."""

import gzip

import numpy as np
import pytest

from phenosift.readers import read
from tests.readers.support import (
    GENES,
    MATRIX,
    SAMPLES,
    VALUES,
    assert_matrix,
    get_cells,
    has_note,
    make_gene_frame,
    raises_reason,
)

CSV = MATRIX.replace("\t", ",")
HEADER, *BODY = MATRIX.splitlines(keepends=True)


def map_lines(change, text=MATRIX):
    return "".join(change(line) + "\n" for line in text.splitlines())


def add_row_numbers(corner, start):
    return corner + HEADER + "".join(f"{i}\t{line}" for i, line in enumerate(BODY, start))


EQUIVALENT_FORMS = {
    "commas": CSV,
    "space after comma": CSV.replace(",", ", "),
    "semicolons and decimal commas": MATRIX.replace("\t", ";").replace(".", ","),
    "tabs and decimal commas": MATRIX.replace(".", ","),
    "quoted decimal commas": make_gene_frame().to_csv(decimal=","),
    "R write.table": '"S1" "S2" "S3"\n'
    + "".join('"' + line.replace("\t", '" ', 1).replace("\t", " ") for line in BODY),
    "R with tabs": MATRIX.removeprefix("gene\t"),
    "R with semicolons": MATRIX.removeprefix("gene\t").replace("\t", ";").replace(".", ","),
    "R with trailing tabs": map_lines(lambda line: line + "\t", MATRIX.removeprefix("gene\t")),
    "R row numbers": add_row_numbers("", 1),
    "pandas row numbers": add_row_numbers("\t", 0),
    "empty corner": MATRIX.removeprefix("gene"),
    "commented header": "# made today\n#" + MATRIX,
    "comments": "# one\n# two,three\n" + HEADER + BODY[0] + "# four\n" + "".join(BODY[1:]),
    "title": "Expression, final\n\n" + MATRIX,
    "padded title": "Expression,,,\n,,,\n" + CSV,
    "export details": "Exported,today\nRows,4\n" + CSV.replace("gene", "Target"),
    "separator hint": "sep=;\n" + MATRIX.replace("\t", ";"),
    "groups above": "\tcase\tcase\tcontrol\n" + MATRIX,
    "units below": HEADER + "gene_id\tTPM\tTPM\tTPM\n" + "".join(BODY),
    "blank rows": MATRIX.replace("\nMYC", "\n\n \n\t\t\t\nMYC") + "\n\t\t\t\n",
    "total": MATRIX + "Total\t13.125\t2353.25\t1215\n",
    "trailing separators": map_lines(lambda line: line + "\t"),
    "trailing separators below the header": HEADER + "".join(line[:-1] + "\t\n" for line in BODY),
    "empty first column": map_lines(lambda line: "\t" + line),
    "ids last": map_lines(lambda line: "\t".join([*line.split("\t")[1:], line.split("\t")[0]])),
    "all quoted": map_lines(lambda line: '"' + line.replace("\t", '","') + '"'),
    "spaces around cells": MATRIX.replace("\t", " \t "),
    "typographic minus": MATRIX.replace("-", "−"),
    "CRLF": MATRIX.replace("\n", "\r\n"),
    "CR": MATRIX.replace("\n", "\r"),
    "no last line end": MATRIX.rstrip(),
    "BOM": "\ufeff" + MATRIX,
    "UTF-16": MATRIX.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(MATRIX.encode("utf-8-sig")),
}


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_equivalent_forms_give_the_same_matrix(write_file, form):
    assert_matrix(read(write_file(EQUIVALENT_FORMS[form])))


def test_format_is_detected_by_content(write_file):
    assert_matrix(read(write_file(MATRIX, "counts.XLS")))


@pytest.mark.parametrize("mark", ["NA", "NaN", "null", "", "#N/A", "#VALUE!", "n/a", " NA"])
def test_missing_is_never_zero(write_file, mark):
    assert_matrix(read(write_file(MATRIX.replace("NA", mark))))


@pytest.mark.parametrize("text", ["low", "<5", "(3)", "3-", "1_0", "-", "TRUE"])
def test_other_text_is_named_with_row_and_column(write_file, text):
    with raises_reason("NOT_A_NUMBER", "matrix.txt", "line 3", "'MYC'", "'S2'", repr(text)):
        read(write_file(MATRIX.replace("NA", text)))


def test_infinities_are_kept_for_the_services_to_name(write_file):
    assert read(write_file(MATRIX.replace("NA", "-Inf"))).expression.loc["S2", "MYC"] == -np.inf


def test_ids_stay_text(write_file):
    ids = ["002018", "1A2", "1e5", "NA", "=1+1", "<script>", "'; DROP", "Zoë"]
    rows = "".join(f" {name} " + "\t1" * len(ids) + "\n" for name in ids)
    text = "gene\t" + " \t".join(ids) + "\n" + rows
    assert_matrix(read(write_file(text.replace("ë", "e\u0308"))), ids, ids, np.ones((8, 8)))


def test_ids_that_are_all_numbers(write_file):
    assert_matrix(
        read(write_file("ID,001,002\n7157,1,2\n4609,3,4\n")),
        ["001", "002"],
        ["7157", "4609"],
        [[1, 3], [2, 4]],
    )


def test_repeated_sample_id(write_file):
    with raises_reason("DUPLICATE_SAMPLE", "'S1'"):
        read(write_file(MATRIX.replace("S3", "S1 ")))


def test_repeated_genes_are_kept_and_dates_are_flagged(write_file):
    data = read(write_file(MATRIX.replace("TP53", "1-Mar").replace("MYC", "1-Mar").replace("EGFR", "2-Sep")))
    assert_matrix(data, genes=["1-Mar", "1-Mar", "2-Sep", "KRAS"])
    assert has_note(data, "spreadsheet", "'1-Mar'", "'2-Sep'")


def test_featurecounts(write_file):
    text = (
        '# Program:featureCounts v2.0.6; Command:"featureCounts" "-o" "x"\n'
        "Geneid\tChr\tStart\tEnd\tStrand\tLength\tbam/A.sorted.bam\tbam/B.sorted.bam\n"
        "g1\t1\t10\t90\t+\t81\t5\t6\ng2\t1;1\t5;70\t9;99\t-;-\t35\t7\t8\n"
    )
    data = read(write_file(text), write_file("sample,label\nB,y\nA,x\n", "sheet.csv"))
    assert_matrix(data, ["bam/A.sorted.bam", "bam/B.sorted.bam"], ["g1", "g2"], [[5, 7], [6, 8]])
    assert (data.format, data.set_aside) == ("featureCounts", ("Chr", "Start", "End", "Strand", "Length"))
    assert get_cells(data.samples, "label") == ["x", "y"]


@pytest.mark.parametrize(("header", "samples"), [("", ["run_1", "run_2"]), ("\tA\tB\n", ["A", "B"])])
def test_htseq(write_file, header, samples):
    data = read(
        write_file(header + "g1\t5\t6\ng2\t7\t8\n__no_feature\t90\t91\n__ambiguous\t3\t4\n", "run.counts.txt")
    )
    assert_matrix(data, samples, ["g1", "g2"], [[5, 7], [6, 8]])
    assert has_note(data, "'__no_feature'")


def test_htseq_of_one_sample_with_gene_names(write_file):
    data = read(write_file("ENSG1\tTP53\t5\nENSG2\tMYC\t7\nENSG3\tKRAS\t0\n__no_feature\t\t90\n", "P7.txt"))
    assert_matrix(data, ["P7"], ["ENSG1", "ENSG2", "ENSG3"], [[5, 7, 0]])
    assert get_cells(data.genes, "symbol") == ["TP53", "MYC", "KRAS"]


@pytest.mark.parametrize(("titles", "symbols"), [("gene_id\tgene_name", ["b", "d"]), ("tx\tgene_id", None)])
def test_salmon(write_file, titles, symbols):
    data = read(write_file(f"{titles}\tA\tB\na\tb\t5.125\t6\nc\td\t0.5\t8\n"))
    assert_matrix(data, ["A", "B"], ["a", "c"], [[5.125, 0.5], [6, 8]])
    assert (get_cells(data.genes, "symbol") if "symbol" in data.genes else None) == symbols


def test_cbioportal_gene_without_a_symbol_falls_back_to_its_entrez_id(write_file):
    data = read(
        write_file("Hugo_Symbol\tEntrez_Gene_Id\tA\tB\nTP53\t7157\t1\t2\n\t10357\t3\t4\nMYC\t\t5\t6\n")
    )
    assert_matrix(data, ["A", "B"], ["TP53", "10357", "MYC"], [[1, 3, 5], [2, 4, 6]])


@pytest.mark.parametrize(
    "title", ["gene_start", "Length (bp)", "NCBI Entrez ID", "S1.Detection Pval", "log2FC"]
)
def test_annotations_that_are_numbers_are_not_samples(write_file, title):
    data = read(write_file(make_gene_frame().assign(**{title: [1, 2, 3, 4]}).to_csv()))
    assert_matrix(data)
    assert data.set_aside == (title,)


def test_sample_that_starts_with_words_is_not_set_aside(write_file):
    with raises_reason("NOT_A_NUMBER", "'B'", "'?'"):
        read(write_file("gene,A,B\n" + "g,1,?\n" * 4 + "g,1,2\n" * 9))


def test_row_of_totals_is_not_a_sample(write_file):
    assert_matrix(
        read(write_file(make_gene_frame().T.to_csv() + "Total,1,2,3,4\n"), orientation="samples-in-rows")
    )


def test_descriptions_may_hold_separators_quotes_and_line_breaks(write_file):
    data = read(write_file('id,Description,A\ng1,"a, ""b""\nc",1\ng2,5" end,2\n'))
    assert get_cells(data.genes, "description") == ['a, "b"\nc', '5" end']


def test_labels_beside_the_genes_are_not_genes(write_file):
    frame = make_gene_frame().T.assign(label=[1, 0, 1], site=["a", "b", "c"])
    data = read(write_file(frame.to_csv()), orientation="samples-in-rows")
    assert_matrix(data)
    assert (get_cells(data.samples, "label"), get_cells(data.samples, "site")) == (
        ["1", "0", "1"],
        ["a", "b", "c"],
    )


def test_row_of_classes_below_the_header(write_file):
    data = read(write_file(HEADER + "class\tT\tN\tT\n" + "".join(BODY)))
    assert_matrix(data)
    assert get_cells(data.samples, "class") == ["T", "N", "T"]


def test_orientation_by_convention_is_noted(write_file):
    data = read(write_file(make_gene_frame().T.to_csv()))
    assert_matrix(data, GENES, SAMPLES, VALUES.T)
    assert has_note(data, "Genes are in rows", "convention")


@pytest.mark.parametrize("frame", [make_gene_frame(), make_gene_frame().T])
def test_orientation_by_the_genes_of_a_model(write_file, frame):
    assert_matrix(read(write_file(frame.to_csv()), known_genes=["MYC", "BRCA1"]))


@pytest.mark.parametrize(
    ("text", "decimal", "values"),
    [
        ('g1,"1,234"\ng2,12\n', ".", [1234, 12]),
        ('g1,"1,234"\ng2,12\n', ",", [1.234, 12]),
        ("g1,1.234\ng2,12\n", ",", [1234, 12]),
        ("".join(f"g{i},12\n" for i in range(150)) + "late,1.234\n", ",", [12] * 150 + [1234]),
    ],
    ids=["thousands comma", "decimal comma", "thousands point", "far below the header"],
)
def test_ambiguous_decimal_mark_needs_the_option(write_file, text, decimal, values):
    path = write_file("gene,S1\n" + text)
    with raises_reason("AMBIGUOUS_NUMBERS", "234", "decimal="):
        read(path)
    assert list(read(path, decimal=decimal).expression.loc["S1"]) == values


def test_windows_1252_is_named_and_then_read(write_file):
    path = write_file(MATRIX.replace("S1", "Zoë").encode("cp1252"))
    with raises_reason("WRONG_ENCODING", "cp1252"):
        read(path)
    assert_matrix(read(path, encoding="cp1252"), ["Zoë", "S2", "S3"])


@pytest.mark.parametrize(
    ("content", "reason", "detail"),
    [
        ("", "EMPTY_TABLE", ""),
        (HEADER, "EMPTY_TABLE", ""),
        ("".join(BODY), "NO_HEADER", "'TP53'"),
        (MATRIX[:-8], "UNEVEN_ROW", "line 5"),
        (MATRIX.replace("\t8", "\t8\t9"), "UNEVEN_ROW", "line 4"),
        (MATRIX.replace("\tS3", "\t"), "UNNAMED_COLUMN", "column 4"),
        (MATRIX.replace("MYC", '"MYC').replace("KRAS", '"KRAS'), "OPEN_QUOTE", "line 3"),
        ("S1,S2\n1,2\n3,4\n", "NO_IDS", "'S1'"),
        ("A,B,C\ng1,1,2,\ng2,3,4,\n", "AMBIGUOUS_HEADER", "'A'"),
        ("sample,label\nS1,a\nS2,b\n", "NO_VALUES", "'label'"),
        (gzip.compress(MATRIX.encode())[:-20], "UNREADABLE_FILE", ""),
        ("<!DOCTYPE html><p>Not found", "UNKNOWN_FORMAT", ""),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isupper() and "\n" not in value else "",
)
def test_invalid_file_has_a_specific_reason(write_file, content, reason, detail):
    with raises_reason(reason, "matrix.txt", detail):
        read(write_file(content))


def test_missing_file_is_rejected(tmp_path):
    with raises_reason("FILE_NOT_FOUND", "nothing.tsv"):
        read(tmp_path / "nothing.tsv")


@pytest.mark.parametrize(
    "option", [{"orientation": "rows"}, {"decimal": ";"}, {"encoding": "no"}, {"sheet": "x"}, {"layer": "x"}]
)
def test_inapplicable_option_is_rejected(write_file, option):
    with raises_reason("BAD_OPTION", *option):
        read(write_file(MATRIX), **option)
