"""Whether the client of a loopback connection is the user who runs the server."""

import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

import psutil

from phenosift.core.addresses import Address
from phenosift.core.errors import InvalidInput

Endpoint = tuple[str, int]
# Returns whether a trusted user has an established connection from the first endpoint to the second.
OwnerLookup = Callable[[Endpoint, Endpoint], bool]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_ESTABLISHED = 4, 20, 1, 1
_REQUEST = struct.Struct("=IHH8x BB6x 40s 8s")  # nlmsghdr, then inet_diag_req_v2
_SOCKET_ID = struct.Struct("!HH16s16s4x")  # the ports and addresses that begin inet_diag_sockid
_RESPONSE = struct.Struct("=4xH10x xB62xI")  # nlmsghdr's type, then inet_diag_msg's state and uid
_ANY_COOKIE = b"\xff" * 8
_MAX_PROCESS_HINTS = 1024


class LoopbackOwnerCheck:
    """Checks the connections to `server_address`. Use it from one thread.

    Raises:
        InvalidInput: The operating system does not report the owners of sockets.
    """

    def __init__(self, server_address: Address) -> None:
        self._server_address = server_address
        self._lookup = _select_lookup()

    def is_trusted(self, peer: str) -> bool:
        """Return whether `peer`, as gRPC formats it, is a socket of this process's user or of root."""
        family, _, client_address = unquote(peer).partition(":")
        if family == "unix":  # the socket's file mode has already restricted access
            return True
        client = Address.parse(client_address)
        server_host = self._server_address.host
        if server_host == "localhost":
            server_host = "127.0.0.1" if family == "ipv4" else "::1"
        return self._lookup((client.host, client.port), (server_host, self._server_address.port))


def _select_lookup() -> OwnerLookup:
    """Return the fastest lookup that recognizes a connection of this process."""
    for lookup in (_query_sock_diag, _ProcessScanner().has_connection):
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname()) as client,
        ):
            if lookup(client.getsockname(), server.getsockname()):
                return lookup
    raise InvalidInput(
        "This system does not report the owners of sockets, so a server on a TCP port needs --tokens-file. "
        "Or use --listen unix:PATH, or admit every user with --allow-anonymous.",
        "BAD_SETTING",
    )


def _is_trusted_uid(uid: int) -> bool:
    return uid in (os.geteuid(), 0)  # root can read the stores anyway


def _query_sock_diag(source: Endpoint, target: Endpoint) -> bool:
    """Use Linux's sock_diag(7). Every call is checked, and psutil would cost more than scoring a sample."""
    if sys.platform != "linux":
        return False
    source_ip, target_ip = ipaddress.ip_address(source[0]), ipaddress.ip_address(target[0])
    family = socket.AF_INET if source_ip.version == 4 else socket.AF_INET6
    socket_id = _SOCKET_ID.pack(source[1], target[1], source_ip.packed, target_ip.packed)
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
        netlink.send(_REQUEST.pack(*header, family, socket.IPPROTO_TCP, socket_id, _ANY_COOKIE))
        response = netlink.recv(4096).ljust(_RESPONSE.size, b"\0")
    message_type, state, uid = _RESPONSE.unpack_from(response)
    # A closed socket is reported as root's, so the state must be checked.
    return message_type == _SOCK_DIAG_BY_FAMILY and state == _TCP_ESTABLISHED and _is_trusted_uid(uid)


class _ProcessScanner:
    """Searches the sockets of the user's processes, for macOS and for sandboxes without sock_diag."""

    def __init__(self) -> None:
        # Only a hint of where to search first: another user may have reused the port since.
        self._process_hints: dict[Endpoint, psutil.Process] = {}

    def has_connection(self, source: Endpoint, target: Endpoint) -> bool:
        hints = [self._process_hints.pop(source)] if source in self._process_hints else []
        for process in chain(hints, psutil.process_iter()):
            with suppress(psutil.Error):
                if _is_trusted_uid(process.uids().effective) and _owns_connection(process, source, target):
                    if len(self._process_hints) >= _MAX_PROCESS_HINTS:
                        self._process_hints.clear()
                    self._process_hints[source] = process
                    return True
        return False


def _owns_connection(process: psutil.Process, source: Endpoint, target: Endpoint) -> bool:
    return any(
        _is_same_endpoint(connection.laddr, source) and _is_same_endpoint(connection.raddr, target)
        for connection in process.net_connections("tcp")
        if connection.raddr
    )


def _is_same_endpoint(first: Endpoint, second: Endpoint) -> bool:
    """A dual-stack socket reports an IPv4 address as the last four bytes of an IPv6 address."""
    first_ip, second_ip = ipaddress.ip_address(first[0]), ipaddress.ip_address(second[0])
    return first[1] == second[1] and first_ip.packed[-4:] == second_ip.packed[-4:]
