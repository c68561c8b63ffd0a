"""What a pattern of missing genes costs, measured by removing those genes from training samples."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from phenosift_server.engine.decision.calibration import Calibration
from phenosift_server.engine.types import Flags, Floats, Indices

_PROBE_SAMPLE_COUNT = 48
_CACHED_PATTERN_COUNT = 256


def select_probe_samples(classes: Indices) -> Indices:
    """Return the rows of a few training samples, with each class in proportion."""
    return np.argsort(classes, kind="stable")[:: math.ceil(len(classes) / _PROBE_SAMPLE_COUNT)]


class ImputationCost:
    """Decides whether a sample that lacks some genes can still be called. Thread-safe.

    Args:
        probe_samples: Preprocessed training samples × genes.
        is_imputable: The genes whose missing values are imputed.
        compute_scores: From such values to contrasts × samples.
        calibrations: One for each contrast.
    """

    def __init__(
        self,
        probe_samples: Floats,
        is_imputable: Flags,
        compute_scores: Callable[[Floats], Floats],
        calibrations: Sequence[Calibration],
    ) -> None:
        self._probe_samples, self._compute_scores, self._calibrations = (
            probe_samples,
            compute_scores,
            calibrations,
        )
        self._complete_scores = compute_scores(probe_samples)
        missing_counts = (np.isnan(probe_samples) & is_imputable).sum(axis=1)
        self._typical_missing_count = np.quantile(missing_counts, 0.95, method="lower")
        self._is_pattern_tolerable = lru_cache(_CACHED_PATTERN_COUNT)(self._test_pattern)

    def is_tolerable(self, is_missing: Flags) -> bool:
        """Return whether imputing these genes adds little to the error rate."""
        # Calibration and validation already include as many missing values as the training samples had.
        return is_missing.sum() <= self._typical_missing_count or self._is_pattern_tolerable(
            is_missing.tobytes()
        )

    def _test_pattern(self, pattern: bytes) -> bool:
        scores = self._compute_scores(np.where(np.frombuffer(pattern, np.bool_), np.nan, self._probe_samples))
        for calibration, masked, complete in zip(
            self._calibrations, scores, self._complete_scores, strict=True
        ):
            errors = np.nan_to_num(
                calibration.compress_scores(masked) - calibration.compress_scores(complete)
            )
            if np.sqrt((errors**2).mean()) > calibration.max_score_error:
                return False
        return True
