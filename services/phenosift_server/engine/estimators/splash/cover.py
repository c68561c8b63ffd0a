"""Greedy set cover: selects the patterns that a catalog classifies with."""

from collections.abc import Sequence

import numpy as np

from phenosift_server.engine.types import Flags


def find_greedy_cover(coverage: Sequence[Flags], promiscuity: Sequence[float], max_size: int) -> list[int]:
    """Repeatedly take a pattern that covers a new case: by lowest promiscuity, then most new cases, then index.

    Args:
        coverage: Each pattern's covered cases, of shape (case_count,).
        promiscuity: Each pattern's promiscuity.
        max_size: The maximum number of patterns, or 0 for no limit.

    Returns:
        Pattern indices, in order of selection.
    """
    cover: list[int] = []
    uncovered = np.array(coverage)
    while uncovered.any() and not 0 < max_size <= len(cover):
        gains = uncovered.sum(axis=1)
        best_index = int(np.lexsort((-gains, promiscuity, gains == 0))[0])
        cover.append(best_index)
        uncovered &= ~uncovered[best_index]
    return cover
