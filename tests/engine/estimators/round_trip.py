"""Passes a fitted model through the stored model format."""

import phenosift_server.engine.model.stored_format  # noqa: F401 (declares the stored types)
from phenosift_server.engine.schema import from_document, to_document
from phenosift_server.engine.serialization import decode, encode


def store_and_load(model):
    return from_document(decode(encode(to_document(model)), dict))
