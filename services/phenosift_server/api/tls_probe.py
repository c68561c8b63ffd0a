"""Distinguishing a rejected client certificate from an outage. gRPC reports both as UNAVAILABLE.

A gRPC server sends no TLS alert. In TLS 1.3 it authenticates itself first, and then either sends its HTTP/2
settings or, if it rejects the client's certificate, drops the connection without a `close_notify`.
"""

import socket
import ssl

from phenosift.core.addresses import Address
from phenosift.core.settings import Settings

_PROBE_COUNT = 3  # a server that is stopping may drop one connection, but refuses the next
_TIMEOUT_SECONDS = 1.0


def is_certificate_rejected(address: str, settings: Settings) -> bool:
    """Return whether an authenticated server at `address` drops connections that have this process's certificate."""
    peer = Address.parse(address)
    if not peer.host or peer.tls is False or not (settings.tls_ca or settings.tls_certificate):
        return False
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as in gRPC
        context.set_alpn_protocols(["h2"])
        if settings.tls_certificate:
            context.load_cert_chain(settings.tls_certificate, settings.tls_key, "")
        return all(_is_dropped_after_handshake(peer, context) for _ in range(_PROBE_COUNT))
    except OSError:
        return False


def _is_dropped_after_handshake(peer: Address, context: ssl.SSLContext) -> bool:
    with (
        socket.create_connection((peer.host, peer.port), _TIMEOUT_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=peer.host, suppress_ragged_eofs=False) as tls_socket,
    ):
        try:
            tls_socket.recv(1)
        except (ssl.SSLEOFError, ConnectionResetError):
            return True
        return False
