"""Parameters to and from their proto messages, which have the same names and fields."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.message import Message

from phenosift.core.errors import InvalidInput, format_list
from phenosift.core.parameters.base import Parameters
from phenosift.v1 import parameters_pb2

Group = TypeVar("Group", bound=Parameters)


def from_message(group: type[Group], preset: str, message: Message) -> Group:
    """Return the `group` of `preset`, overridden by the fields that are set in `message`."""
    overrides = {
        field.name: tuple(value) if field.is_repeated else value for field, value in message.ListFields()
    }
    return group.from_preset(preset or "default", **overrides)


def to_message(parameters: Parameters | None) -> Any:
    """Return the proto message of `parameters`, or None for None."""
    if parameters is None:
        return None
    return getattr(parameters_pb2, type(parameters).__name__)(**dataclasses.asdict(parameters))


def set_options(request: Message, options: Mapping[str, Any]) -> None:
    """Set each of `options` in the parameter message of `request` that declares it. None leaves it unset.

    Raises:
        InvalidInput: UNKNOWN_PARAMETER or PARAMETER_OUT_OF_RANGE.
    """
    messages_by_name = {
        name: getattr(request, group.name)
        for group in request.DESCRIPTOR.fields
        if group.message_type and group.message_type.file is parameters_pb2.DESCRIPTOR
        for name in group.message_type.fields_by_name
    }
    for name, value in options.items():
        if name not in messages_by_name:
            choices = difflib.get_close_matches(name, messages_by_name) or messages_by_name
            raise InvalidInput(
                f"Unknown parameter {name!r}. Did you mean one of {format_list(choices, 50)}?",
                "UNKNOWN_PARAMETER",
            )
        try:
            if value is not None:
                _set_field(messages_by_name[name], name, value)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"{name} cannot be {value!r}: {error}.", "PARAMETER_OUT_OF_RANGE") from None


def _set_field(message: Message, name: str, value: Any) -> None:
    if message.DESCRIPTOR.fields_by_name[name].is_repeated:
        gene_ids = [value] if isinstance(value, str) else value
        getattr(message, name).extend(str(gene_id).strip() for gene_id in gene_ids)
    else:
        setattr(message, name, value.item() if hasattr(value, "item") else value)
