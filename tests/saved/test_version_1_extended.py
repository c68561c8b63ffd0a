"""Models, a workspace and a backup saved by release 0.1.0 open unchanged and give the same results."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import phenosift

ARCHIVE = Path(__file__).with_name("version-1-extended.zip")
MANIFEST = json.loads(zipfile.Path(ARCHIVE, "manifest.json").read_text())
ALIASES = list(MANIFEST["models"])
# By alias: a sample that release 0.1.0 called, and that lacks too many genes to impute. Its scores are unchanged.
NEWLY_DECLINED = {"several-classes-catalog": "missing-two-genes"}


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version-1-extended")
    shutil.unpack_archive(ARCHIVE, directory)
    return directory


@pytest.fixture(scope="module")
def workspace_lab(saved_directory):
    with phenosift.connect(saved_directory / "workspace") as lab:
        yield lab


@pytest.fixture(scope="module")
def fresh_lab():
    with phenosift.connect() as lab:
        yield lab


def assert_columns_match(frame, expected_columns):
    frame = frame.reset_index().astype(object)
    frame = frame.where(frame.notna(), None)
    for name, expected_values in expected_columns.items():
        if name == "reason":  # prose; a missing `call` shows that a sample was declined
            continue
        expected = [
            pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value
            for value in expected_values
        ]
        assert list(frame[name]) == expected, name


def assert_model_unchanged(model, alias, saved_directory, tmp_path):
    entry = MANIFEST["models"][alias]
    assert model.hash == entry["hash"]
    saved_path = tmp_path / "saved.phenosift"
    model.save(saved_path)
    assert saved_path.read_bytes() == (saved_directory / "models" / f"{alias}.phenosift").read_bytes()

    samples_path = saved_directory / "samples" / f"{entry['cohort']}.csv"
    new_samples = pd.read_csv(samples_path, index_col="sample", float_precision="round_trip")
    expected = json.loads((saved_directory / "expected" / f"{alias}.json").read_text())
    if alias in NEWLY_DECLINED:
        row = expected["calls"]["sample"].index(NEWLY_DECLINED[alias])
        for name, values in expected["calls"].items():
            if name.startswith(("call", "probability")):
                values[row] = None
    assert_columns_match(model.classify(new_samples), expected["calls"])
    for sample, expected_explanation in expected["explanations"].items():
        assert_columns_match(model.explain(new_samples, sample), expected_explanation)


@pytest.mark.parametrize("alias", ALIASES)
def test_workspace_model_is_unchanged(alias, workspace_lab, saved_directory, tmp_path):
    assert_model_unchanged(workspace_lab.model(alias), alias, saved_directory, tmp_path)


@pytest.mark.parametrize("alias", ALIASES)
def test_model_file_is_unchanged(alias, fresh_lab, saved_directory, tmp_path):
    model = fresh_lab.load(saved_directory / "models" / f"{alias}.phenosift")
    assert_model_unchanged(model, alias, saved_directory, tmp_path)


@pytest.mark.parametrize("alias", ALIASES)
@pytest.mark.slow
def test_model_file_writes_report(alias, fresh_lab, saved_directory, tmp_path):
    model = fresh_lab.load(saved_directory / "models" / f"{alias}.phenosift")
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert model.hash in page
    assert model.gene_ids[0] in page
    assert ("Subgroups: " in page) == isinstance(model, phenosift.Catalog)


@pytest.mark.slow
def test_workspace_delivers_journal_records_and_resumes_runs(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    with phenosift.connect(tmp_path / "workspace") as lab:
        undelivered = lab.scorings("undelivered")
        assert set(undelivered["model"]) == {lab.model("lda").name, lab.model("catalog").name}
        assert len(lab.scorings()) == MANIFEST["delivered_scoring_count"] + 2
        for run_name in MANIFEST["unfinished_runs"]:
            assert lab.run(run_name).result().verdict == "validated"
        assert list(lab.runs()["state"]) == ["succeeded"] * (len(ALIASES) + 2)
        assert len(lab.aliases()) == len(ALIASES)
        assert {len(lab.dataset(name)) for name in lab.datasets()["name"]} == {45}


@pytest.mark.slow
def test_restored_backup_is_unchanged(saved_directory, tmp_path):
    workspace = tmp_path / "restored"
    arguments = ["restore", saved_directory / "backup", "--workspace", workspace]
    subprocess.run([sys.executable, "-m", "phenosift", *arguments], check=True)
    with phenosift.connect(workspace) as lab:
        assert len(lab.scorings()) == MANIFEST["backup_scoring_count"]
        assert len(lab.aliases()) == len(MANIFEST["backup_aliases"])
        for alias in MANIFEST["backup_aliases"]:
            assert_model_unchanged(lab.model(alias), alias, saved_directory, tmp_path)
