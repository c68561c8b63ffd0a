"""The two distributions, installed in new environments outside the checkout."""

import subprocess
import sys
import tomllib

import pytest

from tests.programs import ROOT, find_program
from tests.servers import ServerProcess

CLIENT_SCRIPT = """
import importlib.util, sys
import phenosift, phenosift.plots, phenosift.sklearn

assert not any(importlib.util.find_spec(name) for name in ("numba", "duckdb", "phenosift_server"))
data = phenosift.simulate(40, 200)
with phenosift.connect(server=sys.argv[1]) as lab:
    signature = lab.select(data, "outcome", case="relapse", repeats=1, permutations=19)
    catalog = lab.discover(data, "outcome", case="relapse", signature=signature, validate=False)
    for model in (signature, catalog):
        model.save("model.phenosift")
        model.report("report.html")
        model.export("tables", "xlsx")
        assert len(lab.load("model.phenosift").explain(data, "P001"))
estimator = phenosift.sklearn.SignatureClassifier(connection={"server": sys.argv[1]})
assert estimator.fit(data.expression, data.samples["outcome"]).score(data.expression, data.samples["outcome"]) > 0.9
try:
    phenosift.connect()
except phenosift.Error as error:
    print(error.reason)
"""


def run_command(*command, cwd):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def install_wheel(source, directory, extras=""):
    """Build a wheel from the source archive, as an index would, and install it with the newest libraries."""
    uv = find_program("uv")
    run_command(uv, "build", "--quiet", "--out-dir", directory / "dist", source, cwd=directory)
    run_command(uv, "venv", "--python", sys.executable, "env", cwd=directory)
    (wheel,) = directory.glob("dist/*.whl")
    run_command(uv, "pip", "install", "--python", "env", f"{wheel}{extras}", cwd=directory)
    return directory / "env/bin"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_demo_runs_from_a_wheel(tmp_path):
    result = run_command(install_wheel(ROOT, tmp_path) / "phenosift", "demo", cwd=tmp_path)
    assert "SIMULATED" in result.stdout
    for claim in ("Verdict", "Prediction", "Subgroups"):
        assert result.stdout.count(f"{claim}: validated") == 1
    assert result.stderr.count("once per installation") == 1
    assert (tmp_path / "phenosift-demo/catalog/report.html").is_file()


@pytest.mark.slow
def test_client_alone_works_against_a_server(tmp_path):
    python = install_wheel(ROOT / "clients/python", tmp_path, "[sklearn]") / "python"
    with ServerProcess(tmp_path / "workspace") as server:
        assert (
            run_command(python, "-c", CLIENT_SCRIPT, server.address, cwd=tmp_path).stdout
            == "NO_SERVER_PACKAGE\n"
        )


def test_full_package_has_all_client_dependencies():
    full, client = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (ROOT, ROOT / "clients/python")
    )
    assert set(client["dependencies"]) < set(full["dependencies"])
