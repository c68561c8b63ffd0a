"""Which files a command may overwrite, and which it preserves."""

import os
import shutil
import signal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import phenosift
from phenosift.cli import output_directory
from phenosift.client.export import write_table

FAST_OPTIONS = ["--case", "relapse", "--no-validate"]


@pytest.fixture(scope="module")
def saved_models(tmp_path_factory, workspace):
    """The files of a signature, a catalog and a model of several classes, and their hashes."""
    directory, data = tmp_path_factory.mktemp("models"), phenosift.simulate(40, 200)
    classes = data.samples["outcome"].map({"relapse": "a/b", "remission": "a b"})
    classes.iloc[::3] = "../c"
    with phenosift.connect(workspace) as lab:
        models = {
            "a": lab.select(data, "outcome", case="relapse", max_genes=5, repeats=1, permutations=2),
            "b": lab.discover(data, "outcome", case="relapse", validate=False),
            "several": lab.select(data, classes, case=["a/b", "a b"], max_genes=3, validate=False),
        }
    for name, model in models.items():
        model.save(directory / f"{name}.phenosift")
    return directory, {name: model.hash for name, model in models.items()}


@pytest.fixture
def hashes(saved_models, tmp_path):
    shutil.copytree(saved_models[0], tmp_path, dirs_exist_ok=True)
    return saved_models[1]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A workspace that is held open, so that commands need not start its services."""
    with phenosift.connect(directory := tmp_path_factory.mktemp("study")):
        yield str(directory)


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_directory_does_not_shadow_alias(run_cli, cohort_arguments, hashes, workspace, monkeypatch):
    monkeypatch.setenv("PHENOSIFT_WORKSPACE", workspace)
    run_cli("report", "a.phenosift", "--out", "panel")
    run_cli("models", "alias", "panel", "b.phenosift")
    for command in (["classify", "panel", "matrix.tsv"], ["models", "show", "panel"]):
        assert "patterns/models/panel" in run_cli(*command, reason="AMBIGUOUS_MODEL").err
    assert run_cli("models", "show", "./panel", "--json").json["hash"] == hashes["a"]
    assert run_cli("models", "show", "patterns/models/panel", "--json").json["hash"] == hashes["b"]
    run_cli("report", "b.phenosift", "--out", "panel")
    assert run_cli("classify", "panel", "matrix.tsv", "--json").json["model_hash"] == hashes["b"]


@pytest.mark.slow
def test_other_model_is_archived_and_same_model_is_replaced(run_cli, cohort_arguments, hashes, workspace):
    run_cli("report", "a.phenosift", "--out", "out")
    first = read_files("out")
    stderr = run_cli(
        "discover",
        *cohort_arguments,
        *FAST_OPTIONS,
        "--signature",
        "out",
        "--out",
        "out",
        "--workspace",
        workspace,
    ).err
    (earlier,) = Path("out/earlier").iterdir()
    assert f"to {earlier}" in stderr
    assert read_files(earlier) == first
    assert "Moved" not in run_cli("report", "out", "--out", "out", "--format", "parquet").err
    assert not list(Path("out").glob("*.tsv"))
    assert list(Path("out/earlier").iterdir()) == [earlier]


def test_keep_existing_preserves_files_of_the_same_model(run_cli):
    publish_model("a", "xy")
    output_directory.publish_files(
        Path("out"),
        "a" * 64,
        lambda draft: [(draft / name).write_text("new") for name in "yz"],
        keep_existing=True,
    )
    assert read_files("out") == {"x": b"a", "y": b"a", "z": b"new"}


def publish_model(model, names="xyz", on_write=lambda: None):
    def write(draft):
        for name in names:
            (draft / name).write_text(model)
        on_write()

    output_directory.publish_files(Path("out"), model * 64, write)


def test_modified_files_are_never_overwritten(run_cli):
    for model in "abab":
        publish_model(model)
    assert sorted(os.listdir("out/earlier")) == ["a" * 12, "b" * 12]
    Path("out/earlier", "b" * 12, "x").write_text("notes")
    publish_model("a", on_write=lambda: Path("out/y").write_text("saved during the run"))
    archived = {path.read_text() for path in Path("out/earlier").glob("*/[xy]")}
    assert archived == {"a", "b", "notes", "saved during the run"}
    assert read_files("out") == dict.fromkeys("xyz", b"a")


def test_sigint_leaves_the_complete_files_of_one_model(run_cli, hashes, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    run_cli("report", "a.phenosift", "--out", "results")
    before = read_files("results")
    with monkeypatch.context() as patch:
        patch.setattr(phenosift.Model, "report", interrupt)
        run_cli("report", "b.phenosift", "--out", "results", status=130)
    assert read_files("results") == before
    assert not list(Path("results").glob(".draft*"))

    def interrupt_and_move(*arguments, move=output_directory._move_files):
        signal.raise_signal(signal.SIGINT)
        move(*arguments)

    publish_model("a")
    monkeypatch.setattr(output_directory, "_move_files", interrupt_and_move)
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            publish_model("b")
    finally:
        signal.signal(signal.SIGINT, original_handler)
    assert read_files("out") == dict.fromkeys("xyz", b"b")


@pytest.mark.parametrize("move_count", range(8))
def test_killed_swap_leaves_one_model_and_allows_retry(run_cli, monkeypatch, move_count):
    def replace_or_exit(source, target, remaining=iter(range(move_count)), replace=Path.replace):  # noqa: B008
        if next(remaining, None) is None:
            raise SystemExit
        return replace(source, target)

    publish_model("a")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", replace_or_exit)
        publish_model("b")
    assert len(set(read_files("out").values())) <= 1
    assert not output_directory.find_user_files(Path("out"), "xyz")
    publish_model("b")
    assert read_files("out") == dict.fromkeys("xyz", b"b")
    assert read_files(Path("out/earlier", "a" * 12)) == dict.fromkeys("xyz", b"a")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "out"),
    [
        (["classify", "several.phenosift", "matrix.tsv"], "calls.csv"),
        (
            ["evaluate", "b.phenosift", "matrix.tsv", "--samples", "sheet.csv", "--label", "outcome"],
            "calls.xlsx",
        ),
        (["explain", "b.phenosift", "matrix.tsv", "--sample", "P002"], "why.tsv"),
        (["enumerate", "matrix.tsv", "--delta", 0.01], "all.parquet"),
        (["scorings"], "scorings.tsv"),
    ],
)
def test_table_replaces_only_its_own_kind(
    run_cli, cohort_arguments, hashes, workspace, monkeypatch, command, out
):
    monkeypatch.setenv("PHENOSIFT_WORKSPACE", workspace)
    Path(out).touch()
    run_cli(*command, "--out", out)
    run_cli(*command, "--out", out)
    if out.endswith("xlsx"):
        workbook = openpyxl.load_workbook(out)
        workbook.create_sheet().append(["my notes"])
        workbook.save(out)
    elif out.endswith("csv"):
        Path(out).write_text(Path(out).read_text().replace("\n", ",comment\n"))
    else:
        write_table(phenosift.simulate(40, 200).samples, Path(out))
    for user_bytes in (Path(out).read_bytes(), b"\xff not a table"):
        Path(out).write_bytes(user_bytes)
        run_cli(*command, "--out", out, reason="FILE_EXISTS")
        assert Path(out).read_bytes() == user_bytes


def test_demo_does_not_overwrite_edited_file(run_cli, monkeypatch):
    def fail_to_connect():
        raise phenosift.Error("stopped", "CONNECT_CALLED")

    small = phenosift.simulate(180, 200)
    monkeypatch.setattr(phenosift, "simulate", lambda _: small)
    monkeypatch.setattr(phenosift, "connect", fail_to_connect)
    for _ in range(2):
        run_cli("demo", reason="CONNECT_CALLED")
    Path("phenosift-demo/samples.csv").write_text("edited")
    assert "samples.csv" in run_cli("demo", reason="FILE_EXISTS").err
    assert Path("phenosift-demo/samples.csv").read_text() == "edited"


@pytest.mark.slow
def test_figures_follow_the_overwrite_rules(run_cli, cohort_arguments, hashes, monkeypatch):
    def list_stems(directory, format):
        return {path.stem for path in Path(directory).glob(f"*.{format}")}

    for command in ("select", "discover"):
        run_cli(command, *cohort_arguments, "--figures", "jpg", reason="UNKNOWN_FORMAT")
    run_cli("report", "a.phenosift", "--out", "out", "--figures", "svg")
    signature_plots = {
        "heatmap",
        "placement",
        "jackknife",
        "roc",
        "scores",
        "error_rates",
        "permutation_null",
    }
    assert list_stems("out", "svg") == signature_plots
    top_gene = pd.read_csv("out/genes.tsv", sep="\t")["gene"][0]
    assert f"{top_gene}</text>" in Path("out/heatmap.svg").read_text()

    run_cli("report", "b.phenosift", "--out", "out", "--figures", "png")
    cover = pd.read_csv("out/patterns.tsv", sep="\t").query("in_cover")["pattern"]
    assert list_stems("out", "png") == {"heatmap", "cover", *(f"intervals-{number}" for number in cover)}
    assert (list_stems("out", "svg"), list_stems(Path("out/earlier", hashes["a"][:12]), "svg")) == (
        set(),
        signature_plots,
    )
    Path("out/intervals-1.png").write_text("retouched")
    assert (
        "intervals-1.png"
        in run_cli("report", "out", "--out", "out", "--figures", "png", reason="FOLDER_EXISTS").err
    )

    run_cli("report", "several.phenosift", "--out", "several", "--figures", "pdf")
    assert {"placement-1-a_b", "placement-2-a_b"} < list_stems("several", "pdf")
    assert b"/FontFile2" in Path("several/heatmap.pdf").read_bytes()
