"""Label normalization, near matches of sample ids, and gene ids that a spreadsheet converted to dates."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from phenosift.core.errors import format_list
from phenosift.core.text_normalization import MISSING_VALUES, normalize_name

_MISSING_KEYS = frozenset(map(str.casefold, MISSING_VALUES))
_INTEGER = re.compile(r"(-?\d+)\.0*")
_MONTH = "(?:jan|feb|m[aä]r|mrz|apr|may|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_DATE = re.compile(
    rf"\d\d?(?:[- ]|\. ?){_MONTH}(?:-\d+)?|{_MONTH}-\d\d"
    r"|\d{4}-\d\d-\d\d(?:[ T]00:00:00)?|\d\d?/\d\d?/\d{2,4}",
    re.IGNORECASE,
)
_MAX_CANDIDATE_COUNT = 5_000
_MAX_COMPARED_LENGTH = 80


def normalize_label(text: str) -> str:
    """Return the key that all spellings of a class share, or "" for a missing label."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if key in _MISSING_KEYS:
        return ""
    integer = _INTEGER.fullmatch(key)
    return integer[1] if integer else key


def is_spreadsheet_date(gene: str) -> bool:
    """Return whether a spreadsheet converted this gene symbol to a date, as it does SEPT2 and MARCH1."""
    return _DATE.fullmatch(gene) is not None


def group_spellings(labels: Iterable[str]) -> dict[str, list[str]]:
    """Group labels by class.

    Args:
        labels: One label per sample. Missing labels are ignored.

    Returns:
        Each class's distinct spellings by `normalize_label`, in key order. The most frequent is first.
    """
    spellings_by_key: defaultdict[str, list[str]] = defaultdict(list)
    counts = Counter(label.strip() for label in labels)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings_by_key[normalize_label(text)].append(text)
    return {key: spellings_by_key[key] for key in sorted(spellings_by_key) if key}


def find_near_matches(
    unmatched: Iterable[str], candidates: Iterable[str], max_count: int = 8
) -> dict[str, str]:
    """Suggest the id that each unmatched id was meant to be.

    Args:
        unmatched: Ids without an exact match.
        candidates: The ids to choose from.
        max_count: How many of `unmatched` to look up.

    Returns:
        The closest candidate by unmatched id, where one is close.
    """
    candidates_by_key = {_normalize_id(text): text for text in sorted(candidates, reverse=True)}
    compared_keys = list(islice(candidates_by_key, _MAX_CANDIDATE_COUNT))
    matches = {}
    for text in islice(unmatched, max_count):
        key = _normalize_id(text)
        if key in candidates_by_key:
            matches[text] = candidates_by_key[key]
        elif close_keys := difflib.get_close_matches(key, compared_keys, n=1, cutoff=0.8):
            matches[text] = candidates_by_key[close_keys[0]]
    return matches


def format_unmatched_ids(unmatched: Iterable[str], candidates: Iterable[str]) -> str:
    """Format the `unmatched` ids for a message, followed by their near matches among `candidates`."""
    ids = sorted(unmatched)
    matches = find_near_matches(ids, candidates)
    hints = "; ".join(
        f"{format_list([text])} is near {format_list([match])}" for text, match in matches.items()
    )
    return f"{format_list(ids)} ({hints})" if hints else format_list(ids)


def _normalize_id(text: str) -> str:
    """Remove what tools change in an id: case, punctuation, R's leading X and leading zeros."""
    return re.sub(r"^x?0*(?=\d)", "", normalize_name(text[:_MAX_COMPARED_LENGTH]))
