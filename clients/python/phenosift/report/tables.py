"""The report's tables: genes, patterns, intervals and samples."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pandas as pd

from phenosift.plots.labels import format_number
from phenosift.plots.model_view import ModelView
from phenosift.report.summary import format_percent

MAX_ROWS = 2000
_MAX_LISTED_IDS = 8


class Column(NamedTuple):
    """A column of text, or of numbers if it has a `formatter`."""

    name: str
    heading: str
    formatter: Callable[[Any], str] | None = None


class Cell(NamedTuple):
    """The displayed text of a cell and, for a number, the value to sort by."""

    text: str
    sort_value: str = ""


class Table(NamedTuple):
    """A formatted table. `total_rows` includes the rows that were truncated."""

    name: str
    description: str
    columns: list[Column]
    rows: list[tuple[Cell, ...]]
    total_rows: int


def build_table(
    name: str, description: str, frame: pd.DataFrame, columns: Iterable[Column], max_rows: int = MAX_ROWS
) -> Table:
    """Format the first `max_rows` rows of `frame`, omitting the `columns` that are empty in those rows."""
    cells_by_column = {}
    for column in columns:
        cells = [_format_cell(column, value) for value in frame[column.name].head(max_rows)]
        if any(cell.text for cell in cells):
            cells_by_column[column] = cells
    rows = list(zip(*cells_by_column.values(), strict=True))
    return Table(name, description, list(cells_by_column), rows, len(frame))


def build_gene_table(view: ModelView, max_rows: int = MAX_ROWS) -> Table:
    """Return the table of the first `max_rows` genes that scores depend on."""
    columns = [
        *_list_case_columns(view),
        Column("gene", "Gene"),
        Column("symbol", "Symbol"),
        Column("statistic", "Statistic", format_number),
        Column("p_value", "p", _format_p_value),
        Column("fdr", "FDR", _format_p_value),
        Column("jackknife_index", "Jackknife index", _format_integer),
        Column("mean_case", "Case mean", format_number),
        Column("mean_control", "Control mean", format_number),
        Column("chosen_share", "Selection frequency", format_percent),
        Column("description", "Description"),
    ]
    description = "The genes that scores depend on, best first. Means are in the units of the input."
    if not view.is_catalog:
        test = view.specification.selection.test
        description += f" The statistic is {test}, case against control."
        if test == "adjusted_t":
            description += " p and FDR are those of the unadjusted moderated t."
    return build_table("Genes", description, view.get_table("genes"), columns, max_rows)


def build_pattern_table(view: ModelView, max_rows: int = MAX_ROWS) -> Table:
    """Return the table of the first `max_rows` patterns, starting with those in the cover."""
    frame = view.patterns.sort_values("in_cover", ascending=False, kind="stable")
    frame = frame.assign(
        in_cover=frame["in_cover"].map({True: "yes", False: "no"}),
        genes=frame["genes"].map(len),
        samples=frame["samples"].map(_format_ids),
    )
    columns = [
        *_list_case_columns(view),
        Column("pattern", "Pattern", _format_integer),
        Column("status", "Status"),
        Column("in_cover", "In cover"),
        Column("support", "Cases", _format_integer),
        Column("genes", "Genes", _format_integer),
        Column("delta", "δ", format_number),
        Column("log10_p", "Analytic p", _format_log10_p_value),
        Column("permutation_p", "Permutation p", _format_p_value),
        Column("promiscuity", "Promiscuity", format_number),
        Column("samples", "Samples"),
    ]
    description = (
        "Only the patterns in the cover classify. A pattern is a significant subgroup only if its permutation "
        "p is at most 0.05; the analytic p assumes independent genes, and is far too small on real data. "
        "Promiscuity is the sum of the controls' positive scores."
    )
    return build_table("Patterns", description, frame, columns, max_rows)


def build_interval_table(view: ModelView) -> Table:
    """Return the table of the gene intervals of all patterns in the cover."""
    rows = [
        (pattern.case, pattern.number, pattern.status, gene, view.symbols.get(gene), low, high)
        for pattern in view.cover
        for gene, low, high in pattern.intervals
    ]
    frame = pd.DataFrame(rows, columns=["case", "pattern", "status", "gene", "symbol", "low", "high"])
    columns = [
        *_list_case_columns(view),
        Column("pattern", "Pattern", _format_integer),
        Column("status", "Status"),
        Column("gene", "Gene"),
        Column("symbol", "Symbol"),
        Column("low", "From", format_number),
        Column("high", "To", format_number),
    ]
    description = "Every gene of the patterns in the cover, in the units of the input."
    return build_table("Intervals", description, frame, columns)


def build_sample_table(view: ModelView) -> Table:
    """Return the table of all samples, with their held-out results."""
    frame = view.get_table("samples").set_index("sample")
    frame = frame.loc[sorted(frame.index, key=_get_natural_sort_key)]
    frame = frame.sort_values("role", ascending=False, kind="stable")
    has_label = frame["label"].fillna("") != ""
    unused_roles = has_label.map({True: "other class", False: "unlabelled"})
    frame["role"] = frame["role"].mask(frame["role"] == "neutral", unused_roles)
    held_out = view.get_table("held_out")
    frame["call"] = _summarize_calls(held_out)
    frame["patterns"] = _list_covering_patterns(view)
    columns = [
        Column("sample", "Sample"),
        Column("label", "Label"),
        Column("role", "Role"),
        Column("group", "Subject"),
        Column("batch", "Batch"),
        Column("call", "Held-out call"),
    ]
    for index, contrast in enumerate(view.contrasts):
        frame[f"score{index}"] = view.get_table("held_out", contrast).groupby("sample")["score"].mean()
        columns.append(Column(f"score{index}", view.format_title("Held-out score", contrast), format_number))
    columns += [Column("patterns", "Covered by"), Column("reason", "Reason")]
    description = "Every sample of the matrix, the training samples first."
    if held_out["repeat"].nunique() > 1:
        description += (
            " Scores are means over the repeats. The call is the mode, with its count if it varied."
        )
    return build_table("Samples", description, frame.reset_index(), columns)


def _list_case_columns(view: ModelView) -> list[Column]:
    return [Column("case", "Case")] if view.is_multiclass else []


def _format_cell(column: Column, value: Any) -> Cell:
    if pd.isna(value):
        return Cell("")
    if column.formatter is None:
        return Cell(str(value))
    return Cell(column.formatter(value), f"{value:.6g}".replace("inf", "Infinity"))


def _format_integer(value: float) -> str:
    return f"{value:,.0f}"


def _format_p_value(p_value: float) -> str:
    return f"{p_value:.1e}" if 0 < p_value < 0.001 else f"{p_value:.2g}"


def _format_log10_p_value(log10_p: float) -> str:
    """Format 10 ** `log10_p`, which can underflow a float."""
    if log10_p > -300 or math.isinf(log10_p):
        return _format_p_value(10**log10_p)
    return f"{10 ** (log10_p % 1):.1f}e{math.floor(log10_p)}"


def _format_ids(ids: list[str]) -> str:
    listed_ids, omitted_count = ", ".join(ids[:_MAX_LISTED_IDS]), len(ids) - _MAX_LISTED_IDS
    return f"{listed_ids} and {omitted_count:,} more" if omitted_count > 0 else listed_ids


def _get_natural_sort_key(sample_id: str) -> str:
    """Return a key under which S2 sorts before S10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), sample_id)


def _summarize_calls(held_out: pd.DataFrame) -> "pd.Series[str]":
    """Return each sample's most frequent held-out call, with its count if the repeats disagree."""
    calls = held_out.drop_duplicates(["sample", "repeat"])[["sample", "call"]].fillna("(declined)")
    repeat_counts = calls["sample"].value_counts().to_dict()
    modes = calls.value_counts().reset_index().drop_duplicates("sample")
    summaries = {
        sample: call if count == repeat_counts[sample] else f"{call} ({count} of {repeat_counts[sample]})"
        for sample, call, count in modes.itertuples(index=False)
    }
    return pd.Series(summaries, dtype=str)


def _list_covering_patterns(view: ModelView) -> "pd.Series[str]":
    """Return, for each training sample, the names of the patterns that cover it."""
    names_by_sample: dict[str, list[str]] = {}
    for pattern in view.cover:
        prefix = f"{pattern.case} " if view.is_multiclass else ""
        for sample in view.sample_ids[pattern.covered_mask]:
            names_by_sample.setdefault(sample, []).append(f"{prefix}{pattern.number}{pattern.qualifier}")
    return pd.Series({sample: ", ".join(names) for sample, names in names_by_sample.items()}, dtype=str)
