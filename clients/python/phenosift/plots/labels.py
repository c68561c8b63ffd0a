"""Label text: width estimates, truncation and number formats. Widths and font sizes are in points."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from phenosift.core.escaping import escape_control_characters

FONT_SIZE, SMALL_FONT_SIZE, MIN_FONT_SIZE = 8.0, 6.5, 4.5
_MAX_LABEL_WIDTH = 110.0


def estimate_width(text: str, font_size: float = FONT_SIZE) -> float:
    """Return the approximate width of `text` in DejaVu Sans, the widest font that a viewer is likely to use.

    No font file is read, so the estimate also covers scripts for which only the browser has a font.
    """
    return font_size * sum(map(_estimate_em_width, text))


def _estimate_em_width(character: str) -> float:
    if character in "MWmw@%…" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    if character in "#&+<=>^~−±":
        return 0.84
    if character in " ijlftrI.,:;'()/-":
        return 0.39
    if character in "DGHNOQ":
        return 0.78
    return 0.72 if character.isupper() else 0.63


def estimate_max_width(labels: Iterable[str], font_size: float = FONT_SIZE) -> float:
    """Return the estimated width of the widest of `labels`, or 0 if there are none."""
    return max((estimate_width(label, font_size) for label in labels), default=0.0)


def truncate_label(text: str, max_width: float = _MAX_LABEL_WIDTH, font_size: float = FONT_SIZE) -> str:
    """Return `text` on one line of at most `max_width`. The middle is elided, as ids differ at their ends."""
    label = text = escape_control_characters(text)
    end_length = min(len(text) // 2, int(1.5 * max_width / font_size))
    while end_length and estimate_width(label, font_size) > max_width:
        label = f"{text[:end_length]}…{text[-end_length:]}"
        end_length -= 1
    return label


def truncate_distinct(names: Sequence[str], max_width: float = _MAX_LABEL_WIDTH) -> list[str]:
    """Truncate class names to `max_width`, keeping them distinct.

    Returns:
        One label per name. Names whose truncations collide lose their common words instead, and are
        numbered if they still collide.
    """
    labels = [truncate_label(name, max_width) for name in names]
    for duplicate in {label for label in labels if labels.count(label) > 1}:
        indices = [index for index, label in enumerate(labels) if label == duplicate]
        word_lists = [re.split(r"[\s_]+", names[index]) for index in indices]
        common_words = set.intersection(*map(set, word_lists))
        for index, words in zip(indices, word_lists, strict=True):
            elided = " ".join("…" if word in common_words else word for word in words)
            labels[index] = truncate_label(re.sub("…( …)+", "…", elided), max_width)
    return [
        f"{number}. {label}" if labels.count(label) > 1 else label for number, label in enumerate(labels, 1)
    ]


def format_number(value: float) -> str:
    """Return `value` with three significant digits, or as an integer from 100 to 10 million."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value + 0.0:.3g}"  # -0.0 + 0.0 is 0.0
    return re.sub("^-", "−", text)
