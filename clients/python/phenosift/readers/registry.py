"""The supported file formats, and their detection."""

from phenosift.core.errors import InvalidInput
from phenosift.readers import arrow, cls, delimited, excel, gct, geo_series, geo_soft, h5ad, res
from phenosift.readers.file_format import FileFormat
from phenosift.readers.layout import Layout
from phenosift.readers.sheets import Sheet
from phenosift.readers.source import Source
from phenosift.readers.table import Table

# The first match is used. Detection is by content, since pipelines write tab-separated ".xls" files and
# browsers decompress ".gz" files without renaming them.
FORMATS = (
    excel.FORMAT,
    arrow.FORMAT,
    h5ad.FORMAT,
    gct.FORMAT,
    res.FORMAT,
    geo_series.FORMAT,
    geo_soft.FORMAT,
    cls.FORMAT,
    delimited.FORMAT,
)
_UNSUPPORTED_SIGNATURES = {
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "it is compressed, but not with gzip. Decompress it first.",
    (b"RDX", b"X\n\0\0"): "it is an R data file. Save the matrix from R with write.csv.",
    (b"FEA1",): "it is a Feather file of version 1. Save it as Parquet, or with Arrow's write_feather.",
    (b"%%MatrixMarket",): "it is a Matrix Market file, which has no ids. Save the data as h5ad.",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "it is a web page or XML. Download the table itself.",
}


def read_matrix(source: Source) -> Layout | Table:
    """Read `source` as an expression matrix, in the format that its content shows."""
    return _detect_format(source, sheet=source.sheet, layer=source.layer).read_matrix(source)


def read_sheets(source: Source) -> list[Sheet]:
    """Read `source` as a sample sheet or gene table: one sheet, or one per candidate worksheet."""
    file_format = _detect_format(source, samples_sheet=source.sheet)
    if file_format.read_sheets is None:
        message = f"it is a matrix in {file_format.name} format, not a sheet. Read it as the matrix."
        raise InvalidInput(message, "UNKNOWN_FORMAT")
    return file_format.read_sheets(source)


def _detect_format(source: Source, **options: str | None) -> FileFormat:
    if source.prefix[257:].startswith((b"ustar\0", b"ustar  \0")):
        raise InvalidInput("it is a tar archive. Extract it, and name one of its files.", "UNKNOWN_FORMAT")
    for signatures, advice in _UNSUPPORTED_SIGNATURES.items():
        if source.prefix.startswith(signatures):
            raise InvalidInput(advice, "UNKNOWN_FORMAT")
    file_format = next(candidate for candidate in FORMATS if candidate.matches(source))
    for option, value in options.items():
        if value is not None and option not in file_format.options:
            message = f"the {option} option does not apply to {file_format.name} files. Omit it."
            raise InvalidInput(message, "BAD_OPTION")
    return file_format
