"""A model's tables, in the shapes that the plots and the report need."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.modelfile import make_corruption_error
from phenosift.core.text_normalization import format_cell
from phenosift.plots.arrays import Floats, Mask
from phenosift.plots.errors import NothingToPlot
from phenosift.plots.labels import truncate_distinct
from phenosift.plots.records import ModelRecord
from phenosift.v1.results_pb2 import Contrast


class PatternStatus(StrEnum):
    """The evidence for a pattern. Only `SIGNIFICANT` may be presented as a discovered subgroup."""

    SIGNIFICANT = "significant subgroup"
    SHARED = "shared"
    NOT_SIGNIFICANT = "not significant"
    UNTESTED = "untested"


class Interval(NamedTuple):
    """The range of one gene in a pattern, in the units of the input."""

    gene: str
    low: float
    high: float


@dataclass(frozen=True)
class Pattern:
    """A pattern of the cover. The masks select the training samples that define it, and that it covers."""

    case: str
    number: int
    status: PatternStatus
    intervals: list[Interval]
    support_mask: Mask
    covered_mask: Mask

    @property
    def qualifier(self) -> str:
        """The suffix that must follow the pattern's number, unless it is a significant subgroup."""
        return "" if self.status == PatternStatus.SIGNIFICANT else f" ({self.status})"


class ModelView:
    """Read-only access to one model. Arrays over samples are in the order of `sample_ids`.

    Tables are read on first use, so the summary attributes also work for a model without tables.

    Raises:
        InvalidInput: `model` is not a signature or a catalog.
    """

    def __init__(self, model: ModelRecord) -> None:
        if not isinstance(model, ModelRecord):
            message = f"model must be a signature or a catalog, not a {type(model).__name__}."
            raise InvalidInput(message, "NOT_A_MODEL")
        self.model = model
        self.specification = model.record.specification
        self.findings = model.record.findings
        self.contrasts = list(self.findings.contrasts)
        self.cases = [contrast.case for contrast in self.contrasts]
        self.is_multiclass = len(self.cases) > 1
        self.is_catalog = self.specification.HasField("patterns")
        self.kind = "catalog" if self.is_catalog else "signature"
        self._read_table = cache(model.table)

    def get_table(self, name: str, contrast: Contrast | None = None) -> pd.DataFrame:
        """Return the table `name`, or its rows for `contrast`. The caller must not modify it."""
        table = self._read_table(name)
        return table if contrast is None else table[table["case"] == contrast.case]

    def get_contrast(self, case: object) -> Contrast:
        """Return the contrast of `case`, which may be None if the model has one contrast.

        Raises:
            InvalidInput: `case` is not a case of the model.
        """
        if case is None and not self.is_multiclass:
            return self.contrasts[0]
        for contrast in self.contrasts:
            if contrast.case.casefold() == format_cell(case).casefold():
                return contrast
        raise InvalidInput(f"case is {case!r}; choose from {format_list(self.cases)}.", "UNKNOWN_CLASS")

    def format_title(self, title: str, contrast: Contrast) -> str:
        """Return `title`, followed by the case if the model has several."""
        return f"{title} for {contrast.case}" if self.is_multiclass else title

    @cached_property
    def training_samples(self) -> pd.DataFrame:
        """The rows of the `samples` table that were used for training."""
        samples = self.get_table("samples")
        return samples[samples["role"] == "training"]

    @cached_property
    def sample_ids(self) -> "pd.Index[str]":
        """The ids of the training samples."""
        return self.training_samples.set_index("sample").index

    @property
    def has_repeated_subjects(self) -> bool:
        """Whether any training samples share a subject."""
        subjects = self.training_samples["group"].dropna()
        return not subjects[subjects != ""].is_unique

    @cached_property
    def class_masks(self) -> dict[str, Mask]:
        """By class name: the samples of each case, then those that belong to no case."""
        labels = self.training_samples["label"].to_numpy(object)
        masks = {case: labels == case for case in self.cases}
        other_mask = ~np.isin(labels, self.cases)
        if other_mask.any():
            controls = {contrast.control for contrast in self.contrasts}
            masks[controls.pop() if len(controls) == 1 else "(other samples)"] = other_mask
        return masks

    def get_contrast_masks(self, contrast: Contrast) -> tuple[Mask, Mask]:
        """Return the masks of the cases and of the controls of `contrast`."""
        case_mask = self.class_masks[contrast.case]
        other_mask = ~np.any([self.class_masks[case] for case in self.cases], axis=0)
        has_named_control = other_mask.sum() == contrast.control_count
        return case_mask, other_mask if has_named_control else ~case_mask

    @cached_property
    def _profile_rows(self) -> dict[str, int]:
        return {gene: row for row, gene in enumerate(self.get_table("profiles")["gene"])}

    def get_profiles(self, genes: list[str], column: str) -> Floats:
        """Return the training values of `genes`, of shape (gene_count, sample_count), with NaN if missing.

        Args:
            genes: Gene ids.
            column: "modelled" for preprocessed values, or "values" for the units of the input.

        Raises:
            InvalidInput: The model's `profiles` table is corrupt.
        """
        try:
            rows = [self._profile_rows[gene] for gene in genes]
            profiles = self.get_table("profiles")[column].iloc[rows].tolist()
            values = np.array(profiles, float).reshape(len(genes), len(self.sample_ids))
        except (KeyError, ValueError):
            raise make_corruption_error("its profiles do not match its genes and samples") from None
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def symbols(self) -> dict[str, str]:
        """The known gene symbols, by gene id."""
        genes = self.get_table("genes").dropna(subset="symbol")
        return dict(zip(genes["gene"], genes["symbol"], strict=True))

    @cached_property
    def _symbol_counts(self) -> Counter[str]:
        return Counter(self.symbols.values())

    def get_gene_label(self, gene: str) -> str:
        """Return the symbol of `gene`, its id if it has none, or both if the symbol is ambiguous."""
        symbol = self.symbols.get(gene)
        if not symbol:
            return gene
        return f"{symbol} ({gene})" if self._symbol_counts[symbol] > 1 else symbol

    @cached_property
    def patterns(self) -> pd.DataFrame:
        """The `patterns` table, with each pattern's `PatternStatus` in the column `status`."""
        table = self.get_table("patterns")
        statuses = map(_determine_status, table["kind"], table["significant"])
        return table.assign(status=pd.Series(list(statuses), table.index, dtype=object))

    @cached_property
    def cover(self) -> list[Pattern]:
        """The patterns that the classifier uses, for all cases."""
        return [
            Pattern(
                case=row["case"],
                number=int(row["pattern"]),
                status=row["status"],
                intervals=[Interval(**fields) for fields in row["intervals"]],
                support_mask=self.sample_ids.isin(row["samples"]),
                covered_mask=self.sample_ids.isin(row["covers"]),
            )
            for row in self.patterns[self.patterns["in_cover"]].to_dict("records")
        ]

    def get_cover(self, contrast: Contrast) -> list[Pattern]:
        """Return the patterns of the cover for `contrast`.

        Raises:
            NothingToPlot: The model is a signature, or has no pattern for `contrast`.
        """
        if not self.is_catalog:
            raise NothingToPlot("A signature has no patterns. This plot needs a catalog, from `discover`.")
        patterns = [pattern for pattern in self.cover if pattern.case == contrast.case]
        if not patterns:
            raise NothingToPlot(f"There is no pattern for {contrast.case!r}. {contrast.empty_reason}")
        return patterns

    @cached_property
    def case_labels(self) -> dict[str, str]:
        """By case: its name, truncated to fit beside a plot."""
        return dict(zip(self.cases, truncate_distinct(self.cases, 90), strict=True))

    def get_pattern_label(self, pattern: Pattern) -> str:
        """Return the name of `pattern` for use in a plot."""
        prefix = f"{self.case_labels[pattern.case]} pattern" if self.is_multiclass else "Pattern"
        return f"{prefix} {pattern.number}{pattern.qualifier}"

    def rank_intervals(self, pattern: Pattern) -> list[Interval]:
        """Return the intervals of `pattern`, first those that contain most of its cases and fewest controls."""
        intervals = [interval for interval in pattern.intervals if interval.gene in self._profile_rows]
        values = self.get_profiles([interval.gene for interval in intervals], "values").T
        is_inside = values >= [interval.low for interval in intervals]
        is_inside &= values <= [interval.high for interval in intervals]
        _, control_mask = self.get_contrast_masks(self.get_contrast(pattern.case))
        ranking_key = is_inside[control_mask].mean(axis=0) - is_inside[pattern.support_mask].mean(axis=0)
        return [intervals[index] for index in np.argsort(ranking_key, kind="stable")]


def _determine_status(kind: str, is_significant: bool | None) -> PatternStatus:
    if kind == "shared":
        return PatternStatus.SHARED
    if pd.isna(is_significant):
        return PatternStatus.UNTESTED
    return PatternStatus.SIGNIFICANT if is_significant else PatternStatus.NOT_SIGNIFICANT
