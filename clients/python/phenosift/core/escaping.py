"""Escape untrusted text for terminals and spreadsheets."""

import re

# Text that a spreadsheet would evaluate as a formula. A signed number or a lone sign is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?![\d.]*$))")


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with its control characters backslash-escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def escape_formula(text: str) -> str:
    """Return `text`, with a leading apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if _FORMULA.match(text) else text
