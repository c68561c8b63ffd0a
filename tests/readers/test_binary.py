"""Excel, Parquet, Arrow, h5ad and AnnData."""

import datetime
import gzip
import tarfile

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xlwt

from phenosift.readers import from_anndata, read
from tests.readers.support import (
    GENES,
    LABELS,
    MATRIX,
    SAMPLES,
    VALUES,
    assert_matrix,
    get_cells,
    has_note,
    make_gene_frame,
    raises_reason,
)

CELLS = [
    ["gene", *SAMPLES],
    *(
        [gene, *row]
        for gene, row in make_gene_frame().astype(object).where(make_gene_frame().notna(), "#N/A").iterrows()
    ),
]
SHEET = [["sample", "label"], *zip(SAMPLES, LABELS, strict=True)]


@pytest.fixture(autouse=True)
def allow_nullable_strings():
    """All text is of this kind in pandas 3."""
    with anndata.settings.override(allow_write_nullable_strings=True):
        yield


@pytest.fixture
def write_workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


def test_xlsx_with_a_title_an_offset_and_notes(write_workbook):
    table = [[], [None, "Table S1"], [], *([None, *row] for row in CELLS)]
    assert_matrix(read(write_workbook(notes=[["Made by us"], ["See the next sheet"]], data=table)))


def test_xlsx_error_names_the_row_as_excel_numbers_it(write_workbook):
    with raises_reason("NOT_A_NUMBER", "line 8", "'S2'", "2024-03-01"):
        read(write_workbook(data=[[], [], *CELLS, ["BRCA1", 1, datetime.date(2024, 3, 1), 2]]))


def test_xlsx_dates_and_numbers_as_ids(write_workbook):
    data = read(
        write_workbook(data=[["gene", 101, 102], [datetime.date(2024, 9, 2), 1, "2.5"], [7157, 3, 4]])
    )
    assert_matrix(data, ["101", "102"], ["2024-09-02", "7157"], [[1, 3], [2.5, 4]])
    assert has_note(data, "spreadsheet", "2024-09-02")


def test_two_matrices_in_a_workbook_need_the_option(write_workbook):
    path = write_workbook(counts=[CELLS[0], *([gene, 1, 2, 3] for gene in GENES)], tpm=CELLS)
    with raises_reason("AMBIGUOUS_WORKSHEET", "'counts'", "'tpm'"):
        read(path)
    with raises_reason("UNKNOWN_WORKSHEET", "'tpm'"):
        read(path, sheet="fpkm")
    assert_matrix(read(path, sheet="tpm"))


def test_matrix_and_sheet_in_one_workbook(write_workbook):
    path = write_workbook(data=CELLS, samples=SHEET, notes=[["Made by us"]])
    data = read(path, path)
    assert_matrix(data)
    assert get_cells(data.samples, "label") == LABELS


def test_two_sheets_in_a_workbook_need_the_option(write_workbook):
    path = write_workbook(data=CELLS, old=[SHEET[0], *([name, "?"] for name in SAMPLES)], new=SHEET)
    with raises_reason("AMBIGUOUS_WORKSHEET", "'old'", "'new'"):
        read(path, path)
    assert get_cells(read(path, path, samples_sheet="new").samples, "label") == LABELS


def test_merged_cell_labels_each_sample(write_workbook):
    path = write_workbook(
        data=CELLS, samples=[[], [None, *SHEET[0]], [None, "S1", "tumor"], [None, "S3"], [None, "S2"]]
    )
    book = openpyxl.load_workbook(path)
    book["samples"].merge_cells("C3:C4")
    book.save(path)
    assert get_cells(read(path, path).samples, "label") == ["tumor", None, "tumor"]


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for r, row in enumerate(CELLS):
        for c, cell in enumerate(row):
            sheet.write(r, c, cell)
    book.save(tmp_path / "book.xls")
    assert_matrix(read(tmp_path / "book.xls"))


@pytest.mark.parametrize("form", ["parquet", "feather"])
@pytest.mark.parametrize(
    "frame",
    [
        make_gene_frame(),
        make_gene_frame().rename_axis(None),
        make_gene_frame().reset_index(),
        make_gene_frame().astype("Float32"),
        make_gene_frame().astype({"S2": str}).assign(Length=[5, 6, 7, 8]),
        make_gene_frame().set_axis(pd.CategoricalIndex(GENES)),
        make_gene_frame().T,
    ],
    ids=[
        "index",
        "unnamed index",
        "column",
        "nullable",
        "text and lengths",
        "categorical",
        "samples in rows",
    ],
)
def test_parquet_and_arrow(tmp_path, form, frame):
    getattr(frame, f"to_{form}")(tmp_path / "matrix")
    assert_matrix(read(tmp_path / "matrix", known_genes=GENES))


def test_parquet_text_that_is_not_marked_as_text(tmp_path):
    make_gene_frame().rename(index=str.encode).to_parquet(tmp_path / "matrix")
    assert_matrix(read(tmp_path / "matrix"))


def test_unsupported_containers_are_rejected(tmp_path, write_file):
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(write_file(MATRIX))
    with raises_reason("UNKNOWN_FORMAT"):
        read(tmp_path / "all.tar.gz")
    with raises_reason("UNKNOWN_FORMAT"):
        read(write_file(b"FEA1\0\0\0\0"))
    with raises_reason("UNKNOWN_FORMAT"):
        read(write_file(gzip.compress(make_gene_frame().to_parquet())))
    with raises_reason("FILE_NOT_FOUND"):
        read(tmp_path)


def test_inapplicable_option_is_rejected(write_file):
    with raises_reason("BAD_OPTION", "samples_sheet"):
        read(write_file(MATRIX), write_file("sample,label\nS1,a\n", "sheet.csv"), samples_sheet="new")
    with raises_reason("BAD_OPTION", "id_column"):
        read(write_file(MATRIX), id_column="sample")


def test_arrow_stream(tmp_path):
    table = pa.table(make_gene_frame())
    with pa.ipc.new_stream(tmp_path / "matrix", table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    assert_matrix(read(tmp_path / "matrix"))


def test_range_is_an_id_only_if_named(tmp_path):
    make_gene_frame().set_axis(pd.RangeIndex(1, 5, name="ID_REF")).to_parquet(tmp_path / "named")
    assert_matrix(read(tmp_path / "named"), genes=["1", "2", "3", "4"])
    make_gene_frame().reset_index(drop=True).to_parquet(tmp_path / "bare")
    with raises_reason("NO_IDS"):
        read(tmp_path / "bare")


def make_anndata(form=np.array):
    obs = pd.DataFrame({"label": pd.Categorical(LABELS), "age": pd.array([30, None, 52], "Int64")}, SAMPLES)
    var = pd.DataFrame({"gene_symbols": list("abcd")}, GENES)
    adata = anndata.AnnData(form(VALUES.astype(np.float32)), obs, var, layers={"doubled": form(2 * VALUES)})
    adata.raw = adata[:, :2].copy()
    return adata


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("source", ["file", "memory", "backed"])
def test_anndata(tmp_path, form, source):
    path = tmp_path / "data.h5ad"
    make_anndata(form).write_h5ad(path)

    def load(layer=None):
        if source == "file":
            return read(path, layer=layer)
        return from_anndata(
            make_anndata(form) if source == "memory" else anndata.read_h5ad(path, backed="r"), layer
        )

    data = load()
    assert_matrix(data)
    assert (get_cells(data.samples, "label"), get_cells(data.samples, "age")) == (LABELS, ["30", None, "52"])
    assert get_cells(data.genes, "symbol") == list("abcd")
    assert_matrix(load("doubled"), values=2 * VALUES)
    assert_matrix(load("raw.X"), genes=GENES[:2], values=VALUES[:, :2])
    with raises_reason("UNKNOWN_LAYER", "'doubled'"):
        load("counts")


@pytest.mark.slow
def test_h5ad_nullable_columns_and_index(tmp_path):
    obs = pd.DataFrame(
        {"flag": pd.array([True, None, False]), "word": pd.array(["x", None, "z"], "string")},
        pd.Index(SAMPLES, "string"),
    )
    with h5py.File(tmp_path / "data.h5ad", "w") as file:
        for name, element in {"X": VALUES, "obs": obs, "var": pd.DataFrame(index=GENES)}.items():
            anndata.io.write_elem(file, name, element)
        assert file["obs/_index"].attrs["encoding-type"] == "nullable-string-array"
    data = read(tmp_path / "data.h5ad")
    assert_matrix(data)
    assert get_cells(data.samples, "flag") == ["True", None, "False"]
    assert get_cells(data.samples, "word") == ["x", None, "z"]


def test_anndata_is_neither_changed_nor_shared():
    adata = anndata.AnnData(make_gene_frame().T.rename(columns={"TP53": "__no_feature"}).copy())
    adata.X = np.ascontiguousarray(adata.X)
    assert not np.shares_memory(from_anndata(adata).expression.to_numpy(), adata.X)
    np.testing.assert_array_equal(adata.X, VALUES)


@pytest.mark.slow
def test_h5ad_of_early_anndata(tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = VALUES
        file["obs"] = np.array(list(zip(SAMPLES, [1, 0, 1], strict=True)), [("index", "S2"), ("label", "i1")])
        file["uns/label_categories"] = [b"normal", b"tumor"]
        file["var/_index"], file["var/symbol"], file["var/__categories/symbol"] = (
            GENES,
            [1, 0, -1, 1],
            ["a", "b"],
        )
        file["var"].attrs.update({"_index": "_index", "column-order": ["symbol"]})
        file["var/symbol"].attrs["categories"] = file["var/__categories/symbol"].ref
    data = read(tmp_path / "old.h5ad")
    assert_matrix(data)
    assert (get_cells(data.samples, "label"), get_cells(data.genes, "symbol")) == (
        LABELS,
        ["b", "a", None, "b"],
    )


def test_sparse_index_out_of_range(tmp_path):
    make_anndata(scipy.sparse.csr_matrix).write_h5ad(tmp_path / "data.h5ad")
    with h5py.File(tmp_path / "data.h5ad", "r+") as file:
        file["X/indices"][0] = 1 << 30
    with raises_reason("UNREADABLE_FILE"):
        read(tmp_path / "data.h5ad")


def test_truncated_binary_files_are_rejected(tmp_path, write_workbook, write_file):
    make_gene_frame().to_parquet(tmp_path / "a")
    make_gene_frame().to_feather(tmp_path / "b")
    make_anndata().write_h5ad(tmp_path / "c")
    for path in tmp_path / "a", tmp_path / "b", tmp_path / "c", write_workbook(data=CELLS):
        with raises_reason("UNREADABLE_FILE"):
            read(write_file(path.read_bytes()[:-200]))
