"""Derive the default `batch` from the sample annotations that hold technical batches."""

from collections import Counter
from collections.abc import Mapping

from phenosift.client.inputs import Cohort
from phenosift.core.label_validation import is_placeholder
from phenosift.core.labels import normalize_label
from phenosift.core.sample_annotations import is_batch_column

# With fewer samples per batch the column is an id, and nearly every batch would hold a single class.
_MIN_MEAN_BATCH_SIZE = 2


def infer_batches(cohort: Cohort, labels: Mapping[str, str]) -> dict[str, str]:
    """Find each sample's batch in columns with names such as "batch" or "plate".

    Several columns are crossed, starting with the one most confounded with class. A column is skipped if it
    would leave nearly one batch per sample.

    Args:
        cohort: The training data.
        labels: The label of each training sample, by sample id.

    Returns:
        The batch by sample id; empty if no column divides the training samples into batches.
    """
    columns = [_extract_batch_ids(cells, labels) for _, cells in cohort.get_annotations(is_batch_column)]
    batches: dict[str, str] = {}
    for column in sorted(filter(_is_partition, columns), key=lambda ids: _count_mixed_samples(ids, labels)):
        crossed = {sample: f"{batches.get(sample, '')} / {column.get(sample, '')}" for sample in labels}
        if not batches:
            batches = column
        elif _is_partition(crossed):
            batches = crossed
    return batches


def _extract_batch_ids(cells: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, str]:
    batch_ids = {cell for cell in set(cells.values()) if normalize_label(cell) and not is_placeholder(cell)}
    return {sample: cells[sample] for sample in labels if cells[sample] in batch_ids}


def _is_partition(batches: Mapping[str, str]) -> bool:
    batch_count = len(set(map(normalize_label, batches.values())))
    return 1 < batch_count <= len(batches) / _MIN_MEAN_BATCH_SIZE


def _count_mixed_samples(batches: Mapping[str, str], labels: Mapping[str, str]) -> int:
    """Count the samples whose batch holds more than one class."""
    pairs = {(normalize_label(batch), labels[sample]) for sample, batch in batches.items()}
    class_counts = Counter(batch for batch, _ in pairs)
    return sum(class_counts[normalize_label(batch)] > 1 for batch in batches.values())
