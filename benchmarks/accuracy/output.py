"""Markdown tables for stdout, and progress for stderr."""

import logging
from collections.abc import Iterable, Sequence
from typing import Literal

Cell = str | int | float | None
Row = Sequence[Cell]

TARGET_COLUMNS = ("metric", "measured", "target", "met")

progress = logging.getLogger("benchmarks.accuracy")


def format_table(header: Sequence[str], rows: Iterable[Row]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(_format_cell, line)) + " |" for line in lines)


def check_target(metric: str, measured: Cell, relation: Literal["≥", "≤", "="], target: Cell) -> Row:
    """A row under TARGET_COLUMNS. The unrounded value decides, and a missing one fails."""
    if isinstance(measured, int | float) and isinstance(target, int | float):
        is_met = {"≥": measured >= target, "≤": measured <= target, "=": measured == target}[relation]
    else:
        is_met = measured == target
    return metric, measured, f"{relation} {_format_cell(target)}", "yes" if is_met else "**no**"


def _format_cell(cell: Cell) -> str:
    if cell is None:
        return "–"
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)
