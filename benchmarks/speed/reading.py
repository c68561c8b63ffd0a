"""Time each reader on a small and a large generated file, against the usual library for the format."""

import gzip
import multiprocessing
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import scipy.sparse

from benchmarks.speed.timing import Row, read_peak_bytes, time_call
from phenosift.readers import read

LARGEST = 60_000, 1_000
SMALL, LARGE, LARGE_WORKBOOK = (2_000, 40), (20_000, 300), (10_000, 50)


def measure(data: Path) -> Iterator[Row]:
    """The inputs are generated, so `data` is not used."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "matrix"
        yield _measure_largest(path)
        for name, suffix, write, peer_name, peer in _FORMATS:
            for shape in SMALL, LARGE_WORKBOOK if suffix == ".xlsx" else LARGE:
                frame, file = _generate_matrix(*shape), path.with_suffix(suffix)
                write(frame, file)
                seconds, dataset = time_call(partial(read, file), time_limit=1)
                if dataset.expression.size != frame.size:
                    raise RuntimeError(f"{name} was read as {dataset.expression.shape}")
                peer_seconds, _ = time_call(partial(peer, file), time_limit=1)
                yield Row(f"Read {name}", f"{shape[0]:,} × {shape[1]:,}", seconds, peer_name, peer_seconds)


def _measure_largest(path: Path) -> Row:
    """Each side runs in a fresh process, whose peak memory includes the interpreter and its imports."""
    _write_text(_generate_matrix(*LARGEST), path)
    (seconds, peak), (peer_seconds, peer_peak) = (
        _measure_in_subprocess(reader, path) for reader in (read, _read_tsv)
    )
    size = 8 * LARGEST[0] * LARGEST[1]
    shape, target = f"{LARGEST[0]:,} × {LARGEST[1]:,}", "≥ 2×, peak memory < 3× the matrix"
    note = f"peak {peak / size:.1f}× the matrix; pandas {peer_peak / size:.1f}×"
    return Row("Read a large TSV", shape, seconds, _CSV_PEER, peer_seconds, target, peak, note)


def _measure_in_subprocess(reader: Callable[[Path], object], path: Path) -> tuple[float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_reader, reader, path).result()


def _measure_reader(reader: Callable[[Path], object], path: Path) -> tuple[float, int]:
    seconds, _ = time_call(lambda: bool(reader(path) is None), repeats=3, time_limit=12)
    return seconds, read_peak_bytes(psutil.Process())


def _generate_matrix(gene_count: int, sample_count: int) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(8, 2, (sample_count, gene_count)).round(4)
    ids = pd.Index([f"ENSG{i:011}" for i in range(gene_count)], name="gene")
    return pd.DataFrame(values.T, ids, [f"GSM{i}" for i in range(sample_count)])


def _write_text(
    frame: pd.DataFrame, path: Path, preamble: str | None = None, trailer: str = "", sep: str = "\t"
) -> None:
    table = pa.Table.from_pandas(frame.rename(columns=str)).select([frame.shape[1], *range(frame.shape[1])])
    quoting = "needed" if sep == "," else "none"
    with path.open("wb") as file:
        file.write((_format_header(frame, sep) if preamble is None else preamble).encode())
        pyarrow.csv.write_csv(
            table, file, pyarrow.csv.WriteOptions(include_header=False, delimiter=sep, quoting_style=quoting)
        )
        file.write(trailer.encode())


def _format_header(frame: pd.DataFrame, sep: str = "\t") -> str:
    return sep.join([str(frame.index.name), *frame.columns]) + "\n"


def _write_gzip(frame: pd.DataFrame, path: Path) -> None:
    _write_text(frame, path.with_suffix(""))
    with path.with_suffix("").open("rb") as plain, gzip.open(path, "wb", compresslevel=1) as compressed:
        shutil.copyfileobj(plain, compressed)


def _add_id_column(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    return pd.concat([frame.index.to_series(name=name), frame], axis=1)


def _write_gct(frame: pd.DataFrame, path: Path) -> None:
    table = _add_id_column(frame, "Description")
    _write_text(table, path, f"#1.2\n{len(frame)}\t{frame.shape[1]}\n{_format_header(table)}")


def _write_res(frame: pd.DataFrame, path: Path) -> None:
    calls = pd.DataFrame("P", frame.index, frame.columns + " call")
    order = [name for pair in zip(frame.columns, calls.columns, strict=True) for name in pair]
    header = "Description\tAccession\t" + "\t\t".join(frame.columns)
    table = _add_id_column(pd.concat([frame, calls], axis=1)[order], "Accession")
    _write_text(table, path, f"{header}\n\n{len(frame)}\n")


def _write_series(frame: pd.DataFrame, path: Path) -> None:
    preamble = f'!Series_title\t"Made up"\n!series_matrix_table_begin\n{_format_header(frame)}'
    _write_text(frame, path, preamble, "!series_matrix_table_end\n")


def _write_soft(frame: pd.DataFrame, path: Path) -> None:
    table = _add_id_column(frame, "IDENTIFIER")
    _write_text(
        table, path, f"^DATASET = GDS0\n!dataset_table_begin\n{_format_header(table)}", "!dataset_table_end\n"
    )


def _write_h5ad(frame: pd.DataFrame, path: Path, sparse: bool = False) -> None:
    import anndata

    adata = anndata.AnnData(frame.T)
    if sparse:
        adata.X = scipy.sparse.csr_matrix(np.where(adata.X > 10, adata.X, 0))
    adata.write_h5ad(path)


def _read_h5ad(path: Path) -> pd.DataFrame:
    import anndata

    with warnings.catch_warnings(action="ignore"):
        return anndata.read_h5ad(path).to_df()


_read_tsv = partial(pd.read_csv, sep="\t", index_col=0)
_CSV_PEER = "pandas.read_csv"
_FORMATS = (
    ("TSV", ".tsv", _write_text, _CSV_PEER, _read_tsv),
    ("CSV with quoted ids", ".csv", partial(_write_text, sep=","), _CSV_PEER, partial(_read_tsv, sep=",")),
    (
        "TSV with samples in rows",
        ".tsv",
        lambda frame, path: _write_text(frame.T, path),
        _CSV_PEER,
        _read_tsv,
    ),
    ("gzipped TSV", ".gz", _write_gzip, _CSV_PEER, _read_tsv),
    ("GCT", ".gct", _write_gct, _CSV_PEER, partial(_read_tsv, skiprows=2)),
    ("RES", ".res", _write_res, _CSV_PEER, partial(_read_tsv, skiprows=3, header=None)),
    ("GEO series matrix", ".txt", _write_series, _CSV_PEER, partial(_read_tsv, comment="!")),
    ("GEO DataSet SOFT", ".soft", _write_soft, _CSV_PEER, partial(_read_tsv, skiprows=2, comment="!")),
    (
        "xlsx",
        ".xlsx",
        pd.DataFrame.to_excel,
        "pandas.read_excel, calamine",
        partial(pd.read_excel, index_col=0, engine="calamine"),
    ),
    ("Parquet", ".parquet", pd.DataFrame.to_parquet, "pandas.read_parquet", pd.read_parquet),
    ("Arrow", ".arrow", pd.DataFrame.to_feather, "pandas.read_feather", pd.read_feather),
    ("dense h5ad", ".h5ad", _write_h5ad, "anndata.read_h5ad", _read_h5ad),
    ("sparse h5ad", ".h5ad", partial(_write_h5ad, sparse=True), "anndata.read_h5ad, to_df", _read_h5ad),
)
