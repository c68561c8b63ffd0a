"""A server without tokens, on a machine with other users."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import phenosift
from phenosift.core.addresses import Address
from phenosift_server.api.loopback import LoopbackOwnerCheck
from tests.servers import ServerProcess, raises_reason

RELAY_SCRIPT = """
import encodings.idna, os, select, socket, sys
os.setuid(10001)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
downstream, upstream = listener.accept()[0], socket.create_connection((sys.argv[1], int(sys.argv[2])))
while data := (source := select.select([downstream, upstream], [], [])[0][0]).recv(1 << 16):
    (upstream if source is downstream else downstream).sendall(data)
"""
requires_root = pytest.mark.skipif(os.geteuid(), reason="only root can act as another user")


@contextmanager
def connect_as_other_user(address):
    """Yield a connection that passes through a process of another user."""
    target = Address.parse(address)
    command = [sys.executable, "-c", RELAY_SCRIPT, target.host, str(target.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as relay:
        try:
            with phenosift.connect(selection=f"127.0.0.1:{int(relay.stdout.readline())}") as lab:
                yield lab
        finally:
            relay.kill()


@pytest.fixture
def no_netlink(tmp_path, monkeypatch):
    """Disables sock_diag in this process, and returns an environment that disables it in a server."""
    monkeypatch.setattr(socket, "AF_NETLINK", 12345, raising=False)
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.AF_NETLINK = 12345")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


@pytest.mark.slow
@requires_root
@pytest.mark.parametrize("has_sock_diag", [True, False])
def test_only_own_user_is_accepted(tmp_path, no_netlink, has_sock_diag):
    environment = None if has_sock_diag else no_netlink
    with (
        ServerProcess(tmp_path, "selection", listen="localhost:0", environment=environment) as server,
        phenosift.connect(selection=server.address) as own_lab,
        connect_as_other_user(server.address) as other_lab,
    ):
        for _ in range(2):
            assert own_lab.runs().empty
            with raises_reason("OTHER_USER"):
                other_lab.runs()


@pytest.mark.slow
@requires_root
def test_allow_anonymous_admits_other_users(tmp_path):
    with (
        ServerProcess(tmp_path, "selection", "--allow-anonymous") as server,
        connect_as_other_user(server.address) as lab,
    ):
        assert lab.runs().empty


def test_port_is_untrusted_after_its_socket_closes(no_netlink):
    with socket.create_server(("127.0.0.1", 0)) as server:
        loopback = LoopbackOwnerCheck(Address.parse(f"127.0.0.1:{server.getsockname()[1]}"))
        with socket.create_connection(server.getsockname()) as client:
            port = client.getsockname()[1]
            assert loopback.is_trusted(f"ipv4:127.0.0.1:{port}")
            assert not loopback.is_trusted(f"ipv4:127.0.0.2:{port}")
            assert loopback.is_trusted(f"ipv4:127.0.0.1:{port}")
        assert not loopback.is_trusted(f"ipv4:127.0.0.1:{port}")


def test_system_without_socket_owners_requires_tokens(no_netlink, monkeypatch):
    monkeypatch.setattr(psutil, "process_iter", lambda: iter(()))
    with raises_reason("BAD_SETTING"):
        LoopbackOwnerCheck(Address.parse("127.0.0.1:1"))
