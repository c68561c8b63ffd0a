"""Delimited text, plain or gzipped, read in chunks so that it is never fully in memory."""

import csv
import gzip
import io
import json
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from phenosift.core.errors import InvalidInput
from phenosift.readers import limits
from phenosift.readers.cells import Block, Columns, DecimalMark, Row, infer_notation, parse_rows
from phenosift.readers.chunks import parse_regular_chunk

CHUNK_CHARACTERS = 1 << 19
# After this much text, the file's total size is extrapolated and checked against the limits.
_PRECHECK_BYTES, _PRECHECK_LINES = 8 << 20, 100_000
_MAX_THREADS = 4
_MAX_NUMBER_LENGTH = 32
_GZIP_READ_AHEAD_BYTES = 1 << 18  # an upper bound


def decompress(file: io.BufferedReader) -> gzip.GzipFile | io.BufferedReader:
    """Return a decompressing stream if `file` is gzipped, and otherwise `file`."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


class TextFile:
    """A cursor over the lines of a file. Reading raises LimitExceeded once the text exceeds a limit.

    Attributes:
        line: The number of the last line consumed.
        delimiter: The cell delimiter, inferred from the first lines.
    """

    def __init__(self, path: Path, file: io.BufferedReader, encoding: str) -> None:
        self.line, self._consumed_size, self._is_prechecked = 0, 0, False
        self._path, self._file = path, file
        stream = decompress(file)
        # A byte-order mark, as in Excel's "Unicode text", overrides `encoding`.
        marked_encoding = json.detect_encoding(stream.peek(4)[:4])
        self._stream = io.TextIOWrapper(stream, encoding if marked_encoding == "utf-8" else marked_encoding)
        self._lookahead: deque[str] = deque()
        self.delimiter = _infer_delimiter(self.peek_lines())

    def __iter__(self) -> Iterator[str]:
        while line := self._lookahead.popleft() if self._lookahead else self._read_line():
            self.line += 1
            self._consumed_size += len(line)
            limits.check_size(self._consumed_size, limits.MAX_ANNOTATION_CHARACTERS, "characters of text")
            limits.check_size(self.line, limits.MAX_ROWS, "lines")
            self._precheck_size(1)
            yield line

    def peek_lines(self) -> list[str]:
        """Return enough of the next lines to infer the table's layout, without consuming them."""
        row_count = sum(line[0] not in "#\n" for line in self._lookahead)
        size = sum(map(len, self._lookahead))
        while row_count < (100 if size < 1 << 17 else 12) and len(self._lookahead) < 10_000:
            if size > limits.MAX_LINE_CHARACTERS or not (line := self._read_line()):
                break
            self._lookahead.append(line)
            row_count += line[0] not in "#\n"
            size += len(line)
        return list(self._lookahead)

    def peek_first_line(self) -> str:
        """Return the next non-blank line, or "", without consuming it."""
        return next(filter(str.strip, self.peek_lines()), "")

    def peek_rows(self) -> list[Row]:
        """Return `peek_lines`, split into cells."""
        return list(_split_lines(self.peek_lines(), self.delimiter, self.line + 1))

    def read_rows(self) -> Iterator[Row]:
        """Consume the remaining rows, skipping blank ones."""
        return (row for row in _split_lines(self, self.delimiter, self.line + 1) if not row.is_blank())

    def skip_to(self, line: int) -> None:
        """Consume the lines before the line number `line`."""
        deque(islice(self, line - 1 - self.line), maxlen=0)

    def describe_columns(
        self,
        names: list[str],
        text_indices: Sequence[int],
        value_indices: Sequence[int],
        decimal: DecimalMark | None,
    ) -> Columns:
        """Complete the columns that a format defines with the notation and padding of the next rows."""
        head = self.peek_rows()
        padding = range(len(names), len(head[0].cells) if head else 0)
        notation = infer_notation(head, value_indices, decimal, self.delimiter)
        return Columns(names + [""] * len(padding), text_indices, value_indices, notation, padding)

    def read_blocks(self, columns: Columns, end_marker: str = "") -> Iterator[Block]:
        """Parse `columns` of the remaining rows, or of those before `end_marker`.

        Raises:
            InvalidInput: A row is malformed, or the file ends before `end_marker`.
        """

        def parse_chunk(first_line: int, chunk: bytes) -> Block:
            if block := parse_regular_chunk(first_line, chunk, self.delimiter, columns):
                return block
            return parse_rows(_split_lines(io.StringIO(chunk.decode()), self.delimiter, first_line), columns)

        thread_count = min(pa.cpu_count(), _MAX_THREADS)
        pending: deque[Future[Block]] = deque()
        with ThreadPoolExecutor(thread_count) as pool:
            for first_line, chunk in self._read_chunks(len(columns.names), end_marker):
                pending.append(pool.submit(parse_chunk, first_line, chunk))
                if len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _read_chunks(self, width: int, end_marker: str) -> Iterator[tuple[int, bytes]]:
        lookahead = "".join(self._lookahead)
        self._lookahead.clear()
        while text := lookahead + self._stream.read(CHUNK_CHARACTERS) + self._read_line():
            first_line, lookahead = self.line + 1, ""
            chunk = self._extend_to_closing_quote(text).encode()
            self.line += _count_lines(chunk)
            self._consumed_size += len(chunk)
            _check_text_size(self.line, self._consumed_size, width)
            self._precheck_size(width)
            if end_marker and end_marker[0] in text and (end := chunk.find(end_marker.encode())) >= 0:
                yield first_line, chunk[:end].removesuffix(b'"')
                return
            yield first_line, chunk
        if end_marker:
            message = f"it ends at line {self.line:,}, before {end_marker!r}, so it is truncated. Download it again."
            raise InvalidInput(message, "TRUNCATED_FILE")

    def _extend_to_closing_quote(self, text: str) -> str:
        """Extend a chunk that ends at a line break inside a quoted cell."""
        quote_count = text.count('"') if '"' in text else 0
        lines: list[str] = []
        while quote_count % 2 and len(lines) < 20:
            lines.append(self._read_line())
            quote_count += lines[-1].count('"')
        return text + "".join(lines)

    def _precheck_size(self, width: int) -> None:
        """If a long file is projected to exceed a limit, count its lines before allocating memory for them."""
        if self._is_prechecked or (self._consumed_size < _PRECHECK_BYTES and self.line < _PRECHECK_LINES):
            return
        self._is_prechecked = True
        limit_fraction = max(
            self.line * width / limits.MAX_VALUES,
            self.line / limits.MAX_ROWS,
            self._consumed_size / limits.MAX_UNCOMPRESSED_BYTES,
        )
        file_fraction = (self._file.tell() - _GZIP_READ_AHEAD_BYTES) / self._path.stat().st_size
        if 2 * limit_fraction > file_fraction:
            with self._path.open("rb") as file:
                stream, line_count, size = decompress(file), 0, 0
                while chunk := stream.read(CHUNK_CHARACTERS):
                    line_count, size = line_count + _count_lines(chunk), size + len(chunk)
                    _check_text_size(line_count, size, width)

    def _read_line(self) -> str:
        line = self._stream.readline(limits.MAX_LINE_CHARACTERS + 1)
        limits.check_size(len(line), limits.MAX_LINE_CHARACTERS, "characters on one line")
        return line


def _count_lines(chunk: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))


def _check_text_size(line_count: int, size: int, width: int) -> None:
    limits.check_size(line_count, limits.MAX_ROWS, "lines")
    limits.check_size(size, limits.MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
    limits.check_shape(line_count, width)
    non_numeric_size = size - _MAX_NUMBER_LENGTH * line_count * width
    limits.check_size(non_numeric_size, limits.MAX_ANNOTATION_CHARACTERS, "characters of ids and text")


def _split_lines(lines: Iterable[str], delimiter: str, first_line: int) -> Iterator[Row]:
    numbered_lines = enumerate(lines, first_line)
    for number, line in numbered_lines:
        if len(line) > limits.MAX_TEXT_COLUMNS:
            limits.check_size(line.count(delimiter), limits.MAX_TEXT_COLUMNS, "columns")
        if '"' not in line:
            yield Row(number, line.split() if delimiter == " " else line.rstrip("\n").split(delimiter))
            continue
        remaining_lines = chain([line.strip(" \n") + "\n"], (next_line for _, next_line in numbered_lines))
        cells = next(csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True))
        if any("\n" in cell and cell.count(delimiter) >= max(len(cells) - 1, 1) for cell in cells):
            raise InvalidInput(
                f"a quotation mark on line {number:,} is not closed there, so the rows below would be read as one "
                "cell. Close or remove it.",
                "OPEN_QUOTE",
            )
        yield Row(number, cells)


def _infer_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that gives most rows the same width. Tabs take precedence: they are rarely text."""
    lines = [line for line in lines if line.strip() and line[0] != "#"]
    if "\t" in "".join(lines[-2:]) and 2 * sum("\t" in line for line in lines[-9:]) > len(lines[-9:]):
        return "\t"
    unquoted_lines = "".join("".join(lines).split('"')[::2]).splitlines() or [""]

    def count_consistent_lines(delimiter: str) -> int:
        counts = [line.count(delimiter) for line in unquoted_lines]
        mode = statistics.mode(reversed(counts[len(counts) // 2 :]))
        return sum(count > 0 and abs(count - mode) <= 1 for count in counts) if mode else 0

    best = max("\t;,", key=count_consistent_lines)
    return best if count_consistent_lines(best) or not count_consistent_lines(" ") else " "
