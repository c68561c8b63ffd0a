import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from sklearn.metrics import roc_auc_score

FAST_OPTIONS = ["--case", "relapse", "--no-validate"]


@pytest.mark.slow
def test_run_writes_output_directory_and_classify_escapes_formulas(run_cli, cohort_arguments):
    result = run_cli(
        "select", *cohort_arguments, "--case", "relapse", "--repeats", 1, "--permutations", 19, "--out", "out"
    )
    assert "more like 'relapse' than 'remission'" in result.out
    assert "\x1b" not in result.out + result.err
    assert {"model.phenosift", "genes.tsv", "held_out.tsv", "report.html", "gene_sets.gmt"} <= set(
        os.listdir("out")
    )
    genes = {
        gene for line in Path("out/gene_sets.gmt").read_text().splitlines() for gene in line.split("\t")[2:]
    }
    assert genes == set(pd.read_csv("out/genes.tsv", sep="\t")["gene"])

    result = run_cli("classify", "out", "matrix.tsv")
    assert list(pd.read_csv(io.StringIO(result.out), sep="\t")["sample"][:2]) == ["'=1+1", "P002"]
    assert "Verdict: " in result.err
    run_cli("classify", "out", "matrix.tsv", "--out", "calls.xlsx")
    cell = openpyxl.load_workbook("calls.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert run_cli("evaluate", "out", *cohort_arguments, "--json").json["auc"] > 0.9
    assert {
        row["gene"]
        for row in run_cli("explain", "out", "matrix.tsv", "--sample", "=1+1", "--json").json["genes"]
    } == genes


@pytest.mark.slow
def test_second_run_replaces_only_generated_files(run_cli, cohort_arguments):
    run_cli("discover", *cohort_arguments, *FAST_OPTIONS, "--out", "out", "--format", "parquet")
    assert pd.read_parquet("out/patterns.parquet")["in_cover"].any()
    Path("out/notes.txt").touch()
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--out", "out", "--format", "xlsx")
    assert set(os.listdir("out")) - {".phenosift-results"} == {
        "model.phenosift",
        "tables.xlsx",
        "report.html",
        "gene_sets.gmt",
        "notes.txt",
        "earlier",
    }
    run_cli("report", "out", "--out", "again")
    assert Path("again/model.phenosift").read_bytes() == Path("out/model.phenosift").read_bytes()

    Path("samples.tsv").write_text("user data")
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--out", ".", reason="FOLDER_EXISTS")
    run_cli("demo", "--out", ".", reason="FOLDER_EXISTS")
    assert Path("samples.tsv").read_text() == "user data"
    Path("again/genes.tsv").write_text("annotated since")
    assert "genes.tsv" in run_cli("report", "out", "--out", "again", reason="FOLDER_EXISTS").err


@pytest.mark.slow
def test_location_flag_overrides_all_location_variables(run_cli, cohort_arguments, monkeypatch):
    monkeypatch.setenv("PHENOSIFT_SELECTION", "not an address")
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--workspace", "study")
    assert "not an address" in run_cli("runs", "list", reason="BAD_ADDRESS").err


@pytest.mark.slow
def test_workspace_stores_runs_models_and_scorings(run_cli, cohort_arguments, monkeypatch):
    monkeypatch.setenv("PHENOSIFT_WORKSPACE", "study")
    first = run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--json").json
    run_cli("models", "alias", "panel", first["name"])
    second = run_cli("discover", *cohort_arguments, *FAST_OPTIONS, "--signature", "panel", "--json").json
    assert second["specification"]["signature"] == first["name"]
    assert [row["name"] for row in run_cli("runs", "list", "--json").json["runs"]] == [
        second["run"],
        first["run"],
    ]
    assert run_cli("runs", "show", first["run"], "--json").json["state"] == "succeeded"
    assert "already succeeded" in run_cli("runs", "cancel", first["run"]).out
    assert run_cli("runs", "wait", second["run"]).out == run_cli("models", "show", second["hash"]).out

    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--max-genes", 5, "--out", "small")
    run_cli("models", "alias", "panel", "small/model.phenosift")
    assert first["name"] in run_cli("models", "revert", "panel").out
    assert run_cli("classify", "panel", "matrix.tsv", "--json").json["model"] == first["name"]
    assert len(run_cli("scorings", "--sample", "P002", "--json").json["scorings"]) == 1
    for span in (["--since", "2999-01-01"], ["--before", "2001-01-01"]):
        assert run_cli("scorings", *span, "--json").json["scorings"] == []
    run_cli("scorings", "--sample", "P002", "--delete", "--out", "a.tsv", reason="BAD_OPTION")
    assert (
        "Deleted 1 in selection and 0 in patterns." in run_cli("scorings", "--sample", "P002", "--delete").err
    )
    assert first["name"] in run_cli("models", "aliases").out

    run_cli("models", "unalias", "panel")
    run_cli("runs", "delete", second["run"])
    run_cli("models", "delete", second["name"])
    run_cli("datasets", "delete", second["specification"]["dataset"])
    assert "patterns/" not in run_cli("models", "list").out + run_cli("datasets", "list").out
    assert run_cli("models", "import", "phenosift-results/model.phenosift").out.strip() == second["name"]


def test_enumerate_writes_parquet(run_cli, cohort_arguments):
    count = run_cli(
        "enumerate", "matrix.tsv", "--delta", 0.2, "--min-genes", 5, "--out", "all.parquet", "--json"
    ).json["patterns"]
    table = pyarrow.parquet.read_table("all.parquet")
    assert len(table) == count > 0
    assert min(map(len, table["genes"].to_pylist())) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["select", "absent.tsv"], "FILE_NOT_FOUND"),
        (["select", "matrix.tsv"], "UNKNOWN_COLUMN"),
        (["classify", "sheet.csv", "matrix.tsv"], "DAMAGED_MODEL"),
        (["runs", "list"], "NO_WORKSPACE"),
        (["runs", "list", "--workspace", "absent"], "NO_WORKSPACE"),
        (["runs", "list", "--server", "localhost"], "BAD_ADDRESS"),
    ],
)
def test_error_has_a_reason_and_writes_no_file(run_cli, cohort_arguments, arguments, reason):
    error = run_cli(*arguments, "--json", status=1).json["error"]
    assert error["reason"] == reason
    assert error["message"] in run_cli(*arguments, status=1).err
    assert set(os.listdir()) == {"matrix.tsv", "sheet.csv"}


@pytest.mark.slow
def test_help_imports_no_heavy_library():
    script = (
        "import sys, phenosift.cli; print({'pandas', 'numpy', 'grpc', 'pyarrow', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.slow
def test_reference_genes_normalize_training_and_scoring(run_cli, cohort_arguments):
    options = [*FAST_OPTIONS, "--reference-genes", "G0001,G0002", "--reference-genes", "G0003", "--json"]
    findings = run_cli("select", *cohort_arguments, *options).json["findings"]
    assert findings["reference_genes"] == ["G0001", "G0002", "G0003"]
    panel_genes = findings["contrasts"][0]["genes"] + findings["reference_genes"]
    (pd.read_csv("matrix.tsv", sep="\t", index_col=0).loc[panel_genes] + 2).to_csv("panel.csv")
    expected, actual = (
        [row["score"] for row in run_cli("classify", "phenosift-results", path, "--json").json["calls"]]
        for path in ("matrix.tsv", "panel.csv")
    )
    assert None not in expected
    assert actual == pytest.approx(expected)


@pytest.mark.slow
def test_evaluate_reports_auc_of_scores_and_fails_if_no_gene_matches(run_cli, cohort_arguments):
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--out", "out")
    matrix = pd.read_csv("matrix.tsv", sep="\t", index_col=0)
    matrix.iloc[:, :10] += np.random.default_rng(0).normal(0, 3, (200, 10))
    (matrix + np.random.default_rng(1).normal(0, 0.3, matrix.shape)).to_csv("matrix.tsv", sep="\t")
    metrics = run_cli("evaluate", "out", *cohort_arguments, "--json").json
    calls = pd.DataFrame(metrics["calls"])
    is_case = pd.read_csv("sheet.csv")["outcome"] == "relapse"
    assert metrics["declined"] == calls["call"].isna().mean() > 0
    assert metrics["auc"] == pytest.approx(roc_auc_score(is_case, calls["score"]))
    summary = run_cli("evaluate", "out", *cohort_arguments).out
    assert re.search(rf"AUC {metrics['auc']:.2f} \([^)]*\), declined {metrics['declined']:.0%}", summary)

    matrix.rename(index="other-{}".format).to_csv("matrix.tsv", sep="\t")
    assert run_cli("evaluate", "out", *cohort_arguments, reason="NOTHING_SCORED").out == ""


@pytest.mark.slow
def test_confounded_batch_column_prevents_validation_unless_disabled(run_cli, cohort_arguments):
    sheet = pd.read_csv("sheet.csv")
    sheet["Plate ID"] = sheet["outcome"].map({"relapse": "P1", "remission": "P2"})
    sheet.to_csv("sheet.csv", index=False)
    command = [
        "select",
        *cohort_arguments,
        "--case",
        "relapse",
        "--repeats",
        1,
        "--permutations",
        19,
        "--json",
    ]
    assert run_cli(*command).json["verdict"] == "not_validated"
    assert run_cli(*command, "--no-batch").json["verdict"] == "validated"
    run_cli(*command, "--no-batch", "--batch", "Plate ID", reason="BAD_OPTION")
