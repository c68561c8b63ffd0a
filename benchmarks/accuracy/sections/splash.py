"""The experiments of Califano, Stolovitzky and Tu (ISMB 2000), on today's copy of their cell lines."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import phenosift
from benchmarks.accuracy import ours
from benchmarks.accuracy.output import format_table, progress
from benchmarks.accuracy.settings import Settings
from benchmarks.accuracy.tasks import TASKS, Flags, Floats

PRESETS = {"paper": {"preset": "paper", "delta": 0.12}, "default": {}}
# No verdict is reported here, so the permutation test is left out.
LEAVE_ONE_OUT = {"leave_one_out": True, "permutations": 0}
METRICS = "error", "AUC", "by scores alone", "declined"
COLUMNS = [f"{preset}: {metric}" for preset in PRESETS for metric in METRICS]


def run(settings: Settings) -> Iterator[str]:
    yield (
        "`discover` by leave-one-out; the `paper` preset has δ = 0.12. Error is the false-positive plus the "
        "false-negative rate at the best threshold, with declined samples as errors. The paper's genes and "
        "labels are not available, so the metrics need not match: it had 7 melanomas and 14 unnamed unlabelled "
        "lines; its 17 p53 mutants resemble today's 17 wild-type lines, which are the cases here; and the "
        "chlorambucil groups follow its rule on later measurements. LOXIMVI was made unlabelled after it was "
        "seen to score worst, so that row is optimistic."
    )
    names = "melanoma", "p53-hu6800", "chlorambucil"
    melanoma, p53, drug = (TASKS[name].load(settings.data) for name in names)
    kept = melanoma.expression.index != "LOXIMVI"
    experiments = [
        ("melanoma, all 8", "0 (SVM 0)", melanoma.expression, melanoma.is_case),
        ("melanoma, LOXIMVI unlabelled", "0 (SVM 0)", melanoma.expression[kept], melanoma.is_case[kept]),
        ("p53", "0.33 (SVM 0.46)", p53.expression, p53.is_case),
        ("chlorambucil", "0.40 (SVM 0.35)", drug.expression, drug.is_case),
    ]
    rows = [[name, published, *_compute_metrics(name, *data)] for name, published, *data in experiments]
    yield format_table(["phenotype", "published error", *COLUMNS], rows)

    yield (
        f"The paper's three controls, on p53. Shuffled rows are means over {settings.seeds} seeds. "
        "An empty catalog declines every sample, which gives an error of 2 where guessing gives 1."
    )
    name = "one pattern only"
    rows = [[name, "near the SVM's 0.46", *_compute_metrics(name, p53.expression, p53.is_case, max_cover=1)]]
    for name, published, is_shuffled in (
        ("each gene shuffled among the controls", "much as unshuffled", ~p53.is_case),
        ("each gene shuffled among all samples", "near 1", np.ones_like(p53.is_case)),
    ):
        draws = (shuffle_genes(p53.expression, is_shuffled, seed) for seed in range(settings.seeds))
        means = np.mean([_compute_metrics(name, draw, p53.is_case) for draw in draws], 0)
        rows.append([name, published, *means])
    yield format_table(["control", "published error", *COLUMNS], rows)


def shuffle_genes(expression: pd.DataFrame, is_shuffled: Flags, seed: int) -> pd.DataFrame:
    """Permute each gene by itself over the samples `is_shuffled`: its distribution stays, correlations go."""
    values = expression.to_numpy(copy=True)
    values[is_shuffled] = np.random.default_rng(seed).permuted(values[is_shuffled], axis=0)
    return pd.DataFrame(values, expression.index, expression.columns)


def _compute_metrics(name: str, expression: pd.DataFrame, is_case: Flags, **parameters: object) -> Floats:
    results = []
    with phenosift.connect() as lab:
        for preset, values in PRESETS.items():
            progress.info("%s: %s", name, preset)
            arguments = LEAVE_ONE_OUT | values | parameters
            model = ours.fit_model(lab, "discover", expression, is_case, **arguments)
            [outcome] = ours.get_validation_outcomes(model, by=["repeat"])
            results += [outcome.best_error, outcome.auc, outcome.auc_by_scores, outcome.declined.mean()]
    return np.array(results)
