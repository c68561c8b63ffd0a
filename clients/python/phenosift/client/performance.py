"""Performance metrics of a model, in cross-validation and on an external cohort."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from phenosift.core.escaping import escape_control_characters


@dataclass(frozen=True, eq=False, repr=False)
class Performance:
    """Classification metrics; None where one could not be measured.

    The AUC is computed from the scores. Sensitivity, specificity and accuracy count a declined sample as an error.
    """

    auc: float | None
    auc_low: float | None
    auc_high: float | None
    sensitivity: float | None
    specificity: float | None
    accuracy: float | None
    declined: float | None
    best_error: float | None  # minimum of false-positive + false-negative rate over thresholds; optimistic
    samples: int

    def format_metrics(self) -> str:
        """Return the main metrics in one line, with the declined fraction beside the AUC."""
        parts = [] if self.auc is None else [f"AUC {self.auc:.2f}"]
        if parts and self.auc_low is not None and self.auc_high is not None:
            parts[0] += f" (95% interval {self.auc_low:.2f} to {self.auc_high:.2f})"
        for name in ("declined", "sensitivity", "specificity"):
            if (fraction := getattr(self, name)) is not None:
                parts.append(f"{name} {fraction:.0%}")
        return ", ".join(parts)

    def _repr_html_(self: Any) -> str:
        from phenosift.report import render_notebook_html

        return render_notebook_html(self)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Performance):
    """Held-out performance, with everything refitted in each fold, and the permutation test."""

    verdict: str  # validated, not_validated or not_run
    reason: str
    scheme: str
    p_value: float | None
    permutations: int
    permutation_auc: float | None  # the observed statistic that the permutations are compared with
    subgroup_verdict: str  # of a catalog; empty for a signature
    subgroup_reason: str
    _read_table: Callable[[str], pd.DataFrame] = field(repr=False)

    @property
    def held_out(self) -> pd.DataFrame:
        """Each sample's score and call when it was held out, a row per repeat."""
        return self._read_table("held_out")

    @property
    def thresholds(self) -> pd.DataFrame:
        """False-positive and false-negative rates against the threshold."""
        return self._read_table("thresholds")

    @property
    def null(self) -> pd.DataFrame:
        """The held-out AUC under each permutation of the labels."""
        return self._read_table("permutations")

    @property
    def stability(self) -> pd.DataFrame:
        """Each gene's selection frequency across the folds."""
        return self._read_table("stability")

    def __repr__(self) -> str:
        lines = [f"{'Prediction' if self.subgroup_verdict else 'Verdict'}: {self.verdict}. {self.reason}"]
        if self.format_metrics():
            lines.append(f"Held out ({self.scheme}): {self.format_metrics()}.")
        if self.subgroup_verdict:
            lines.append(f"Subgroups: {self.subgroup_verdict}. {self.subgroup_reason}")
        return "\n".join(map(escape_control_characters, lines))


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Performance):
    """A locked model's performance on a labelled cohort."""

    calls: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [f"On {self.samples} labelled samples: {self.format_metrics()}.", *self.notes]
        return "\n".join(map(escape_control_characters, lines))
