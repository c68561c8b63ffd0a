"""A real kube-apiserver on loopback validates the manifests. No pod runs."""

import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from tests import certificates
from tests.deploy.programs import DEPLOY, find_program, render_manifests, run_command
from tests.servers import find_free_port, wait_until

pytestmark = pytest.mark.slow

OVERLAYS = sorted(f"overlays/{path.name}" for path in (DEPLOY / "kubernetes/overlays").iterdir())


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubernetes")
    tls, token, port = certificates.create_certificates(directory), secrets.token_hex(), find_free_port()
    store, peer = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    (directory / "tokens").write_text(f"{token},test,1,system:masters\n")
    etcd = f"""--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    apiserver = f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={port} --endpoint-reconciler-type=none --token-auth-file=tokens
        --tls-cert-file=tls.crt --tls-private-key-file=tls.key --service-account-key-file=tls.key
        --service-account-signing-key-file=tls.key --service-account-issuer=https://127.0.0.1:{port}
        --service-cluster-ip-range=10.0.0.0/24"""
    client = [find_program("kubectl"), f"--server=https://127.0.0.1:{port}", f"--token={token}"]
    client += [f"--certificate-authority={tls.ca}", f"--kubeconfig={os.devnull}", f"--cache-dir={directory}"]

    def kubectl(*arguments, text=None):
        return subprocess.run([*client, *arguments], input=text, capture_output=True, text=True)

    def dry_run(manifests):
        for manifest in yaml.safe_load_all(render_manifests("overlays/production") + "---\n" + manifests):
            if (
                manifest["kind"] == "Namespace"
            ):  # a dry run would not create it, and its labels set the policy
                assert kubectl("apply", "-f-", text=yaml.dump(manifest)).returncode == 0
        return kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f-", text=manifests)

    with ExitStack() as stack, (directory / "log").open("w") as log:
        for name, flags in {"etcd": etcd, "kube-apiserver": apiserver}.items():
            process = subprocess.Popen(
                [find_program(name), *flags.split()], cwd=directory, stdout=log, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(lambda: kubectl("get", "--raw=/readyz").returncode == 0)
        yield dry_run


@pytest.mark.parametrize("directory", [*OVERLAYS, "restore"])
def test_kubernetes_accepts_manifests(dry_run, directory):
    result = dry_run(render_manifests(directory))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_error"),
    [
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
        ("readinessProbe:", "readynessProbe:", "unknown field"),
    ],
)
def test_kubernetes_rejects_invalid_manifests(dry_run, valid_text, invalid_text, expected_error):
    result = dry_run(render_manifests("overlays/production").replace(valid_text, invalid_text))
    assert result.returncode != 0
    assert expected_error in result.stderr


def test_compose_accepts_its_file():
    service_names = run_command(
        find_program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--services"
    )
    assert set(service_names.split()) == {"phenosift-selection", "phenosift-patterns"}
