import pytest

import phenosift


@pytest.fixture(scope="session")
def data():
    return phenosift.simulate(40, 200)
