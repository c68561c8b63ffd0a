"""Whether a catalog's subgroups are findings. That is a verdict apart from the one on its predictions."""

import pyarrow as pa

from phenosift.v1.results_pb2 import Validation

SIGNIFICANCE_LEVEL = 0.05


def is_significant(permutation_p: float | None) -> bool | None:
    """Return whether a subgroup with this `permutation_p` is a finding; None if it was not tested."""
    return None if permutation_p is None else permutation_p <= SIGNIFICANCE_LEVEL


def assess_subgroups(patterns: pa.Table, validation: Validation) -> None:
    """Set `subgroup_verdict` and `subgroup_reason` of `validation` from a catalog's `patterns` table."""
    rows = patterns.select(["kind", "significant"]).to_pylist()
    results = [row["significant"] for row in rows if row["kind"] == "subgroup"]
    if not results:
        verdict, reason = "not_validated", "No subgroup was found."
    elif None in results:
        verdict = "not_run"
        reason = "The subgroups were not tested against permuted labels, and may be due to chance."
    else:
        verdict = "validated" if any(results) else "not_validated"
        reason = (
            f"Subgroups with p ≤ {SIGNIFICANCE_LEVEL} against permuted labels: {sum(results)} of {len(results)}."
            + ("" if all(results) else " Chance explains those that are not significant.")
        )
    validation.subgroup_verdict, validation.subgroup_reason = verdict, reason
