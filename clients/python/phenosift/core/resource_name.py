"""The names of datasets, runs and models: `{service}/{collection}/{id}`."""

from dataclasses import dataclass
from typing import Literal, Self, cast, get_args

from phenosift.core.errors import InvalidInput, format_list

Collection = Literal["datasets", "runs", "models"]


@dataclass(frozen=True)
class ResourceName:
    """A parsed name; `str` formats it. The id of a model is its hash or an alias."""

    service: str
    collection: Collection
    resource_id: str

    @classmethod
    def parse(cls, name: str) -> Self:
        """Parse a full name.

        Raises:
            InvalidInput: `name` does not have the form `{service}/{collection}/{id}`.
        """
        parts = name.split("/")
        if len(parts) != 3 or not all(parts) or parts[1] not in get_args(Collection):
            raise InvalidInput(
                f"{format_list([name])} is not the full name of a run, model or dataset.", "BAD_NAME"
            )
        return cls(parts[0], cast(Collection, parts[1]), parts[2])

    def __str__(self) -> str:
        return f"{self.service}/{self.collection}/{self.resource_id}"
