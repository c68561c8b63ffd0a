"""CLS files: a label for each sample, in the order of the matrix."""

import re
from collections.abc import Sequence
from typing import NoReturn

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.text_normalization import format_cell
from phenosift.readers import limits
from phenosift.readers.file_format import FileFormat
from phenosift.readers.layout import build_annotations
from phenosift.readers.sheets import Sheet
from phenosift.readers.source import Source

_COUNTS_LINE = re.compile(r'\W*([0-9]{1,18})[\s,;"]+([0-9]{1,18})[\s,;"]+1\W*')
_CONTINUOUS_LINE = re.compile(r"\W*# ?numeric\W*", re.I)


def matches(source: Source) -> bool:
    """Return whether the first line is that of a categorical or continuous CLS file."""
    line = source.text.peek_first_line()[:100]
    return bool(_COUNTS_LINE.fullmatch(line) or _CONTINUOUS_LINE.fullmatch(line))


def read_matrix(_: Source) -> NoReturn:
    """Raise InvalidInput, since a CLS file holds no matrix."""
    raise InvalidInput("it is a CLS file of labels. Give it as the sample sheet.", "NO_VALUES")


def read_sheets(source: Source) -> list[Sheet]:
    """Read the labels as a positional sheet with the column `label`."""
    lines, character_count = [], 0
    for line in source.text:
        character_count += len(line)
        limits.check_size(character_count, limits.MAX_SHEET_CELLS, "characters")
        if line.strip(' \t\n,;"'):
            lines.append(line.strip(' \t\n"'))
    counts = _COUNTS_LINE.fullmatch(lines[0][:100])
    if not counts:
        return [_parse_profiles(lines[1:])]
    # A spreadsheet may have saved the file with its own delimiter.
    delimiter = r"[\s,;]+" if re.search("[,;]", lines[0]) else r"\s+"
    sample_count, class_count = map(int, counts.groups())
    has_names = len(lines) > 1 and lines[1].startswith("#")
    labels = _split_words(" ".join(lines[1 + has_names :]), delimiter)
    class_names = _split_words(lines[1][1:], delimiter) if has_names else list(dict.fromkeys(labels))
    if has_names and len(class_names) != class_count:
        class_names = _split_words(lines[1][1:], r'\t|" "')
    if len(labels) != sample_count or len(class_names) != class_count:
        raise InvalidInput(
            f"it declares {sample_count:,} samples in {class_count:,} classes, but has {len(labels):,} labels and "
            f"the class names {format_list(class_names)}. Correct line 1, and leave no spaces inside a name.",
            "SIZE_MISMATCH",
        )
    classes, notes = _map_labels(list(dict.fromkeys(labels)), class_names)
    return [Sheet({"label": [classes[label] for label in labels]}, notes, is_positional=True)]


def _split_words(line: str, delimiter: str = r"\s+") -> list[str]:
    return [word for part in re.split(delimiter, line) if (word := format_cell(part.strip('"')))]


def _map_labels(labels: list[str], class_names: list[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Map the distinct labels to classes by name, else by 0-based code, else by order of appearance."""
    by_name = {name.casefold(): name for name in class_names} | {name: name for name in class_names}
    by_code = {str(code): name for code, name in enumerate(class_names)}
    by_order = dict(zip(labels, class_names, strict=False))
    if all(label in by_name or label.casefold() in by_name for label in labels):
        return {label: by_name.get(label) or by_name[label.casefold()] for label in labels}, ()
    if by_code.keys() >= set(labels):
        note = (
            f"The CLS codes count from 0 along the names {format_list(class_names)}, as GenePattern defines them. "
            f"GSEA would give the first name to the first label, {format_list(labels[:1])}; check the counts."
        )
        return by_code, () if by_order.items() <= by_code.items() else (note,)
    if len(labels) == len(class_names) and _is_order_consistent(by_order, by_name):
        note = f"The CLS labels {format_list(labels)} stand for {format_list(class_names)}, in order of appearance."
        return by_order, (note,)
    raise InvalidInput(
        f"it is ambiguous which of the labels {format_list(labels)} stands for which of the classes "
        f"{format_list(class_names)}. Write the class names on the line of labels.",
        "AMBIGUOUS_CLASSES",
    )


def _is_order_consistent(by_order: dict[str, str], by_name: dict[str, str]) -> bool:
    """Whether the order of appearance contradicts neither 1-based codes nor a label that is a class name."""
    if set(by_order) == {str(code + 1) for code in range(len(by_order))}:
        return list(by_order) == sorted(by_order, key=int)
    return all(by_name.get(label.casefold(), name) == name for label, name in by_order.items())


def _parse_profiles(lines: Sequence[str]) -> Sheet:
    names: list[str] = []
    profiles: list[list[str]] = []
    for line in lines:
        if line.startswith("#"):
            names.append(format_cell(line[1:]))
            profiles.append([])
        elif profiles:
            profiles[-1] += _split_words(line)
    if not profiles:
        raise InvalidInput("it has '#numeric' but no '#name' line with values below it.", "EMPTY_TABLE")
    return Sheet({"label": profiles[0], **build_annotations(names, profiles)}, is_positional=True)


FORMAT = FileFormat("CLS", matches, read_matrix, read_sheets)
