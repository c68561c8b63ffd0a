import dataclasses
import json

from phenosift.readers import read
from phenosift.readers.inspection import Label, inspect

MATRIX = (
    "gene,Length,A,B,C,D,E\nTP53,9,1.5,2,3,4,NA\nMYC,9,5,5,5,5,NA\nTP53,9,-1,NA,inf,8,NA\n"
    "\x1b[31mred,9,0,1,2,3,NA\n"
)
SHEET = "sample,label,site,code\nA,Tumor,x,p\nB,tumor ,x,q\nC,Tumor,x,r\nD,\x1b]0;normal\x07,x,s\n"


def test_inspection_summarizes_matrix_and_labels(write_file):
    inspection = inspect(read(write_file(MATRIX), write_file(SHEET, "sheet.csv")))
    assert (inspection.format, inspection.samples, inspection.genes, inspection.orientation) == (
        "CSV",
        5,
        4,
        "genes-in-rows",
    )
    assert (inspection.minimum, inspection.maximum) == (-1, 8)
    assert (inspection.missing_values, inspection.infinite_values, inspection.empty_samples) == (5, 1, ("E",))
    assert (inspection.repeated_genes, inspection.constant_genes, inspection.set_aside) == (
        {"TP53": 2},
        1,
        ("Length",),
    )
    assert inspection.labels == (Label("label", {"Tumor": 3, "\x1b]0;normal\x07": 1}, 1),)
    assert inspection.other_columns == ("site", "code")


def test_text_is_safe_for_a_terminal(write_file):
    inspection = inspect(read(write_file(MATRIX), write_file(SHEET, "sheet.csv")))
    output = str(dataclasses.replace(inspection, notes=("a\x1b[2Jb\nc",)))
    assert "5 samples × 4 genes" in output
    assert "'Tumor' 3" in output
    assert output.endswith(r"a\x1b[2Jb\nc")
    assert all(line.isprintable() for line in output.split("\n"))


def test_json_holds_no_nan_even_without_values(write_file):
    inspection = inspect(read(write_file("gene,A\nTP53,NA\n")))
    assert json.loads(json.dumps(dataclasses.asdict(inspection), allow_nan=False))["minimum"] is None


def test_scale(write_file):
    assert inspect(read(write_file("gene,A,B\nTP53,0,1200\nMYC,7,3\n"))).scale == "counts"
    assert inspect(read(write_file("gene,A,B\nTP53,0.5,12.25\nMYC,7.5,-3\n"))).scale == "log"
