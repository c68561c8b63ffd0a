"""A file that declares or expands to more than a limit is rejected before memory is allocated."""

import gzip
import tracemalloc

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

from phenosift.readers import limits, read, text
from tests.readers.support import make_gene_frame, raises_reason


def measure_peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content",
    [
        "#1.2\n4000000\t4000000\nName\tDescription\tS1\n",
        "Description\tAccession\tS1\n\n99999999999\n",
        gzip.compress(b"0" * (1 << 20)) * 1000,
        gzip.compress(b"gene\tS1\ng\t1\n") + gzip.compress(b"\n" * (1 << 20)) * 1000,
        gzip.compress(b"gene" + b"\t0" * 2_000_000 + b"\n"),
    ],
    ids=["GCT", "RES", "one oversized line", "oversized blank lines", "oversized columns"],
)
def test_oversized_text_is_rejected(write_file, content):
    with raises_reason("FILE_TOO_LARGE"):
        read(write_file(content))


def test_gzip_size_is_checked_before_allocation(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 50_000_000)
    monkeypatch.setattr(text, "_PRECHECK_BYTES", 1 << 20)
    header = "gene" + "".join(f"\tS{i}" for i in range(1000)) + "\n"
    path = write_file(
        gzip.compress(header.encode()) + gzip.compress((b"g" + b"\t0" * 1000 + b"\n") * 500) * 2000
    )

    def read_oversized_file():
        with raises_reason("FILE_TOO_LARGE", "values"):
            read(path)

    assert measure_peak_bytes(read_oversized_file) < 8 * limits.MAX_VALUES / 4


def test_oversized_ids_are_rejected(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANNOTATION_CHARACTERS", 1 << 20)
    with raises_reason("FILE_TOO_LARGE", "ids"):
        read(write_file("gene,A\n" + ("g" * 10_000 + ",1\n") * 200))


def test_oversized_worksheet_extent_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "gene", 1
    book.save(tmp_path / "far.xlsx")
    with raises_reason("FILE_TOO_LARGE", "cells"):
        read(tmp_path / "far.xlsx")


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [True, False])
def test_oversized_h5ad_is_rejected(tmp_path, sparse):
    with h5py.File(tmp_path / "huge.h5ad", "w") as file:
        file.create_group("obs"), file.create_group("var")
        if sparse:
            file.create_group("X").attrs.update({"shape": (10**6, 10**5), "encoding-type": "csr_matrix"})
        else:
            file.create_dataset("X", (10**6, 10**5), "f4", chunks=(10, 10))
    with raises_reason("FILE_TOO_LARGE", "values"):
        read(tmp_path / "huge.h5ad")


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_parquet_and_arrow(tmp_path, monkeypatch, write):
    monkeypatch.setattr(limits, "MAX_VALUES", 10)
    write(make_gene_frame(), tmp_path / "matrix")
    with raises_reason("FILE_TOO_LARGE", "values"):
        read(tmp_path / "matrix")


def test_text_takes_under_three_times_the_matrix(write_file, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 1 << 16)
    row = "".join(f"\t{value}" for value in np.random.default_rng(0).normal(size=500))
    header = "gene" + "".join(f"\tS{i}" for i in range(500))
    path = write_file("\n".join([header, *(f"g{i}{row}" for i in range(3000)), "__no_feature" + row]))
    assert measure_peak_bytes(lambda: read(path)) < 2.5 * 8 * 3000 * 500
