"""Generate version-1-extended.zip, which pins the results of release 0.1.0 on simulated data.

This script must be run with the packages of commit 65f6017, not with the current ones. From a checkout of
that commit: `PYTHONPATH=clients/python:services python PATH/TO/make_version_1_extended.py`.

Archive members:
    manifest.json: Each model's hash and cohort, and the expected record counts.
    models/ALIAS.phenosift: The model files.
    expected/ALIAS.json: The calls and explanations of each model for the new samples.
    samples/COHORT.csv: New samples, on which no model was trained.
    workspace/: All models, one unfinished run per service, and undelivered journal records.
    backup/: A backup of the workspace, taken after the models in `backup_aliases` were trained.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import phenosift
from phenosift_server.storage.journal import Journal

TRAINING_COUNT, NEW_COUNT, GENE_COUNT = 45, 9, 120
VALIDATED = {"validate": True, "repeats": 1, "permutations": 19}
SEVERAL_CLASSES = {"label": "subgroup", "case": None}
NAMED_CONTROL = {"label": "subgroup", "case": ["A", "B", "C"], "control": "none"}
STRUCTURED = {"groups": "subject", "batch": "site"}
# alias: (Lab method, cohort, arguments)
MODELS = {
    "lda": ("select", "log", VALIDATED),
    "catalog": ("discover", "log", VALIDATED),
    "catalog-on-signature": ("discover", "log", {"signature": "lda", **VALIDATED}),
    "paper-pearson": ("select", "separable", {"preset": "paper", **VALIDATED}),
    "paper-euclidean": ("select", "separable", {"preset": "paper", "distance": "euclidean"}),
    "paper-catalog": ("discover", "log", {"preset": "paper", "max_p": 0.1}),
    "clustering": ("select", "log", {"classifier": "clustering", "linkage": "complete"}),
    "voting": ("select", "log", {"classifier": "voting"}),
    "neighbours-pearson": ("select", "log", {"classifier": "neighbours"}),
    "neighbours-euclidean": ("select", "log", {"classifier": "neighbours", "distance": "euclidean"}),
    "svm": ("select", "log", {"classifier": "svm"}),
    "kernel-catalog": ("discover", "log", {"estimator": "kernel"}),
    "several-classes": ("select", "log", {**SEVERAL_CLASSES, **VALIDATED}),
    "several-classes-with-control": ("select", "log", NAMED_CONTROL),
    "several-classes-catalog": ("discover", "log", NAMED_CONTROL),
    "counts": ("select", "counts", VALIDATED),
    "counts-catalog": ("discover", "counts", {}),
    "raw": ("select", "raw", {}),
    "raw-catalog": ("discover", "raw", {}),
    "log-offsets": ("select", "log-offsets", {}),
    "panel": ("select", "panel", VALIDATED),
    "missing-values": ("select", "missing-values", {}),
    "missing-values-catalog": ("discover", "missing-values", {}),
    "groups-and-batch": ("select", "structured", {**STRUCTURED, **VALIDATED}),
}
BACKUP_ALIASES = list(MODELS)[:6]


def simulate_cohorts():
    """Return the expression of each cohort by name, and the dataset from which they are derived."""
    data = phenosift.simulate(TRAINING_COUNT + NEW_COUNT, GENE_COUNT, seed=1)
    rng = np.random.default_rng(0)
    log_values, samples = data.expression, data.samples
    samples["subgroup"] = samples["subgroup"].replace("", "none")
    pair_index = samples.groupby("outcome").cumcount() // 2
    samples["subject"] = samples["outcome"] + "-" + pair_index.astype(str)
    samples["site"] = np.where(pair_index % 2, "north", "south")

    shifted_genes = data.genes.index[data.genes["description"].str.contains("every relapse")]
    background_genes = data.genes.index[data.genes["description"].str.contains("background")]
    is_case = (samples["outcome"] == "relapse").to_numpy()
    effects = log_values.loc[is_case, shifted_genes].mean() - log_values.loc[~is_case, shifted_genes].mean()
    separable = log_values.copy()
    separable.loc[is_case, shifted_genes] += 3 * effects
    with_offsets = log_values + rng.normal(0, 0.6, (len(log_values), 1))
    counts = pd.DataFrame(rng.poisson(2**with_offsets), log_values.index, log_values.columns)
    site_effects = np.outer(samples["site"] == "north", rng.normal(0, 0.4, GENE_COUNT))
    cohorts = {
        "log": log_values,
        "separable": separable[[*shifted_genes, *background_genes[:15]]],
        "counts": counts.astype(float),
        "raw": 2**with_offsets + rng.normal(0, 15, log_values.shape),
        "log-offsets": with_offsets,
        "panel": log_values[[*shifted_genes, *background_genes[:5]]],
        "missing-values": log_values.mask(rng.random(log_values.shape) < 0.04),
        "structured": log_values + site_effects,
    }
    return {name: values.round(3) for name, values in cohorts.items()}, data


def build_new_samples(values, ranked_genes):
    """Return the held-out rows of `values`, three copies with NaN in some genes, and a scrambled copy."""
    rng = np.random.default_rng(0)
    complete = values.iloc[TRAINING_COUNT:]
    incomplete = complete.iloc[:3].copy()
    incomplete.index = ["missing-top-gene", "missing-two-genes", "missing-random-genes"]
    incomplete.loc["missing-top-gene", ranked_genes[0]] = np.nan
    incomplete.loc["missing-two-genes", ranked_genes[1:3]] = np.nan
    random_genes = rng.choice(values.columns, values.shape[1] // 20, replace=False)
    incomplete.loc["missing-random-genes", random_genes] = np.nan
    scrambled = pd.DataFrame([rng.permutation(complete.iloc[0])], ["scrambled"], values.columns)
    return pd.concat([complete, incomplete, scrambled]).rename_axis("sample")


def to_columns(frame):
    """Return `frame` and its index as lists by column name, with None for missing values."""
    frame = frame.reset_index().astype(object)
    return frame.where(frame.notna(), None).to_dict("list")


def save_model(model, alias, new_samples, directory):
    """Write the model file, and the model's results for `new_samples`."""
    assert model.gene_ids, f"{alias} is empty"
    explained_samples = [*new_samples.index[:2], "missing-top-gene", "scrambled"]
    expected = {
        "calls": to_columns(model.classify(new_samples)),
        "explanations": {
            sample: to_columns(model.explain(new_samples, sample)) for sample in explained_samples
        },
    }
    model.save(directory / "models" / f"{alias}.phenosift")
    (directory / "expected" / f"{alias}.json").write_text(json.dumps(expected))


def write_fixture(directory):
    """Write all members of the archive to `directory`."""
    for name in ("models", "expected", "samples"):
        (directory / name).mkdir()
    cohorts, data = simulate_cohorts()
    training = {
        name: phenosift.Dataset(
            values[:TRAINING_COUNT], data.samples[:TRAINING_COUNT], data.genes.loc[values.columns], ()
        )
        for name, values in cohorts.items()
    }
    defaults = {"label": "outcome", "case": "relapse", "validate": False}
    manifest = {"models": {}, "backup_aliases": BACKUP_ALIASES}
    new_samples = {}
    with phenosift.connect(directory / "workspace", threads=1) as lab:
        for alias, (method, cohort, arguments) in MODELS.items():
            if method == "select" and "preset" not in arguments:
                arguments = {"max_genes": 12, **arguments}
            if "signature" in arguments:
                arguments = {**arguments, "signature": lab.model(arguments["signature"])}
            model = getattr(lab, method)(training[cohort], **{**defaults, **arguments})
            lab.set_alias(alias, model)
            if cohort not in new_samples:
                new_samples[cohort] = build_new_samples(cohorts[cohort], model.gene_ids)
                new_samples[cohort].to_csv(directory / "samples" / f"{cohort}.csv")
            save_model(model, alias, new_samples[cohort], directory)
            manifest["models"][alias] = {"hash": model.hash, "cohort": cohort}
            if alias == BACKUP_ALIASES[-1]:
                manifest["backup_scoring_count"] = len(lab.scorings())
                lab.backup(directory / "backup")
        manifest["delivered_scoring_count"] = len(lab.scorings())

    # Without `flush`, records stay in the journal, as they do after a crash.
    with mock.patch.object(Journal, "flush"), phenosift.connect(directory / "workspace", threads=1) as lab:
        undelivered = new_samples["log"].iloc[:1].set_axis(["undelivered"])
        for alias in ("lda", "catalog"):
            lab.model(alias).classify(undelivered)
        runs = [
            submit(training["log"], "outcome", case="relapse", repeats=1, permutations=39, seed=1)
            for submit in (lab.submit_discover, lab.submit_select)
        ]
        manifest["unfinished_runs"] = [run.name for run in runs]
    assert len(list(directory.glob("workspace/*/journal/*.log"))) == 2
    assert len(list(directory.glob("workspace/*/models/*"))) == len(MODELS), "a run finished"
    (directory / "manifest.json").write_text(json.dumps(manifest, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        write_fixture(Path(directory_name))
        shutil.make_archive(str(Path(__file__).with_name("version-1-extended")), "zip", directory_name)
