"""A connection to one service: credentials, deadlines, retries, and statuses turned into errors."""

import math
import os
import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.rpc import error_details_pb2, status_pb2

from phenosift.client.forking import require_same_process
from phenosift.core import errors
from phenosift.core.addresses import Address
from phenosift.core.files import read_bytes
from phenosift.v1 import (
    backup_pb2_grpc,
    datasets_pb2_grpc,
    models_pb2_grpc,
    patterns_pb2_grpc,
    runs_pb2_grpc,
    scoring_pb2_grpc,
    selection_pb2_grpc,
)

Request = TypeVar("Request")
Response = TypeVar("Response")

MAX_MESSAGE_BYTES = 64 << 20
STATUS_DETAILS = "grpc-status-details-bin"
# Lets a server that is short of memory queue a large request behind small ones.
REQUEST_BYTES_HEADER = "phenosift-request-bytes"
# A service that has never responded is more likely misconfigured than restarting.
_FIRST_CONTACT_SECONDS, _RESTART_SECONDS = 3.0, 120.0
_GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit an old one's backoff
]


@dataclass(frozen=True)
class Credentials:
    """A bearer token, the CA of the server's certificate, and a client certificate for mutual TLS."""

    token: str | None = field(default=None, repr=False)
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None


class Channel:
    """A thread-safe connection with a stub for each service. Every RPC is idempotent, so any may be retried.

    The methods that make calls take a stub's method and its request, and raise `phenosift.Error`.

    Args:
        address: The server's address; see `Address`.
        credentials: The token and TLS files.
        timeout: The deadline of each attempt, in seconds.
        retry_timeout: Seconds to retry while the service is unavailable. By default 120, or 3 if it has never
            responded.

    Raises:
        InvalidInput: The address or the credentials are malformed.
    """

    def __init__(
        self, address: str, credentials: Credentials, timeout: float = 600, retry_timeout: float | None = None
    ) -> None:
        self.address = address
        self._creator_pid = os.getpid()
        self._timeout = timeout
        self._retry_timeout = retry_timeout
        self._has_responded = self._is_closed = False
        token = (credentials.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise errors.InvalidInput("A token must be one line of ASCII characters.", "BAD_TOKEN")
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channel = _open_channel(Address.parse(address), credentials)
        self.backup = backup_pb2_grpc.BackupServiceStub(self._channel)
        self.datasets = datasets_pb2_grpc.DatasetsServiceStub(self._channel)
        self.models = models_pb2_grpc.ModelsServiceStub(self._channel)
        self.patterns = patterns_pb2_grpc.PatternsServiceStub(self._channel)
        self.runs = runs_pb2_grpc.RunsServiceStub(self._channel)
        self.scoring = scoring_pb2_grpc.ScoringServiceStub(self._channel)
        self.selection = selection_pb2_grpc.SelectionServiceStub(self._channel)

    def close(self) -> None:
        """Close the connection, cancelling the calls in flight."""
        self._is_closed = True
        self._channel.close()

    def call(self, method: "grpc.UnaryUnaryMultiCallable[Request, Response]", request: Request) -> Response:
        """Make a unary call, with retries."""
        return self.retry(lambda: method(request, self._timeout, self._build_metadata(request)))

    def call_once(
        self, method: "grpc.UnaryUnaryMultiCallable[Request, Response]", request: Request
    ) -> Response:
        """Make a unary call, without retries."""
        return self.retry(lambda: method(request, self._timeout, self._metadata), max_seconds=0)

    def upload(
        self,
        method: "grpc.StreamUnaryMultiCallable[Request, Response]",
        create_requests: Callable[[], Iterator[Request]],
    ) -> Response:
        """Make a client-streaming call, with retries. `create_requests` is called for each attempt."""
        return self.retry(lambda: method(create_requests(), self._timeout, self._metadata))

    def download(self, method: "grpc.UnaryStreamMultiCallable[Request, Any]", request: Request) -> bytes:
        """Make a server-streaming call, with retries, and return the concatenated `data` of its chunks."""
        return self.retry(lambda: b"".join(chunk.data for chunk in self.stream(method, request)))

    def stream(
        self,
        method: "grpc.UnaryStreamMultiCallable[Request, Response]",
        request: Request,
        timeout: float | None = None,
    ) -> Generator[Response]:
        """Make one attempt at a server-streaming call; see `retry`. Closing the generator cancels it."""
        self._require_open()
        call = method(request, self._timeout if timeout is None else timeout, self._build_metadata(request))
        try:
            yield from call
        except grpc.RpcError as error:
            raise self.translate_error(error) from None
        finally:
            call.cancel()

    def iterate_pages(
        self, method: "grpc.UnaryUnaryMultiCallable[Any, Any]", request: Any, field_name: str
    ) -> Iterable[Any]:
        """Yield the items in `field_name` of every page of a List method. Modifies `request.page_token`."""
        while True:
            page = self.call(method, request)
            yield from getattr(page, field_name)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def retry(self, attempt: Callable[[], Response], max_seconds: float = math.inf) -> Response:
        """Return `attempt()`, retrying with backoff while the service is unavailable.

        Args:
            attempt: Makes one call.
            max_seconds: An upper bound on the channel's retry timeout.
        """
        deadline = None
        backoff_seconds = 0.02
        while True:
            self._require_open()
            try:
                try:
                    response = attempt()
                except grpc.RpcError as error:
                    raise self.translate_error(error) from None
            except errors.Unavailable:
                deadline = deadline or time.monotonic() + min(max_seconds, self._get_retry_timeout())
                if time.monotonic() >= deadline:
                    raise
                time.sleep(backoff_seconds * random.uniform(0.5, 1.5))
                backoff_seconds = min(2 * backoff_seconds, 0.5)
            else:
                self._has_responded = True
                return response

    def translate_error(self, rpc_error: Any) -> errors.Error:
        """Return the phenosift error for a `grpc.RpcError`."""
        code = rpc_error.code().name
        if serialized_status := dict(rpc_error.trailing_metadata() or ()).get(STATUS_DETAILS):
            self._has_responded = True
            status = status_pb2.Status.FromString(serialized_status)
            error_info = error_details_pb2.ErrorInfo()
            for detail in status.details:
                detail.Unpack(error_info)
            return errors.get_error_class(code)(status.message, error_info.reason)
        if code in ("UNAVAILABLE", "CANCELLED"):  # a server that stops cancels the calls in flight
            hint = (
                "" if self._has_responded else " If it uses TLS, give its CA certificate, or write grpcs://."
            )
            return errors.Unavailable(
                f"Cannot reach phenosift at {self.address}: {rpc_error.details()}.{hint}"
            )
        if code == "UNIMPLEMENTED":
            return errors.Conflict(f"The server at {self.address} does not offer this call.", "WRONG_SERVICE")
        return errors.get_error_class(code)(f"The call to {self.address} failed: {rpc_error.details()}")

    def _get_retry_timeout(self) -> float:
        if self._retry_timeout is not None:
            return self._retry_timeout
        return _RESTART_SECONDS if self._has_responded else _FIRST_CONTACT_SECONDS

    def _build_metadata(self, request: Any) -> tuple[tuple[str, str], ...]:
        return (*self._metadata, (REQUEST_BYTES_HEADER, str(request.ByteSize())))

    def _require_open(self) -> None:
        require_same_process(self._creator_pid)
        if self._is_closed:
            raise errors.Conflict(
                "The connection is closed. Use a model inside its `with phenosift.connect()` block, "
                "or pass it to a new connection with `lab.load(model)`.",
                "CONNECTION_CLOSED",
            )


def _open_channel(address: Address, credentials: Credentials) -> grpc.Channel:
    """Without a scheme, use TLS unless the address is local and no TLS file is given."""
    tls_paths = (credentials.ca, credentials.key, credentials.certificate)
    options = _GRPC_OPTIONS + ([("grpc.enable_http_proxy", 0)] if address.is_local else [])
    uses_tls = address.tls if address.tls is not None else any(tls_paths) or not address.is_local
    if not uses_tls:
        return grpc.insecure_channel(address.target, options)
    if bool(credentials.key) != bool(credentials.certificate):
        raise errors.InvalidInput("Mutual TLS needs both a certificate and its key.", "BAD_SETTING")
    pem_contents = [read_bytes(path) if path else None for path in tls_paths]
    return grpc.secure_channel(address.target, grpc.ssl_channel_credentials(*pem_contents), options)
