"""Each option is passed to the function that uses it."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import phenosift
from phenosift.core import parameters
from phenosift.core.parameters.base import GeneIds

FAST_OPTIONS = ["--case", "relapse", "--no-validate"]


def format_flags(values):
    """Yield the command-line arguments for these keywords."""
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield f"--{flag}={','.join(value) if isinstance(value, list) else value}"


def make_overrides(group):
    """Return a valid value other than the default for each of the group's parameters."""
    values = {}
    for field, declaration in group.get_declarations():
        alternatives = [choice for choice in declaration.choices if choice != field.default]
        values_by_type = {bool: not field.default, int: 7, float: 0.25, GeneIds: ["A", "B"]}
        values[field.name] = alternatives[-1] if alternatives else values_by_type[field.type]
    return values


@pytest.fixture
def capture_keywords(monkeypatch):
    """A function that patches `owner.name` to record its keywords and raise."""

    def patch_function(owner, name):
        def record_and_fail(*_, **keywords):
            captured.update(keywords)
            raise phenosift.Error("stopped")

        captured = {}
        monkeypatch.setattr(owner, name, record_and_fail)
        return captured

    return patch_function


@pytest.mark.parametrize(
    ("command", "method"),
    [("select", parameters.SelectionParameters), ("discover", parameters.PatternParameters)],
)
def test_design_and_every_parameter_reach_the_sdk(
    run_cli, cohort_arguments, capture_keywords, command, method
):
    values = {"groups": "g", "batch": "b", "preset": "paper"} | make_overrides(method)
    values |= make_overrides(parameters.PreprocessingParameters) | make_overrides(
        parameters.ValidationParameters
    )
    captured = capture_keywords(phenosift.Lab, f"submit_{command}")
    run_cli(
        command,
        *cohort_arguments,
        "--case",
        "x",
        "--case",
        "y",
        "--control",
        "c",
        "--control",
        "d",
        *format_flags(values),
        status=1,
    )
    assert captured.items() >= (values | {"case": ["x", "y"], "control": ["c", "d"]}).items()


def test_every_parameter_of_enumeration_reaches_the_sdk(run_cli, cohort_arguments, capture_keywords):
    values, captured = (
        make_overrides(parameters.EnumerationParameters),
        capture_keywords(phenosift.Lab, "stream_patterns"),
    )
    run_cli("enumerate", "matrix.tsv", "--out", "all.parquet", *format_flags(values), status=1)
    assert captured == values


def test_every_reading_option_reaches_the_reader(run_cli, capture_keywords):
    names = inspect.signature(phenosift.read).parameters.keys() - {"path", "known_genes"}
    values, captured = {name: f"my {name}" for name in names}, capture_keywords(phenosift, "read")
    for command in ("inspect", "select", "discover"):
        captured.clear()
        run_cli(command, "matrix.tsv", *format_flags(values), status=1)
        assert {name: str(value) for name, value in captured.items()} == values


def test_every_connection_option_reaches_connect(run_cli, cohort_arguments, capture_keywords):
    names = ("workspace", "server", "selection", "patterns", "tls_ca", "tls_certificate", "tls_key")
    values, captured = (
        {name: f"my {name}" for name in names} | {"threads": "3"},
        capture_keywords(phenosift, "connect"),
    )
    run_cli("select", *cohort_arguments, *format_flags(values), status=1)
    assert {name: str(value) for name, value in captured.items()} == values


@pytest.mark.slow
def test_tables_are_written_to_the_requested_path_and_format(run_cli, cohort_arguments):
    location = ["--workspace", "study"]
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--out", "out", *location)
    run_cli("report", "out", "--out", "again", "--format", "parquet")
    genes = pd.read_parquet("again/genes.parquet")["gene"]
    pd.read_csv("matrix.tsv", sep="\t", index_col=0).T.to_csv("transposed.csv")
    run_cli("classify", "out", "transposed.csv", "--out", "calls.parquet", *location)
    run_cli("evaluate", "out", *cohort_arguments, "--out", "evaluated.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("evaluated.parquet"), pd.read_parquet("calls.parquet"))
    run_cli("explain", "out", "matrix.tsv", "--sample", "P002", "--out", "why.csv")
    assert set(pd.read_csv("why.csv")["gene"]) == set(genes)
    run_cli("scorings", "--sample", "P002", "--out", "scorings.xlsx", *location)
    record = dict(openpyxl.load_workbook("scorings.xlsx").active.iter_cols(values_only=True))
    assert (record["sample"], record["time"][-6:]) == ("P002", "+00:00")
    for kind in ("models", "datasets"):
        assert len(run_cli(kind, "list", "--json", *location).json[kind]) == 1
    assert run_cli("models", "aliases", "--json", *location).json == {"aliases": []}
    (finished,) = run_cli("runs", "list", "--json", *location).json["runs"]
    for command in (["models", "show", "out"], ["runs", "wait", finished["name"]]):
        assert [row["gene"] for row in run_cli(*command, "--json", *location).json["genes"]] == list(genes)


def test_unexpanded_tilde_gets_the_overwrite_check(run_cli, cohort_arguments, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("samples.tsv").write_text("user data")
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--out=~", reason="FOLDER_EXISTS")
    assert Path("samples.tsv").read_text() == "user data"


@pytest.mark.slow
def test_commands_import_only_what_they_need(run_cli, cohort_arguments):
    run_cli("select", *cohort_arguments, *FAST_OPTIONS, "--out", "out")
    script = (
        "import sys; from phenosift.cli import app\n"
        "for command in (['inspect', 'matrix.tsv', '--json'], ['report', 'out', '--out', 'again']):\n"
        "    app(command, standalone_mode=False)\n"
        "    print('has', *sorted({'grpc', 'scipy', 'matplotlib', 'numba', 'h5py'} & set(sys.modules)))"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[-2:] == ["has", "has grpc matplotlib scipy"]


@pytest.mark.slow
def test_ascii_terminal_gets_escape_sequences(cohort_arguments, tmp_path):
    command = [sys.executable, "-m", "phenosift", "inspect", tmp_path / "matrix.tsv"]
    assert b"samples \\xd7 " in subprocess.check_output(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )


@pytest.mark.parametrize("name", ["groups", "batch"])
def test_default_annotation_is_disabled_only_by_its_flag(run_cli, cohort_arguments, capture_keywords, name):
    captured = capture_keywords(phenosift.Lab, "submit_select")
    run_cli("select", *cohort_arguments, status=1)
    assert captured[name] is None
    run_cli("select", *cohort_arguments, f"--no-{name}", status=1)
    assert captured[name] is False
