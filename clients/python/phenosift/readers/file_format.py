"""The interface that each file format implements."""

from collections.abc import Callable
from dataclasses import dataclass

from phenosift.readers.layout import Layout
from phenosift.readers.sheets import Sheet
from phenosift.readers.source import Source
from phenosift.readers.table import Table


@dataclass(frozen=True)
class FileFormat:
    """A file format, to be listed in `registry.FORMATS`.

    Attributes:
        name: The format's name in error messages.
        matches: Returns whether a file has this format. Must not consume lines of `Source.text`.
        read_matrix: Returns a `Layout` if the format defines where the ids and values are, or a `Table` if
            that must be inferred from the column names.
        read_sheets: Reads the file as a sample sheet or gene table; None if it cannot be one.
        options: Which of the options "sheet", "samples_sheet" and "layer" apply.
    """

    name: str
    matches: Callable[[Source], bool]
    read_matrix: Callable[[Source], Layout | Table]
    read_sheets: Callable[[Source], list[Sheet]] | None = None
    options: tuple[str, ...] = ()
