"""An input file with its read options, and the translation of library errors."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from phenosift.core.errors import Error, InvalidInput, LimitExceeded, format_list
from phenosift.readers.cells import DecimalMark
from phenosift.readers.text import TextFile, decompress


@dataclass
class Source(ExitStack[None]):
    """A file to read. As a context manager, it closes whatever a format has opened.

    Attributes:
        path: The file.
        encoding: The encoding of text without a byte-order mark.
        decimal: The decimal mark, or None to infer it.
        sheet: The worksheet to read, or None to infer it.
        layer: The layer to read, or None for the main matrix.
        matrix_worksheet: The worksheet that holds the matrix, and is therefore not the sample sheet.
    """

    path: Path
    encoding: str
    decimal: DecimalMark | None = None
    sheet: str | None = None
    layer: str | None = None
    matrix_worksheet: str | None = None

    def __post_init__(self) -> None:
        super().__init__()
        self._is_gzipped = False

    @cached_property
    def prefix(self) -> bytes:
        """The first 512 bytes, after gzip decompression."""
        if self.path.is_dir():
            raise InvalidInput("it is a directory. Name the file that holds the table.", "FILE_NOT_FOUND")
        if not self.path.is_file():
            raise InvalidInput("there is no file at this path. Check its spelling.", "FILE_NOT_FOUND")
        with self.path.open("rb") as file:
            stream = decompress(file)
            self._is_gzipped = isinstance(stream, gzip.GzipFile)
            return stream.read(512)

    @cached_property
    def text(self) -> TextFile:
        """The file as delimited text."""
        return TextFile(self.path, self.enter_context(self.path.open("rb")), self.encoding)

    def has_signature(self, *signatures: bytes) -> bool:
        """Return whether the file starts with one of a binary format's `signatures`.

        Raises:
            InvalidInput: It does, but is gzipped. Binary formats need random access.
        """
        is_match = self.prefix.startswith(signatures)
        if is_match and self._is_gzipped:
            raise InvalidInput("it is a gzipped binary file. Decompress it first.", "UNKNOWN_FORMAT")
        return is_match


def make_corruption_error(cause: BaseException) -> InvalidInput:
    """Return the error for a file that a library failed to read with `cause`."""
    return InvalidInput(
        f"it cannot be read ({str(cause)[:200]!r}). If it is corrupt or truncated, download or save it again.",
        "UNREADABLE_FILE",
    )


@contextmanager
def translate_errors(source: Path | str) -> Iterator[None]:
    """Convert library exceptions to phenosift errors, and prefix each message with the name of `source`."""
    try:
        try:
            yield
        except UnicodeDecodeError as error:
            context = error.object[max(error.start - 20, 0) : error.end + 10]
            raise InvalidInput(
                f"it is not {error.encoding} text near {repr(context)[1:]}. Save it as UTF-8, or name its "
                "encoding: Excel on Windows in Western Europe and America writes encoding='cp1252'.",
                "WRONG_ENCODING",
            ) from error
        except (OSError, EOFError, UnicodeError, zlib.error, csv.Error, pa.ArrowException) as error:
            raise make_corruption_error(error) from error
        except MemoryError as error:
            message = "it does not fit in memory. Keep fewer samples or genes."
            raise LimitExceeded(message, "OUT_OF_MEMORY") from error
    except Error as error:
        name = (source.name or source) if isinstance(source, Path) else source
        error.args = (f"{format_list([name])}: {error}",)
        raise
