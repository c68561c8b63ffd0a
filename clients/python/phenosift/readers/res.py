"""GenePattern's RES files: each sample has a column of values and a column of present/absent calls."""

import re

from phenosift.core.errors import InvalidInput
from phenosift.readers import limits
from phenosift.readers.cells import concatenate_text
from phenosift.readers.file_format import FileFormat
from phenosift.readers.gct import read_declared_blocks
from phenosift.readers.layout import Axis, Layout
from phenosift.readers.source import Source


def matches(source: Source) -> bool:
    """Return whether the file has RES's empty header cells or its gene count.

    Either suffices, so that a file in which the other is corrupt is rejected and not read as a plain table.
    """
    header, *lines = source.text.peek_lines()[:4] or [""]
    if not re.match(r'"?description\W+accession\W', header, re.I):
        return False
    return "\t\t" in header.strip() or any(re.fullmatch(r'"?\d+[\s,;"]*', line) for line in lines)


def read_matrix(source: Source) -> Layout:
    """Read the values and the gene descriptions."""
    file = source.text
    header, *rows = file.peek_rows()[:4]
    count_row = next((row for row in rows if re.fullmatch(r"[0-9]{1,18}", "".join(row.get_texts()))), None)
    names = header.get_texts()
    value_indices = [index for index, name in enumerate(names) if index >= 2 and name]
    if not count_row or not value_indices or value_indices != list(range(2, value_indices[-1] + 1, 2)):
        raise InvalidInput(
            "a RES file has an empty cell after each sample id on line 1, and its number of genes on line 3. "
            "Correct those lines.",
            "BAD_RES",
        )
    gene_count = int("".join(count_row.get_texts()))
    limits.check_shape(gene_count, len(value_indices))
    file.skip_to(count_row.line + 1)
    columns = file.describe_columns(
        [*names[: value_indices[-1] + 1], ""], [1, 0], value_indices, source.decimal
    )
    blocks = read_declared_blocks(file, columns, gene_count)
    gene_ids, descriptions = concatenate_text(blocks, columns)
    genes, samples = (
        Axis(gene_ids, {"description": descriptions}),
        Axis([names[index] for index in value_indices]),
    )
    return Layout("RES", genes, samples, blocks, "genes-in-rows", (names[0], "present/absent calls"))


FORMAT = FileFormat("RES", matches, read_matrix)
