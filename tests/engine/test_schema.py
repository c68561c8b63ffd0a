"""A stored predictor has exactly the fields of its format."""

import numpy as np
import pytest

from phenosift_server.engine import schema
from phenosift_server.engine.decision.calibration import Calibration
from phenosift_server.engine.model.stored_format import decode_predictor
from phenosift_server.engine.serialization import encode
from tests.engine.cohorts import simulate_cohort, train_model


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.pop("empty_reason"),
        lambda model: model.update(unknown_field=1),
        lambda model: model.update(type="Unknown"),
        lambda model: model.update(alpha="0.05"),
        lambda model: model.update(genes=np.zeros(3)),
        lambda model: model.update(classifier=model["imputer"]),
    ],
    ids=["missing field", "unknown field", "unknown tag", "scalar type", "array type", "record type"],
)
def test_document_that_departs_from_the_schema_is_refused(change):
    document = schema.to_document(train_model(*simulate_cohort(), validate=False).predictor)
    assert decode_predictor(encode(document)).contrasts
    change(document["contrasts"][0]["model"])
    with pytest.raises(ValueError, match=r"Signature|Unknown"):
        decode_predictor(encode(document))


def test_declaration_must_name_every_attribute():
    with pytest.raises(TypeError, match="Calibration"):
        schema.declare_stored_type("Calibration", Calibration, "slope intercept")
