"""Detect labels that are probably not a class: placeholders, and misspellings of another label."""

import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest

from phenosift.core.text_normalization import normalize_name

# Not "-", "ND", "NE" or "NK", which also stand for negative, non-diabetic, neuroendocrine and natural killer.
_PLACEHOLDER_SYMBOLS = re.compile(r"[?.]+|'?--+|n[./] ?[ad]\.?")
_PLACEHOLDER_WORDS = re.compile(
    r"unk(nown)?|missing|pending|tbd|nodata|excluded?|discrepancy|unclear|uncertain|unspecified|equivocal"
    r"|(in|un)determin(ate|ed)"
    r"|not(known|available|applicable|assessed|determined|done|evalua(ble|ted)|recorded|reported|specified|tested)"
)
# Signs ("ER-", "HPV- tumor") and punctuation between two digits are significant.
_SEPARATOR = r"(?:[_./\u2010-\u2015-]| [\u2010-\u2015-] )"
_INSIGNIFICANT_PUNCTUATION = re.compile(
    rf"(?<=[^\W\d]){_SEPARATOR}(?=\w)|(?<=\w){_SEPARATOR}(?=[^\W\d])|(?<!\d) | (?!\d)|^[?*]+|[?!*.,;]+$"
)
_GRADE = re.compile(r".*i[iv][abc]?")
_MAX_TYPO_SAMPLE_COUNT = 2


def is_placeholder(label: str) -> bool:
    """Return whether `label` only states that the class is unknown, as "?" and "pending" do."""
    is_symbol = _PLACEHOLDER_SYMBOLS.fullmatch(label.strip().lower())
    return bool(is_symbol or _PLACEHOLDER_WORDS.fullmatch(normalize_name(label)))


def find_misspellings(counts: Mapping[str, int], class_labels: Iterable[str]) -> dict[str, str]:
    """Find the labels that are misspellings of a class.

    Args:
        counts: The sample count of each label to check.
        class_labels: The correctly spelled labels.

    Returns:
        The intended label by misspelled label.
    """
    return {
        label: class_label
        for class_label in class_labels
        for label, sample_count in counts.items()
        if label != class_label and is_misspelling(label, class_label, sample_count)
    }


def is_misspelling(label: str, class_label: str, sample_count: int) -> bool:
    """Return whether `label`, used by `sample_count` samples, is `class_label` but for punctuation or a typo."""
    labels = (label, class_label)
    if len({_INSIGNIFICANT_PUNCTUATION.sub("", text).casefold() for text in labels}) == 1:
        return True
    word_pairs = zip_longest(*(re.findall(r"[^\W_]+|\S", text) for text in labels), fillvalue="")
    differing_pairs = [(left, right) for left, right in word_pairs if left.lower() != right.lower()]
    if len(differing_pairs) != 1 or not all(map(_is_plain_word, differing_pairs[0])):
        return False
    shorter, longer = sorted(map(str.lower, differing_pairs[0]), key=len)
    index = next(index for index, letter in enumerate(longer) if shorter[index : index + 1] != letter)
    if len(longer) < 5 or index == 0:  # "luma" and "lumb"; "typical" and "atypical"
        return False
    is_transposition = shorter == longer[:index] + longer[index : index + 2][::-1] + longer[index + 2 :]
    is_deletion = shorter == longer[:index] + longer[index + 1 :]
    is_substitution = shorter[index + 1 :] == longer[index + 1 :]
    # A substitution often gives another word ("macro", "micro"), so it counts only in a rare label.
    return is_transposition or is_deletion or (is_substitution and sample_count <= _MAX_TYPO_SAMPLE_COUNT)


def _is_plain_word(word: str) -> bool:
    """Abbreviations ("HFrEF", "NAFL") and grades ("stageiii") legitimately differ by one letter."""
    has_word_case = word.islower() or word.istitle() or (word.isupper() and len(word) > 4)
    return has_word_case and word.isalpha() and not _GRADE.fullmatch(word.lower())
