"""Plain tables of delimited text: TSV, CSV and their variants."""

from collections.abc import Iterator

from phenosift.readers.cells import Block, Columns
from phenosift.readers.file_format import FileFormat
from phenosift.readers.header import find_header
from phenosift.readers.sheets import Sheet, parse_sheet
from phenosift.readers.source import Source
from phenosift.readers.table import Table

_FORMAT_NAMES = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", " ": "text with spaces"}


def read_matrix(source: Source) -> Table:
    """Find the header of a delimited matrix. Its body is read on demand."""
    file = source.text

    def read_blocks(first_line: int, columns: Columns) -> Iterator[Block]:
        file.skip_to(first_line)
        return file.read_blocks(columns)

    header = find_header(file.peek_rows(), is_matrix=True)
    return Table(_FORMAT_NAMES[file.delimiter], header, read_blocks, file.delimiter)


def read_sheets(source: Source) -> list[Sheet]:
    """Read a delimited sample sheet or gene table."""
    return [parse_sheet(source.text.read_rows())]


FORMAT = FileFormat("text", lambda _: True, read_matrix, read_sheets)
