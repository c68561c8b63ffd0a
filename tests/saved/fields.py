"""The names that workspaces and model files hold: protobuf fields as JSON, and the predictor's schema."""

from phenosift.core.schemas import MODEL_TABLES
from phenosift.v1.models_pb2 import Model
from phenosift.v1.runs_pb2 import Design
from phenosift_server.engine.model import stored_format  # noqa: F401 - declares the stored types
from phenosift_server.engine.schema import STORED_TYPES


def list_message_fields(messages):
    names = set()
    for field in (field for message in messages for field in message.fields):
        names.add(f"{field.full_name} {field.type}{' repeated' * field.is_repeated}")
        names |= list_message_fields([field.message_type]) if field.message_type else set()
    return names


def list_stored_fields():
    names = list_message_fields([Model.DESCRIPTOR, Design.DESCRIPTOR])
    names |= {
        f"predictor {tag}.{name}" for tag, _, attributes in STORED_TYPES.values() for name in attributes
    }
    return names | {
        f"table {table}.{field.name}" for table, schema in MODEL_TABLES.items() for field in schema
    }
