"""Builds the image, and runs a job across two containers of it."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from testcontainers.core.container import DockerContainer
from testcontainers.core.image import DockerImage
from testcontainers.core.network import Network

import phenosift
from tests.cluster import ROOT
from tests.deploy.programs import DEPLOY, run_command
from tests.servers import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.skipif(
    not (os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()),
    reason="there is no Docker engine: DOCKER_HOST is unset and /var/run/docker.sock is absent",
)
@pytest.mark.timeout(1800)
def test_job_runs_across_both_containers(tmp_path):
    secrets, addresses, containers = tmp_path / "secrets", {}, []
    run_command(DEPLOY / "make-secrets.sh", secrets)
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    with ExitStack() as stack:
        image = stack.enter_context(DockerImage(ROOT, dockerfile_path="deploy/Dockerfile"))
        network = stack.enter_context(Network())
        for service_name in ("selection", "patterns"):
            service = services[f"phenosift-{service_name}"]
            container = (
                DockerContainer(str(image), command=service["command"], env=service["environment"])
                .with_kwargs(read_only=True)
                .with_tmpfs_mount("/tmp")
                .with_volume_mapping(secrets / service_name, "/secrets")
                .with_env("PHENOSIFT_WORKSPACE", "/tmp/workspace")
                .with_network(network)
                .with_network_aliases(f"phenosift-{service_name}")
                .with_bind_ports(50051, ("127.0.0.1",))
            )
            containers.append(stack.enter_context(container))
            wait_until(lambda: b"is serving" in containers[-1].get_logs()[0])
            addresses[service_name] = f"localhost:{container.get_exposed_port(50051)}"

        data, parameters = phenosift.simulate(60, 300), {"case": "relapse", "repeats": 1, "permutations": 19}
        token = (secrets / "analyst.token").read_text()
        with phenosift.connect(**addresses, token=token, tls_ca=secrets / "ca.crt") as lab:
            signature = lab.select(data, "outcome", **parameters)
            assert len(lab.discover(data, "outcome", signature=signature, **parameters).classify(data)) == 60
        for container in containers:
            assert container.exec(["id", "-u"]).output.strip() == b"10001"
            assert b"Compiling" not in container.get_logs()[1]
