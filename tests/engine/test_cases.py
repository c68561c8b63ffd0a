"""Inputs just outside one clean cohort give the right result under default settings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import phenosift

CASES = Path(__file__).parents[1] / "cases"
FAST_VALIDATION = {"repeats": 2, "permutations": 19}


@pytest.fixture(scope="module")
def lab():
    with phenosift.connect() as lab:
        yield lab


def read_table(case, name):
    separator = "," if name.endswith(".csv") else "\t"
    return pd.read_csv(CASES / case / name, sep=separator, index_col=0, na_values="Undetermined").T


def read_labels(case):
    return pd.read_csv(CASES / case / "samples.csv", index_col=0)["label"]


def train(lab, case, name, service="select", **parameters):
    parameters = {"validate": False} | parameters
    return getattr(lab, service)(read_table(case, name), read_labels(case), case="case", **parameters)


def assert_calls_correct(calls, case):
    assert list(calls["call"]) == list(read_labels(case)[calls.index])


@pytest.mark.parametrize("service", ["select", "discover"])
def test_tpm_is_declined_by_counts_model(lab, service):
    case = "tpm-scored-by-counts-model"
    model, counts = train(lab, case, "train_counts.tsv.gz", service), read_table(case, "new_counts.tsv.gz")
    assert_calls_correct(model.classify(counts), case)
    assert_calls_correct(model.classify(counts.div(counts.sum(axis=1) / 1e6, axis=0)), case)
    calls = model.classify(read_table(case, "new_tpm.tsv.gz"))
    assert calls["call"].isna().all()
    assert calls["reason"].str.contains("TPM").all()


def test_implausible_zeros_score_like_missing_values(lab):
    case = "zero-means-missing"
    model, samples = train(lab, case, "train_intensities.tsv.gz"), read_table(case, "new_intensities.tsv.gz")
    calls = model.classify(samples)
    assert_calls_correct(calls, case)
    assert list(calls["score"]) == list(model.classify(samples.replace(0, np.nan))["score"])
    assert calls["reason"].str.contains("PROT009").all()
    assert len(calls.attrs["notes"]) == 2


@pytest.mark.parametrize("service", ["select", "discover"])
@pytest.mark.parametrize("reference_genes", [None, ["ACTB", "GAPDH", "RPLP0"]])
def test_ct_shift_changes_no_score(lab, service, reference_genes):
    case = "qpcr-ct-values"
    model = train(lab, case, "train_ct.csv", service, reference_genes=reference_genes)
    calls, shifted_calls = (
        model.classify(read_table(case, name)) for name in ("new_ct.csv", "new_ct_plus_1.csv")
    )
    assert_calls_correct(calls, case)
    assert list(shifted_calls["score"]) == pytest.approx(list(calls["score"]), abs=1e-9)
    assert {"ACTB", "GAPDH", "RPLP0"} <= set(model.reference_genes)
    assert set(reference_genes or ()).isdisjoint(model.gene_ids)


@pytest.mark.parametrize("divisor", [1, 100])
def test_percentages_are_not_rescaled(lab, divisor):
    values, labels = (
        read_table("percent-methylation", "methylation.tsv") / divisor,
        read_labels("percent-methylation"),
    )
    model = lab.select(values, labels, case="case", validate=False)
    assert model.record.findings.scale == "percent"
    assert sorted(model.gene_ids) == [f"cg900000{number:02}" for number in range(1, 21)]
    case_means = values.loc[labels == "case", model.gene_ids].mean()
    assert list(model.genes["mean_case"]) == pytest.approx(list(case_means))
    assert model.classify(values * (100 if divisor > 1 else 0.01))["call"].isna().all()


@pytest.mark.parametrize("service", ["select", "discover"])
@pytest.mark.slow
def test_protein_detected_only_in_cases_is_selected(lab, service, tmp_path):
    case = "case-only-protein"
    model = train(lab, case, "log2_intensities.tsv", service, validate=True, **FAST_VALIDATION)
    assert (model.gene_ids[0], model.verdict) == ("PROT001", "validated")
    values = read_table(case, "log2_intensities.tsv")
    assert_calls_correct(model.classify(values), case)
    assert_calls_correct(model.classify(values.fillna(0)), case)
    calls = model.classify(values.drop(columns="PROT001"))
    assert calls["call"].isna().all()
    assert calls["reason"].str.contains("PROT001").all()
    explanation = model.explain(values, "S02")
    assert explanation["contribution"].sum() == pytest.approx(model.classify(values).loc["S02", "score"])
    model.report(tmp_path / "report.html")
    assert "PROT001" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["affymetrix.tsv", "nanostring.tsv", "rnaseq.tsv"])
def test_control_probes_are_excluded(lab, name):
    model = train(lab, "control-probes-in-signature", name)
    assert not [gene for gene in model.gene_ids if gene.startswith(("AFFX-", "POS_", "NEG_", "ERCC-"))]
    assert any("excluded (4)" in note for note in model.notes)
    assert ("ERCC1" in model.gene_ids) == (name == "rnaseq.tsv")


@pytest.mark.parametrize("name", ["htseq.tsv", "star.tsv"])
def test_read_counters_in_dataframe_are_excluded(lab, name):
    case = "counters-in-dataframe"
    dataset = phenosift.read(CASES / case / name, CASES / case / "samples.csv")
    expected = lab.select(dataset, "label", case="case", validate=False).genes
    pd.testing.assert_frame_equal(train(lab, case, name).genes, expected)
    assert sorted(expected.index) == ["G001", "G002", "G003", "G004", "G005", "G028"]


@pytest.mark.parametrize("service", ["select", "discover"])
@pytest.mark.slow
def test_unnamed_replicates_do_not_validate_noise(lab, service):
    model = train(
        lab, "subject-column-not-used", "expression.tsv.gz", service, validate=True, **FAST_VALIDATION
    )
    assert model.verdict == "not_validated"
    subjects = pd.read_csv(CASES / "subject-column-not-used" / "samples.csv", index_col=0)["subject"]
    held_out = model.validation.held_out
    assert held_out.groupby(["repeat", held_out["sample"].map(subjects)])["fold"].nunique().max() == 1
