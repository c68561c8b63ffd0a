"""The registry of outcomes."""

from collections.abc import Sequence

from phenosift_server.engine.config import Design
from phenosift_server.engine.outcomes.base import LabelledSamples, Outcome
from phenosift_server.engine.outcomes.classes import ClassOutcome

# The first that accepts a design is used. Classes accept any.
OUTCOMES: list[type[Outcome]] = [ClassOutcome]


def parse_outcome(design: Design, sample_ids: Sequence[str], notes: list[str]) -> LabelledSamples:
    """Return the result of `Outcome.from_design` for the type of outcome that `design` has."""
    return next(filter(None, (outcome.from_design(design, sample_ids, notes) for outcome in OUTCOMES)))
