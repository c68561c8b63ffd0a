"""The published results, through the commands."""

import pytest

from tests.published import TABLE_1

pytestmark = pytest.mark.slow


def test_golub_response_gives_the_twelve_genes_and_declines_60_and_66(run_cli, public_data):
    matrix, sheet = public_data / "golub/expression.parquet", public_data / "golub/samples.csv"
    design = ["--label", "response", "--case", "Failure", "--control", "Success", "--preset", "paper"]
    result = run_cli("select", matrix, "--samples", sheet, *design, "--out", "out", "--json").json
    assert {row["gene"]: row["statistic"] for row in result["genes"]} == pytest.approx(TABLE_1, abs=1e-6)
    assert result["verdict"] == "not_validated"

    rows = [line.split(",") for line in sheet.read_text().splitlines()[1:]]
    unknown = {row[0] for row in rows if row[1] == "AML" and not row[4]}
    calls = run_cli("classify", "out/model.phenosift", matrix, "--json").json["calls"]
    assert len(unknown) == 10
    assert {row["sample"]: row["call"] for row in calls if row["sample"] in unknown} == {
        sample: None if sample in ("60", "66") else "Success" for sample in unknown
    }


def test_gct_with_cls_trains_and_res_file_is_classified(run_cli, public_data):
    directory = public_data / "formats"
    run_cli(
        "select",
        directory / "all_aml_train.gct",
        "--samples",
        directory / "all_aml_train.cls",
        "--case",
        "AML",
        "--out",
        "out",
    )
    calls = run_cli("classify", "out/model.phenosift", directory / "all_aml_test.res", "--json").json["calls"]
    assert (
        sum(row["call"] != truth for row, truth in zip(calls, ["ALL"] * 21 + ["AML"] * 14, strict=True)) <= 2
    )


def test_geo_series_needs_no_sample_sheet(run_cli, public_data):
    series = public_data / "formats/GSE285754_series_matrix.txt.gz"
    labels = {
        label["column"]: label["counts"] for label in run_cli("inspect", series, "--json").json["labels"]
    }
    case = max(labels["ev treatment"], key=labels["ev treatment"].get)
    result = run_cli("select", series, "--label", "ev treatment", "--case", case, "--json").json
    assert result["findings"]["contrasts"][0]["case_count"] == labels["ev treatment"][case]
