"""A server's network endpoints. Beyond loopback they need TLS and tokens, unless the operator waives one."""

import errno
import socket
import ssl
from typing import Any

import grpc

from phenosift.client.channel import Channel, Credentials
from phenosift.core.addresses import Address
from phenosift.core.errors import Conflict, Error, InvalidInput, PermissionDenied, Unauthenticated
from phenosift.core.files import read_bytes
from phenosift.core.settings import Settings


def validate_settings(settings: Settings) -> None:
    """Check the network settings, without opening a socket.

    Raises:
        InvalidInput: The settings are unsafe or contradictory.
    """
    if problem := _find_tls_problem(settings) or _find_address_problem(settings):
        raise InvalidInput(problem, "BAD_SETTING")


def _find_tls_problem(settings: Settings) -> str | None:
    certificate, key = settings.tls_certificate, settings.tls_key
    if bool(certificate) != bool(key):
        return "Give both --tls-certificate and --tls-key."
    if not certificate:
        return "--client-ca needs --tls-certificate and --tls-key." if settings.client_ca else None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, "")
    except OSError as error:
        return f"Cannot use {certificate} with {key}: {error}"
    return None


def _find_address_problem(settings: Settings) -> str | None:
    if settings.monitor and not Address.parse(settings.monitor).host:
        return f"--monitor takes HOST:PORT, not {settings.monitor}."
    address = Address.parse(settings.listen)
    if address.tls and not settings.tls_certificate:
        return f"{settings.listen} requires TLS. Give --tls-certificate and --tls-key."
    if address.is_local:
        return None
    exposure = f"{settings.listen} is reachable from other machines"
    if not (settings.tls_certificate or settings.allow_plaintext):
        return f"{exposure}, so it needs --tls-certificate and --tls-key, or else --allow-plaintext."
    if not (settings.tokens_file or settings.allow_anonymous):
        return f"{exposure}, so it needs --tokens-file, or else --allow-anonymous."
    return None


def bind(server: grpc.aio.Server, settings: Settings) -> str:
    """Bind `server` to `settings.listen`.

    Returns:
        The address, with the port that was assigned.

    Raises:
        Conflict: The address is in use, or is not one of this machine's.
    """
    address = Address.parse(settings.listen)
    try:
        if address.host:
            _require_port_unused(address)
        if settings.tls_certificate and settings.tls_key:
            credentials = grpc.ssl_server_credentials(
                [(read_bytes(settings.tls_key), read_bytes(settings.tls_certificate))],
                read_bytes(settings.client_ca) if settings.client_ca else None,
                require_client_auth=bool(settings.client_ca),
            )
            port = server.add_secure_port(address.target, credentials)
        else:
            port = server.add_insecure_port(address.target)
    except (RuntimeError, OSError):
        raise Conflict(
            f"Cannot listen on {settings.listen}: it is in use, or is not this machine's.", "ADDRESS_IN_USE"
        ) from None
    return f"{address.target.rpartition(':')[0]}:{port}" if address.host else address.target


def _require_port_unused(address: Address) -> None:
    """gRPC succeeds if it binds any of a host's IP addresses, and would share clients with another server."""
    for family, *_, socket_address in socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM):
        try:
            socket.create_server(socket_address, family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise


def connect_to_peer(address: str, settings: Settings, timeout_seconds: float) -> Channel:
    """Return a channel to another service, with this process's credentials. Retries are left to the client."""
    token = None
    if settings.peer_token_file:
        token = read_bytes(settings.peer_token_file).decode(errors="replace")
    credentials = Credentials(token, settings.tls_ca, settings.tls_certificate, settings.tls_key)
    return _PeerChannel(address, credentials, timeout_seconds, retry_timeout=0)


class _PeerChannel(Channel):
    def translate_error(self, rpc_error: Any) -> Error:
        error = super().translate_error(rpc_error)
        if isinstance(error, Unauthenticated | PermissionDenied):  # the client's own token is not the cause
            return Conflict(f"{self.address} refuses this service's own token: {error}", "PEER_REFUSED")
        return error
