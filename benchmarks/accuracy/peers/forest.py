"""scikit-learn's random forest, with the genes tried per split tuned by out-of-bag error."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.accuracy.tasks import Flags, Floats

# Multiples of the square root of the number of genes.
GENES_PER_SPLIT = (1, 3, 9)
TRIAL_TREES, TREES = 100, 500


def score_random_forest(training: Floats, is_case: Flags, test: Floats) -> Floats:
    root = np.sqrt(training.shape[1])
    trials = [
        RandomForestClassifier(
            TRIAL_TREES, max_features=round(multiple * root), oob_score=True, random_state=0
        ).fit(training, is_case)
        for multiple in GENES_PER_SPLIT
    ]
    # The Brier score: a count of errors would mostly tie on so few samples.
    best = min(trials, key=lambda trial: np.mean((trial.oob_decision_function_[:, 1] - is_case) ** 2))
    best.set_params(n_estimators=TREES, warm_start=True, oob_score=False)
    return best.fit(training, is_case).predict_proba(test)[:, 1]
