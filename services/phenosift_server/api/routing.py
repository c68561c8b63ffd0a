"""Routing a request to one of a server's services. Every resource name starts with its service."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from phenosift.core.errors import InvalidInput, NotFound, format_list
from phenosift.core.resource_name import ResourceName

T = TypeVar("T")


def try_parse_name(name: str) -> ResourceName | None:
    """Return the parsed `name`, or None if it is a bare alias or malformed."""
    try:
        return ResourceName.parse(name) if "/" in name else None
    except InvalidInput:
        return None


class Routes(Generic[T]):
    """One object for each service, such as its state or a channel to it."""

    def __init__(self, services: Mapping[str, T]) -> None:
        self._services = services

    def __iter__(self) -> Iterator[T]:
        return iter(self._services.values())

    def get_by_parent(self, parent: str) -> T:
        """Return the service that a request's `parent` field names. It may be empty if there is only one.

        Raises:
            InvalidInput: This server has no such service.
        """
        if not parent and len(self._services) == 1:
            return next(iter(self))
        if parent not in self._services:
            raise InvalidInput(
                f"parent is {format_list([parent])}, and this server has {format_list(self._services)}.",
                "WRONG_SERVICE",
            )
        return self._services[parent]

    def get_owner(self, name: str) -> T:
        """Return the service that owns the resource `name`. A malformed name goes to the first, which lacks it.

        Raises:
            NotFound: This server has no such service.
        """
        parsed_name = try_parse_name(name)
        if parsed_name is None:
            return next(iter(self))
        if service := self._services.get(parsed_name.service):
            return service
        raise NotFound(
            f"There is no {format_list([name])} here: names on this server start with {format_list(self._services)}.",
            "WRONG_SERVICE",
        )

    def list_candidate_names(self, name_or_alias: str) -> list[str]:
        """Return a model's full name as it is, or expand a bare alias into a full name for each service."""
        if "/" in name_or_alias:
            return [name_or_alias]
        return [str(ResourceName(service, "models", name_or_alias)) for service in self._services]
