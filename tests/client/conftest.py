"""Every SDK test runs against services in this process, and against two server processes."""

import pytest

import phenosift
from tests.servers import ServerProcess


@pytest.fixture(scope="session", params=["embedded", pytest.param("served", marks=pytest.mark.slow)])
def lab(request, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    if request.param == "embedded":
        with phenosift.connect(workspace) as lab:
            yield lab
        return
    with (
        ServerProcess(workspace, "selection") as selection,
        ServerProcess(workspace, "patterns", "--selection", selection.address) as patterns,
        phenosift.connect(selection=selection.address, patterns=patterns.address) as lab,
    ):
        yield lab


@pytest.fixture(scope="session")
def data():
    return phenosift.simulate(60, 300)


@pytest.fixture(scope="session")
def signature(lab, data):
    return lab.select(data, "outcome", case="relapse", repeats=1, permutations=19)


@pytest.fixture(scope="session")
def catalog(lab, data):
    return lab.discover(data, "outcome", case="relapse", repeats=1, permutations=19)


@pytest.fixture(params=["signature", "catalog"])
def model(request, lab):
    return request.getfixturevalue(request.param)
