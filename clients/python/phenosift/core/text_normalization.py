"""Text normalization of cells and column names, shared by file readers and in-memory inputs."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from typing import Any

import numpy as np
import pandas as pd

_GENERAL_MARKERS = ("", "NA", "na", "N/A", "n/a", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "Null")
_EXCEL_ERRORS = ("#N/A", "#VALUE!", "#DIV/0!", "#NUM!", "#REF!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!")
_TCGA_MARKERS = ("[Not Available]", "[Not Applicable]")
# The spellings of a missing value, in matrices, annotations and labels alike.
MISSING_VALUES = frozenset(_GENERAL_MARKERS + _EXCEL_ERRORS + _TCGA_MARKERS)
# What qPCR instruments write for a well that never crossed the threshold.
_NON_DETECTION = re.compile(r"undet(ermined|ected|\.)?|not[ _]detected|no[ _.-]?(c[tqp]|amp)", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[\W_]+")


def is_non_detection(text: str) -> bool:
    """Return whether a trimmed matrix cell marks a qPCR non-detection, such as "Undetermined"."""
    return _NON_DETECTION.fullmatch(text) is not None


def is_missing_measurement(text: str) -> bool:
    """Return whether a trimmed matrix cell reads as NaN: a missing value or a non-detection."""
    return text in MISSING_VALUES or is_non_detection(text)


def describe_non_detections(cell_count: int) -> tuple[str, ...]:
    """Return the note that counts non-detections, or no note if `cell_count` is 0."""
    note = f"Non-detections such as 'Undetermined', read as missing values: {cell_count:,}."
    return (note,) if cell_count else ()


def normalize_name(name: str) -> str:
    """Return `name` in lower case without punctuation, so that "Gene Symbol" equals "#GENE_SYMBOL"."""
    return _PUNCTUATION.sub("", name).lower()


def number_repeated_names(names: Sequence[str]) -> list[str]:
    """Return `names` with every occurrence of a repeated name numbered: "a (1)", "a (2)"."""
    totals, occurrences = Counter(names), Counter[str]()
    numbered_names = []
    for name in names:
        occurrences[name] += 1
        numbered_names.append(f"{name} ({occurrences[name]})" if totals[name] > 1 else name)
    return numbered_names


def format_cell(cell: object) -> str:
    """Format a cell as a user would type it.

    Args:
        cell: A value of any type.

    Returns:
        Trimmed text in Unicode NFC; "7157" for 7157.0; "" for None, NaN, NA and NaT.
    """
    if isinstance(cell, str):
        text = cell.strip().strip("\0\ufeff\u200b")
        return text if text.isascii() else unicodedata.normalize("NFC", text)
    if isinstance(cell, bytes):  # HDF5 strings, and Parquet strings without a logical type
        return format_cell(cell.decode())
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)


def format_cells(cells: Iterable[object]) -> list[str]:
    """Apply `format_cell` to each of `cells`, with a fast path for ASCII strings."""
    values: list[Any] = list(cells)
    if set(map(type, values)) == {str}:
        joined = "".join(values)
        if joined.isascii() and "\0" not in joined:
            return list(map(str.strip, values))
    return list(map(format_cell, values))
