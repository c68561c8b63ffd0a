import pytest

from phenosift.core.resource_name import ResourceName
from tests.readers.support import raises_reason


def test_name_round_trips():
    name = ResourceName.parse("patterns/models/panel")
    assert (name.service, name.collection, name.resource_id) == ("patterns", "models", "panel")
    assert str(name) == "patterns/models/panel"


@pytest.mark.parametrize("name", ["", "panel", "patterns/models/", "patterns/genes/x", "patterns/models/a/b"])
def test_malformed_name_is_rejected(name):
    with raises_reason("BAD_NAME"):
        ResourceName.parse(name)
