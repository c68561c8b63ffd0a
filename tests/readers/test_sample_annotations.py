"""Numeric sample annotations are separated from the genes, and no gene is taken for one."""

import numpy as np
import pandas as pd
import polars
import pyarrow.parquet
import pytest

from phenosift.client.inputs import Cohort
from phenosift.readers import read
from tests.programs import ROOT

ACCESSIONS = [f"ENSG{index:011}" for index in range(12)]
HUMAN_PANEL = ["TP53", "MYC", "KLK2", "ACTB"]
HUMAN_GENOME = [*HUMAN_PANEL, *(f"ZNF{index}" for index in range(100)), "C1orf112"]
MOUSE_GENOME = [symbol.capitalize() for symbol in HUMAN_GENOME]
FLY_GENOME = ["wg", "dpp", "sisA", "dunk", *(f"CG{index}" for index in range(100))]
ANNOTATIONS = [
    *("size", "SIZE", "tumor_size_cm", "Tumour Size (mm)", "BMI", "bmi_kg_m2", "Body.Weight.g", "GRADE"),
    *("AJCC_PATHOLOGIC_TUMOR_STAGE", "purity", "RIN score", "OS_MONTHS", "PSA level", "PSA (ng/ml)", "DV200"),
    *("er_status", "HER2_STATUS", "gleason_score", "library_size", "days_to_death", "Mouse ID"),
]


def make_table(names):
    values = np.random.default_rng(0).normal(8, 2, (3, len(names)))
    return pd.DataFrame(values, pd.Index(["S1", "S2", "S3"], name="sample"), names)


def read_gene_ids(write_file, table):
    return list(read(write_file(table.to_csv()), orientation="samples-in-rows").expression.columns)


def test_tumor_size_is_an_annotation():
    data = read(ROOT / "tests/cases/numeric-annotation-as-gene/table.csv", orientation="samples-in-rows")
    assert data.expression.shape == (24, 40)
    assert data.samples.loc["S01", "size"] == "4.7"
    assert any("'size'" in note for note in data.notes)


def test_known_names_are_annotations_in_any_position_and_container(write_file):
    table = make_table(["TP53", *ANNOTATIONS, "MYC"])
    assert read_gene_ids(write_file, table) == ["TP53", "MYC"]
    assert list(read(write_file(table.T.to_csv())).samples) == ANNOTATIONS
    for data in (table, polars.from_pandas(table.reset_index())):
        with pytest.warns(UserWarning, match="'size'"):
            assert Cohort(data).matrix.genes == ("TP53", "MYC")


@pytest.mark.parametrize(
    ("before", "genes", "after"),
    [
        (["RIN", "PSA"], ACCESSIONS, ["OS"]),
        (["age", "PSA"], HUMAN_GENOME, ["ER"]),
        (["psa"], HUMAN_PANEL, []),
        (["age", "ferritin", "blast_count"], ACCESSIONS, []),
        ([], HUMAN_GENOME, ["stage", "Ferritin"]),
    ],
)
def test_ambiguous_names_at_an_edge_are_annotations(write_file, before, genes, after):
    assert read_gene_ids(write_file, make_table([*before, *genes, *after])) == genes


def test_rin_is_recognized_by_its_values_in_a_small_panel(write_file):
    table = make_table(HUMAN_PANEL)
    assert read_gene_ids(write_file, table.assign(RIN=[7.1, 9.8, 10])) == HUMAN_PANEL
    assert read_gene_ids(write_file, table.assign(RIN=[7.123, 9.8, 12])) == [*HUMAN_PANEL, "RIN"]


@pytest.mark.parametrize(
    "genes",
    [
        ["PSA", "ER", "HER2", *HUMAN_PANEL, "beta actin"],
        ["CRP", "EGFR", "PSA1", *HUMAN_GENOME, "OS", "MET", "AFP"],
        ["ACTB", *ACCESSIONS, "Gapdh"],
        [*ACCESSIONS, "EGFP", "tdTomato"],
        ["Gapdh", "Bmi1", *MOUSE_GENOME, "Xist"],
        ["rin", "os", "Psa", "run", *FLY_GENOME, "sage", "pr"],
        ["glucose", "lactic acid", *(f"{letter}ine" for letter in "abcdefghijkl")],
    ],
    ids=["panel", "human", "reference genes", "transgenes", "mouse", "fly", "metabolites"],
)
def test_genes_beside_an_annotation_are_kept(write_file, genes):
    assert read_gene_ids(write_file, make_table(["age", *genes])) == genes


@pytest.mark.slow
def test_no_public_gene_id_is_an_annotation(public_data):
    human = pd.read_csv(public_data / "annotation/human_genes.tsv.gz", sep="\t", keep_default_na=False)
    synonyms = {synonym for cell in human["synonyms"] for synonym in cell.split("|") if synonym}
    id_lists = [sorted(human["symbol"]), sorted(human["symbol"].str.capitalize()), sorted(synonyms)]
    for path in public_data.glob("*/expression.parquet"):
        id_lists.append(pyarrow.parquet.read_table(path, columns=["gene"])["gene"].to_pylist())
    for ids in id_lists:
        table = pd.DataFrame(np.zeros((1, len(ids) + 1)), ["S1"], ["label", *ids])
        assert len(Cohort(table, ["label"]).matrix.genes) == len(ids)


def test_gene_of_the_model_is_never_an_annotation(write_file):
    path = write_file(make_table(["size", *HUMAN_PANEL]).to_csv())
    assert "size" in read(path, known_genes=["size", "MYC"]).expression


def test_subject_column_holds_the_sample_ids_if_no_other_does(write_file):
    path = write_file("Mouse ID,diet,Actb\nM1,chow,1\nM2,fat,2\nM3,fat,3\n")
    assert list(read(path, orientation="samples-in-rows").expression.index) == ["M1", "M2", "M3"]
