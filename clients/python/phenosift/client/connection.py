"""The SDK's view of both services: routing resource names, and sending matrices."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from phenosift.client.channel import Channel
from phenosift.core.errors import Conflict, InvalidInput, NotFound, Unavailable, format_list
from phenosift.core.matrix import Matrix
from phenosift.core.resource_name import Collection, ResourceName
from phenosift.v1.datasets_pb2 import GetDatasetRequest, Samples, UploadDatasetRequest

T = TypeVar("T")

# A matrix up to this size is sent inside its request, and is not stored.
INLINE_BYTES = 32 << 20


class Connection:
    """The channels by service name, and whether to show progress bars (None: only in a terminal or notebook)."""

    def __init__(self, channels: Mapping[str, Channel], progress: bool | None) -> None:
        self.channels = channels
        self.progress = progress

    def get_channel(self, name: str) -> Channel:
        """Return the channel to the service `name`, or to the owner of the resource with the full name `name`.

        Raises:
            Conflict: WRONG_SERVICE, if the connection has no address for that service.
            InvalidInput: BAD_NAME.
        """
        service = ResourceName.parse(name).service if "/" in name else name
        if service not in self.channels:
            raise Conflict(f"This connection has no address for the {service!r} service.", "WRONG_SERVICE")
        return self.channels[service]

    def find_resource(
        self, collection: Collection, name: str, get_method: Callable[[Channel], Any], request_type: type[Any]
    ) -> Any:
        """Fetch a resource. Unavailable services are retried only if no other has it.

        Args:
            collection: "datasets", "models" or "runs".
            name: A full resource name, or its last segment, which is looked up in each service.
            get_method: Returns a channel's Get method for this collection.
            request_type: That method's request class.

        Returns:
            The resource's message.

        Raises:
            NotFound: No service has the resource.
            InvalidInput: `name` is not a string, or is ambiguous.
        """
        kind = collection.removesuffix("s")
        if not isinstance(name, str):
            raise InvalidInput(f"A {kind}'s name must be a string, not {type(name).__name__}.", "BAD_NAME")
        if "/" in name:
            channel = self.get_channel(name)
            return channel.call(get_method(channel), request_type(name=name))
        matches = {}
        unavailable_names = []
        for service, channel in self.channels.items():
            full_name = str(ResourceName(service, collection, name))
            try:
                matches[full_name] = channel.call_once(get_method(channel), request_type(name=full_name))
            except NotFound as error:
                if error.reason == "WRONG_SERVICE" and not self._has_shared_address():
                    raise
            except Unavailable:
                unavailable_names.append(full_name)
        for full_name in unavailable_names:
            if not matches:
                with suppress(NotFound):
                    matches[full_name] = self.find_resource(collection, full_name, get_method, request_type)
        return matches[get_unique_match(matches, kind, name)]

    def map_services(self, call: Callable[[str, Channel], T]) -> Iterator[T]:
        """Yield `call(service, channel)` for every service, skipping one that a shared address does not serve."""
        for service, channel in self.channels.items():
            try:
                yield call(service, channel)
            except InvalidInput as error:
                if not (self._has_shared_address() and error.reason == "WRONG_SERVICE"):
                    raise

    def ensure_dataset(self, service: str, matrix: Matrix) -> str:
        """Upload `matrix` unless `service` already stores it, and return the dataset's name."""
        channel = self.get_channel(service)
        with suppress(NotFound):
            request = GetDatasetRequest(name=str(ResourceName(service, "datasets", matrix.hash())))
            return channel.call(channel.datasets.GetDataset, request).name
        return self.upload_matrix(service, matrix)

    def upload_matrix(self, service: str, matrix: Matrix) -> str:
        """Upload `matrix` unconditionally, and return the dataset's name."""
        channel = self.get_channel(service)

        def create_requests() -> Iterator[UploadDatasetRequest]:
            return (UploadDatasetRequest(parent=service, data=chunk) for chunk in matrix.encode())

        return channel.upload(channel.datasets.UploadDataset, create_requests).name

    def encode_samples(self, service: str, matrix: Matrix) -> Samples:
        """Return `matrix` as a request field: inline, or above `INLINE_BYTES` as an uploaded dataset."""
        if matrix.values.nbytes > INLINE_BYTES:
            return Samples(dataset=self.ensure_dataset(service, matrix))
        return Samples(arrow=b"".join(matrix.encode()))

    def _has_shared_address(self) -> bool:
        return len(set(self.channels.values())) < len(self.channels)


def get_unique_match(matches: Iterable[str], kind: str, name: str) -> str:
    """Return the single full name in `matches`, the results of looking up the `kind` called `name`.

    Raises:
        NotFound: There is no match.
        InvalidInput: There are several.
    """
    full_names = list(matches)
    if not full_names:
        raise NotFound(f"There is no {kind} {format_list([name])}.", f"{kind.upper()}_NOT_FOUND")
    if len(full_names) > 1:
        raise InvalidInput(
            f"{name!r} may mean {format_list(full_names)}. Give the full name.", "AMBIGUOUS_ALIAS"
        )
    return full_names[0]
