import anndata
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse

import phenosift
from phenosift.client.inputs import Cohort
from tests.readers.support import raises_reason

FRAME = pd.DataFrame([[1.0, 2, 3], [4, np.nan, 6]], pd.Index(["007", "b"], name="sample"), ["x", "y", "z"])
LABELS = pd.Series({"b": 0, "007": 1})
FORMS = {
    "frame": lambda: FRAME.copy(),
    "genes in rows": lambda: FRAME.T,
    "ids in a column": lambda: FRAME.reset_index(),
    "padded ids": lambda: FRAME.rename(index=" {} ".format),
    "nullable": lambda: FRAME.astype("Int64"),
    "text": lambda: FRAME.astype(object).where(FRAME.notna(), "NA"),
    "arrow": lambda: pa.Table.from_pandas(FRAME.reset_index()),
    "arrow with an index": lambda: pa.Table.from_pandas(FRAME),
    "polars": lambda: polars.from_pandas(FRAME.reset_index()),
    "polars by gene": lambda: polars.from_pandas(FRAME.T.rename_axis("gene").reset_index()),
    "anndata": lambda: anndata.AnnData(FRAME),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(form):
    cohort = Cohort(FORMS[form](), [LABELS])
    assert (cohort.matrix.samples, cohort.matrix.genes) == (("007", "b"), ("x", "y", "z"))
    np.testing.assert_array_equal(cohort.matrix.values, FRAME.to_numpy())
    assert cohort.join_annotation(LABELS) == {"007": "1", "b": "0"}


def test_arrays_are_numbered_and_labels_may_be_a_column_or_a_list():
    for array in (np.eye(2), scipy.sparse.eye(2)):
        assert Cohort(array).join_annotation([1.0, np.nan]) == {"0": "1", "1": ""}
    cohort = Cohort(FRAME.assign(kind=[True, False]), ["kind"])
    assert cohort.matrix.genes == ("x", "y", "z")
    assert cohort.join_annotation("kind") == {"007": "True", "b": "False"}


@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (lambda: Cohort(FRAME.assign(x=["1", "high"])), "NOT_A_NUMBER"),
        (lambda: Cohort(FRAME.set_axis(["a", "a"])), "DUPLICATE_SAMPLES"),
        (lambda: Cohort(FRAME.iloc[:0]), "EMPTY_MATRIX"),
        (lambda: Cohort("matrix.tsv"), "UNSUPPORTED_DATA"),
        (lambda: Cohort(np.ones(3)), "UNSUPPORTED_DATA"),
        (lambda: Cohort(FRAME).join_annotation([1]), "LABEL_COUNT"),
        (lambda: Cohort(FRAME).join_annotation("outcome"), "UNKNOWN_COLUMN"),
        (lambda: Cohort(FRAME).join_annotation(pd.Series([0, 1], ["b", "b"])), "DUPLICATE_SAMPLES"),
    ],
)
def test_invalid_input_has_a_specific_reason(convert, reason):
    with raises_reason(reason):
        convert()


def test_array_is_joined_by_position_and_needs_the_training_width(lab, data, signature):
    shuffled = (
        data.expression.assign(outcome=data.samples["outcome"])
        .reset_index(drop=True)
        .sample(50, random_state=0)
    )
    array, labels = shuffled.drop(columns="outcome").to_numpy(), shuffled["outcome"]
    by_position = lab.select(array, labels, case="relapse", validate=False)
    assert (by_position.classify(array)["call"].to_numpy() == labels).mean() > 0.9
    for model, values in ((by_position, array[:, 1:]), (signature, array)):
        with raises_reason("NO_GENE_IDS"):
            model.classify(values)
    assert len(signature.classify(shuffled)) == 50  # the label column is not taken for a gene


SUBJECTS = FRAME.assign(pid=[11, 12])
TABLES_WITH_ANNOTATION = {
    "by name": (SUBJECTS, "pid"),
    "in another case": (SUBJECTS, "PID "),
    "as a Series": (SUBJECTS, SUBJECTS["pid"].astype(str)),
    "in a row": (SUBJECTS.T, SUBJECTS["pid"]),
    "in a Dataset": (phenosift.Dataset(SUBJECTS, pd.DataFrame(), pd.DataFrame()), "pid"),
    "in its sheet too": (phenosift.Dataset(SUBJECTS, SUBJECTS[["pid"]], pd.DataFrame()), "pid"),
}


@pytest.mark.parametrize("form", TABLES_WITH_ANNOTATION)
def test_named_annotation_is_not_a_gene(form):
    data, groups = TABLES_WITH_ANNOTATION[form]
    cohort = Cohort(data, [groups])
    assert cohort.matrix.genes == ("x", "y", "z")
    np.testing.assert_array_equal(cohort.matrix.values, FRAME.to_numpy())
    assert cohort.join_annotation(groups) == {"007": "11", "b": "12"}


def test_gene_with_the_name_of_the_label_is_kept():
    status = pd.Series(["positive", "negative"], FRAME.index, name="x")
    assert Cohort(FRAME, [status]).matrix.genes == ("x", "y", "z")
    assert Cohort(FRAME, ["x"], model_genes=["y"]).matrix.genes == ("x", "y", "z")


def test_known_annotations_are_excluded_from_a_table():
    table = FRAME.assign(Age=[50, 61], sex=["F", "M"])
    with pytest.warns(UserWarning, match="'Age', 'sex'"):
        assert Cohort(table).matrix.genes == ("x", "y", "z")
    assert "sex" not in Cohort(table, model_genes=["x"]).matrix.genes


@pytest.mark.parametrize(("name", "numbers"), [("Unnamed: 0", [9, 7, 8, 1, 3, 2]), ("nr", range(1, 7))])
def test_row_numbers_are_not_a_gene(name, numbers):
    table = pd.DataFrame({name: numbers, "x": [1.5, 0, 2, 2, 1, 0], "outcome": list("aaabbb")})
    with pytest.warns(UserWarning, match=name):
        assert Cohort(table, ["outcome"]).matrix.genes == ("x",)


def test_series_with_default_index_is_rejected():
    labels = pd.Series(["a", "b", "b"], name="y")
    for samples in (["s", "t", "u"], [1, 2, 3]):
        with raises_reason("NO_MATCHING_SAMPLES", f"'{samples[0]}'"):
            Cohort(pd.DataFrame(np.eye(3), samples, ["0", "1", "2"]), [labels]).join_annotation(labels)


@pytest.mark.parametrize("columns", [["id", "y", "x"], ["y", "x"]])
def test_column_of_the_table_is_joined_by_position(columns):
    table = pd.DataFrame({"id": [1, 2, 3], "y": ["a", "b", "b"], "x": [0.5, 1, 0]})[columns]
    cohort = Cohort(table, [table["y"]])
    assert cohort.matrix.genes == ("x",)
    assert cohort.join_annotation(table["y"]) == dict(zip(cohort.matrix.samples, "abb", strict=True))


def test_records_are_found_by_the_id_as_it_was_given(lab, data, signature):
    for sample in ("Mu\u0308ller-1", 1001.0):
        signature.classify(data.expression.iloc[:1].set_axis([sample]))
        assert lab.delete_scorings(sample) == {"selection": 1, "patterns": 0}


def test_control_probe_is_excluded_and_noted(lab, data, signature):
    table = data.expression.rename(columns={signature.gene_ids[0]: "AFFX-BioB-3_at"})
    model = lab.select(table, data.samples["outcome"], case="relapse", validate=False)
    assert "AFFX-BioB-3_at" not in model.gene_ids
    assert "'AFFX-BioB-3_at'" in " ".join(model.notes)


def test_perfectly_separating_gene_ranks_first_and_is_noted(lab, data):
    labels = data.samples["outcome"].mask(data.samples.index == "P001")
    table = data.expression.assign(marker=labels.map({"relapse": 2, "remission": 7}))
    signature = lab.select(table, labels, case="relapse", validate=False)
    assert signature.genes.index[0] == "marker"
    assert "one value in each class (1): 'marker'" in " ".join(signature.notes)


def test_address_as_workspace_is_rejected():
    with raises_reason("BAD_SETTING", "server="):
        phenosift.connect("127.0.0.1:1")


def test_anndata_results_are_aligned_and_the_input_is_unchanged(lab, data):
    adata = anndata.AnnData(scipy.sparse.csr_matrix(data.expression), data.samples, data.genes)[::-1].copy()
    before = adata.copy()
    signature = lab.select(adata, "outcome", case="relapse", validate=False)
    calls = signature.classify(adata)
    assert (adata.X != before.X).nnz == 0
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    assert calls.index.equals(adata.obs_names)
    assert adata.var.join(signature.genes[["statistic"]])["statistic"].count() == len(signature.genes)
