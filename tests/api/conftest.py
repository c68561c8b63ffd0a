import pytest

import phenosift


@pytest.fixture(scope="session")
def data():
    return phenosift.simulate(40, 200)


@pytest.fixture(scope="session")
def model_file(data):
    with phenosift.connect() as lab:
        return lab.select(data, "outcome", case="relapse", repeats=1, permutations=19).file.data
