"""Callers that have no Python and no Arrow."""

import json
import os
import shutil
import subprocess

import pytest

import phenosift
from tests.programs import ROOT, find_program
from tests.servers import ServerProcess

pytestmark = pytest.mark.slow
TOKEN = "a-token-for-this-test"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    directory, data = tmp_path_factory.mktemp("lab"), phenosift.simulate(40, 200)
    (directory / "tokens").write_text(f"lims administer {TOKEN}\n")
    with (
        ServerProcess(directory, "--tokens-file", directory / "tokens") as server,
        phenosift.connect(server=server.address, token=TOKEN) as lab,
    ):
        model = lab.select(data, "outcome", case="relapse", validate=False)
        lab.set_alias("relapse-panel", model)
        sample = data.expression.iloc[0]
        expected = model.classify(sample).iloc[0][["call", "score", "probability", "verdict"]].to_dict()
        yield server.address, sample, expected | {"modelHash": model.hash}


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_grpcurl_scores_through_reflection(deployment):
    address, sample, expected = deployment
    plain = {
        "genes": {"ids": list(sample.index)},
        "samples": [{"id": sample.name, "values": sample.tolist()}],
    }
    request = json.dumps({"model": "relapse-panel", "samples": {"plain": plain}})
    command = [
        find_program("grpcurl"),
        "-plaintext",
        "-H",
        f"authorization: Bearer {TOKEN}",
        "-d",
        "@",
        address,
    ]
    response = json.loads(run_command(*command, "phenosift.v1.ScoringService/Classify", input=request))
    response["modelHash"] = response.pop("model_hash")
    assert {key: (response | response["calls"][0]).get(key) for key in expected} == expected


def test_the_node_example_scores_with_only_the_proto_files(deployment, tmp_path):
    address, sample, expected = deployment
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    example = shutil.copytree(
        ROOT / "examples/node", tmp_path / "examples/node", ignore=lambda *_: ["node_modules"]
    )
    (example / "sample.json").write_text(json.dumps({"id": sample.name, "values": sample.to_dict()}))
    run_command(find_program("npm"), "ci", "--no-audit", "--no-fund", cwd=example)
    command = [find_program("node"), "classify.js", address, "relapse-panel", "sample.json"]
    assert (
        json.loads(run_command(*command, cwd=example, env=os.environ | {"PHENOSIFT_TOKEN": TOKEN}))
        == expected
    )


def test_the_contract_passes_buf_lint():
    assert run_command(find_program("buf"), "lint", cwd=ROOT / "proto") == ""
