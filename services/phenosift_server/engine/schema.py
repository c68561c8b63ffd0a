"""Maps records to the tags and field names of the model format, so that renaming code changes no stored file."""

import types
import typing
from functools import cache
from typing import Any, Literal

import numpy as np

from phenosift_server.engine.types import Record

Document = dict[str, Any]


class StoredType(typing.NamedTuple):
    """How one class is stored."""

    tag: str
    record_class: type[Record]
    attributes: dict[str, str]  # by stored field name


STORED_TYPES: dict[str, StoredType] = {}
_BY_CLASS: dict[type, StoredType] = {}


def declare_stored_type(tag: str, record_class: type[Record], fields: str) -> None:
    """Add a class to the model format. Changing a declaration takes a new format version and a migration.

    Args:
        tag: The value of the stored field `type`.
        record_class: The class to store.
        fields: Every stored field, separated by spaces: `name`, or `name:attribute` where the two differ.

    Raises:
        TypeError: The attributes are not exactly those of `record_class`.
    """
    attributes = {field.partition(":")[0]: field.rpartition(":")[2] for field in fields.split()}
    if sorted(attributes.values()) != sorted(record_class.__struct_fields__):
        raise TypeError(f"The stored fields of {tag} do not match the attributes of {record_class.__name__}.")
    STORED_TYPES[tag] = _BY_CLASS[record_class] = StoredType(tag, record_class, attributes)


def to_document(value: Any) -> Any:
    """Return `value` with each record replaced by a map of its stored fields."""
    if isinstance(value, tuple):
        return [to_document(element) for element in value]
    if not isinstance(value, Record):
        return value
    tag, _, attributes = _BY_CLASS[type(value)]
    return {"type": tag} | {
        name: to_document(getattr(value, attribute)) for name, attribute in attributes.items()
    }


def from_document(document: Any) -> Any:
    """Invert `to_document`.

    Raises:
        ValueError: A tag is unknown, or a field is missing, unknown or of the wrong type.
    """
    if isinstance(document, list):
        return tuple(from_document(element) for element in document)
    if not isinstance(document, dict):
        return document
    if (stored_type := STORED_TYPES.get(str(document.get("type")))) is None:
        raise ValueError(f"unknown type {document.get('type')!r}")
    tag, record_class, attributes = stored_type
    if mismatched_names := document.keys() ^ {"type", *attributes}:
        raise ValueError(f"{tag} has missing or unknown fields: {sorted(map(str, mismatched_names))}")
    values = {attribute: from_document(document[name]) for name, attribute in attributes.items()}
    for name, attribute in attributes.items():
        if not _has_type(values[attribute], _get_annotations(record_class)[attribute]):
            raise ValueError(f"{tag}.{name} has the wrong type")
    return record_class(**values)


_get_annotations = cache(typing.get_type_hints)


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is np.ndarray:
        return isinstance(value, np.ndarray) and value.dtype == typing.get_args(arguments[1])[0]
    if origin is tuple:
        is_variadic = arguments[-1] is Ellipsis
        has_length = isinstance(value, tuple) and (is_variadic or len(value) == len(arguments))
        if has_length and arguments[0] is str:  # gene ids, of which there may be millions
            return set(map(type, value)) <= {str}
        return has_length and all(_has_type(element, arguments[0]) for element in value)
    return isinstance(value, (int, float) if annotation is float else annotation)
