"""The array types and records that all of the engine shares."""

from typing import Any, Literal

import msgspec
import numpy as np

Floats = np.ndarray[Any, np.dtype[np.float64]]
Indices = np.ndarray[Any, np.dtype[np.int64]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]
Scale = Literal["counts", "raw", "log"]
Columns = dict[str, Any]  # part of a result table, by column name

CASE, CONTROL, DECLINED = 1, 0, -1


class Record(msgspec.Struct, frozen=True, eq=False):
    """An immutable value whose fields are numeric arrays, scalars, strings, tuples and other records."""


class Detection(Record, frozen=True):
    """Genes for which a missing value is a non-detection, and the values that encode it."""

    genes: Indices
    detection_limits: Floats  # a detected value counts as at least this
    fill_values: Floats  # a non-detection counts as this

    def encode(self, values: Floats) -> Floats:
        """Return `values` with non-detections filled in; its last axis is indexed by `genes`."""
        if not len(self.genes):
            return values
        encoded, measured = values.copy(), values[..., self.genes]
        detected_values = np.maximum(measured, self.detection_limits)
        encoded[..., self.genes] = np.where(np.isnan(measured), self.fill_values, detected_values)
        return encoded

    def restrict_to(self, genes: Indices) -> "Detection":
        """Return the Detection of a matrix that has only the columns `genes`."""
        _, kept, positions = np.intersect1d(self.genes, genes, return_indices=True)
        return Detection(positions.astype(np.int64), self.detection_limits[kept], self.fill_values[kept])


NO_DETECTION = Detection(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


class TrainingSet(Record, frozen=True):
    """All that one fit may learn from.

    `values` (samples × genes, C order, NaN where missing) is shared by the folds that preprocess alike, so
    that they need no copy. A fit reads only its `rows` and `genes`, and never writes. Rows and columns are in
    id order, so a tie broken by index is broken by id.
    """

    values: Floats
    scale: Scale  # of `values`: "log" after any transform
    rows: Indices  # ascending
    is_case: Flags  # one per row of `rows`
    subjects: Indices  # one per row of `rows`; rows of one subject are left out together
    genes: Indices  # the columns that may be used, ascending
    seed: int
    detection: Detection = NO_DETECTION  # already encoded in `values`


class Scores(Record, frozen=True):
    """A fitted model's output for some samples; each entry depends on its own sample alone."""

    score: Floats  # higher is more like the cases; NaN where none can be computed
    call: Indices | None = None  # CASE, CONTROL or DECLINED where the estimator has a rule of its own
    pattern: Indices | None = None  # a catalog's best matching pattern, -1 for none
