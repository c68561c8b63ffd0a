"""The metrics of calls and scores, the same for held-out samples and for an independent cohort."""

from collections.abc import Sequence

import numpy as np

from phenosift.v1 import results_pb2
from phenosift_server.engine.metrics.discrimination import (
    compute_auc,
    compute_auc_interval,
    compute_error_curve,
)
from phenosift_server.engine.types import DECLINED, Flags, Floats, Indices, Record

_AVERAGED_METRICS = ("auc", "auc_low", "auc_high", "sensitivity", "specificity", "best_error")


class Predictions(Record, frozen=True):
    """Scores and calls. A sample that was held out several times has several predictions."""

    subjects: Indices
    scores: Floats  # contrasts × predictions
    calls: Indices
    folds: Indices | None  # scores are compared only within a fold; None compares all
    sample_count: int
    variance_inflation: float  # of the AUC
    # Whether a prediction without a score loses its pairs, as it must where a fold's failure may depend on its labels.
    penalize_unscored: bool


def measure_contrast(
    predictions: Predictions, contrast: int, case: int, classes: Indices, is_member: Flags
) -> results_pb2.Performance:
    """Return the metrics of one case against its controls. A metric is absent if a class that it needs is.

    Args:
        predictions: The scores and calls.
        contrast: The row of their scores.
        case: The case's class.
        classes: Each prediction's true class.
        is_member: Which predictions take part in the contrast.
    """
    is_case, calls = classes[is_member] == case, predictions.calls[is_member]
    is_correct = ((calls == case) == is_case) & (calls != DECLINED)
    performance = results_pb2.Performance(
        samples=int(is_member.sum()) * predictions.sample_count // len(is_member)
    )
    if is_member.any():
        performance.accuracy, performance.declined = is_correct.mean(), (calls == DECLINED).mean()
    if is_case.any():
        performance.sensitivity = is_correct[is_case].mean()
    if not is_case.all():
        performance.specificity = is_correct[~is_case].mean()
    is_ranked = is_member & (predictions.penalize_unscored | ~np.isnan(predictions.scores[contrast]))
    is_case, scores = classes[is_ranked] == case, predictions.scores[contrast, is_ranked]
    if is_case.any() and not is_case.all():
        folds = None if predictions.folds is None else predictions.folds[is_ranked]
        performance.auc = compute_auc(scores, is_case, folds)
        subjects = predictions.subjects[is_ranked]
        case_count, control_count = len(np.unique(subjects[is_case])), len(np.unique(subjects[~is_case]))
        interval = compute_auc_interval(
            performance.auc, case_count, control_count, predictions.variance_inflation
        )
        performance.auc_low, performance.auc_high = interval
        _, false_positive_rates, false_negative_rates = compute_error_curve(scores, is_case)
        performance.best_error = (false_positive_rates + false_negative_rates).min()
    return performance


def average_contrasts(
    contrasts: Sequence[results_pb2.Performance], predictions: Predictions, classes: Indices
) -> results_pb2.Performance:
    """Return the accuracy and the declined fraction over all predictions, and the other metrics' means."""
    performance = results_pb2.Performance(
        accuracy=(predictions.calls == classes).mean(),
        declined=(predictions.calls == DECLINED).mean(),
        samples=predictions.sample_count,
    )
    metrics = [{field.name: value for field, value in contrast.ListFields()} for contrast in contrasts]
    for name in _AVERAGED_METRICS:
        if values := [measured[name] for measured in metrics if name in measured]:
            setattr(performance, name, float(np.mean(values)))
    return performance
