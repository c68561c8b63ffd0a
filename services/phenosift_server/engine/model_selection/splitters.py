"""Which samples are held out together. Strata and subjects are numbered from 0, without gaps."""

import numpy as np

from phenosift_server.engine.types import Indices

MIN_SUBJECT_COUNT = 3  # in a class: the jackknife leaves two, which still have a variance


def assign_folds(strata: Indices, subjects: Indices, fold_count: int, random: np.random.Generator) -> Indices:
    """Return each sample's fold. Subjects are shuffled within their stratum and assigned round-robin.

    A subject with samples of two strata is sorted between the two, which keeps each stratum's subjects
    consecutive: a stratum with as many subjects as there are folds then reaches every fold.
    """
    subject_count = subjects.max() + 1
    mean_strata = np.bincount(subjects, strata) / np.bincount(subjects)
    subject_folds = np.empty(subject_count, np.int64)
    subject_folds[np.lexsort((random.random(subject_count), mean_strata))] = (
        np.arange(subject_count) % fold_count
    )
    return subject_folds[subjects]


def count_subjects(strata: Indices, subjects: Indices, stratum_count: int) -> Indices:
    """Return how many subjects each stratum has."""
    distinct_pairs = np.unique(np.stack([strata, subjects]), axis=1)
    return np.bincount(distinct_pairs[0], minlength=stratum_count)
