"""Convert protobuf messages and Arrow tables to plain values and DataFrames."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
from google.protobuf.message import Message


def get_scalar_fields(message: Message) -> dict[str, Any]:
    """Return the fields of `message` that are not messages, by name, with None for those that are unset."""
    values = {}
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            is_unset = field.has_presence and not message.HasField(field.name)
            values[field.name] = None if is_unset else getattr(message, field.name)
    return values


def convert_messages(messages: Iterable[Message], schema: pa.Schema) -> pd.DataFrame:
    """Return a DataFrame with a row for each of `messages` and the columns of `schema`."""
    return convert_table(pa.Table.from_pylist(list(map(get_scalar_fields, messages)), schema))


def convert_table(table: pa.Table) -> pd.DataFrame:
    """Return `table` as a DataFrame, with list cells as Python lists and `pattern` as a nullable integer."""
    frame: pd.DataFrame = table.to_pandas()
    for column in table.schema:
        if pa.types.is_list(column.type):
            frame[column.name] = pd.Series(table[column.name].to_pylist(), dtype=object)
    if "pattern" in frame:
        frame["pattern"] = frame["pattern"].astype("Int64")
    return frame
