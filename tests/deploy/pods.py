"""Runs rendered pods as localize non-root processes. Only host names, ports and mount paths are changed."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from http.client import HTTPConnection

import yaml

from tests.cluster import ROOT
from tests.deploy.programs import DEPLOY, render_manifests, run_command, skip_or_fail
from tests.servers import find_free_port, wait_until

_USER = {"user": 10001, "group": 10001, "extra_groups": []} if os.geteuid() == 0 else {}
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def _find_python():
    """Return an interpreter that the pods' user may run. Root's own may be in its private home directory."""
    for path in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        try:
            if subprocess.run([path, "-c", ""], **_USER).returncode == 0:
                return path
        except OSError:
            continue
    return skip_or_fail("no Python of this version can be run by a user other than root")


def _create_writable_directory(directory):
    directory.mkdir(parents=True, exist_ok=True)
    if _USER:
        os.chown(directory, _USER["user"], _USER["group"])
    return directory


class Pods:
    """`directory` represents the node: it contains the image's files, the secrets and the volumes."""

    def __init__(self, directory, *kustomizations):
        self.directory, self.secrets, self.processes = directory, directory / "secrets", {}
        manifests = [item for name in kustomizations for item in yaml.safe_load_all(render_manifests(name))]
        self._objects = {(item["kind"], item["metadata"]["name"]): item for item in manifests}
        self._specs, self._ports = {}, {}
        for (kind, name), item in self._objects.items():
            if kind in ("StatefulSet", "Deployment", "CronJob", "Job"):
                self._specs[name] = item["spec"].get("jobTemplate", item)["spec"]["template"]["spec"]
                for port in self._get_container(name).get("ports", []):
                    self._ports[name, port["name"]] = self._ports[name, port["containerPort"]] = (
                        find_free_port()
                    )
        run_command(DEPLOY / "make-secrets.sh", self.secrets)
        self._environment = self._build_image(directory / "image")

    def _build_image(self, image):
        for package in ("clients/python/phenosift", "services/phenosift_server"):
            target = image / "lib" / package.rpartition("/")[2]
            shutil.copytree(ROOT / package, target, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(DEPLOY / "entrypoint.sh", image)
        for name in ("phenosift", "dask"):
            (image / name).write_text(f'#!/bin/sh\nexec {_find_python()} -m {name} "$@"\n')
            (image / name).chmod(0o755)
        libraries = f"{image}/lib:{sysconfig.get_path('purelib')}"
        environment = {"PATH": f"{image}:/usr/bin:/bin", "PYTHONPATH": libraries, "OPENBLAS_NUM_THREADS": "1"}
        run_command(image / "phenosift", "compile", env=environment | {"NUMBA_CACHE_DIR": f"{image}/kernels"})
        return environment

    def start(self, name):
        container, mounts = self._get_container(name), self._create_mounts(name)

        def localize(text):
            text = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)
            text = re.sub(
                r"(phenosift-[\w-]+):(\d+)", lambda match: self.get_address(match[1], int(match[2])), text
            )
            text = re.sub(
                r"(?:0\.0\.0\.0|POD):(\d+)",
                lambda match: f"127.0.0.1:{self._ports[name, int(match[1])]}",
                text,
            )
            return re.sub(rf"(?<![\w/])({'|'.join(mounts)})\b", lambda match: str(mounts[match[1]]), text)

        variables = {"HOME": "/tmp", "TMPDIR": "/tmp", "NUMBA_CACHE_DIR": "/tmp/kernels"}
        for source in container.get("envFrom", []):
            variables |= self._objects["ConfigMap", source["configMapRef"]["name"]]["data"]
        variables |= {item["name"]: self._resolve_variable(item, container) for item in container["env"]}
        environment = self._environment | {key: localize(value) for key, value in variables.items()}
        command = ["sh", self.directory / "image/entrypoint.sh", *map(localize, container["args"])]
        with (self.directory / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, env=environment, cwd=mounts["/tmp"], stdout=log, stderr=log, **_USER
            )

    def run(self, name):
        self.start(name)
        assert self.processes[name].wait(90) == 0, self.read_log(name)

    def wait_for_probes(self, name):
        def is_passing(probe):
            assert self.processes[name].poll() is None, self.read_log(name)
            return self.fetch(name, **self._get_container(name)[probe]["httpGet"])

        wait_until(lambda: all(map(is_passing, _PROBES)))

    def fetch(self, name, path, port):
        connection = HTTPConnection("127.0.0.1", self._ports[name, port], timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except OSError:
            return None
        finally:
            connection.close()

    def get_address(self, service, port=50051):
        ports = self._objects["Service", service]["spec"]["ports"]
        [target] = [item["targetPort"] for item in ports if item["port"] == port]
        return f"localhost:{self._ports[service, target]}"

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def _get_container(self, name):
        return self._specs[name]["containers"][0]

    def _create_mounts(self, name):
        volumes, mounts = {item["name"]: item for item in self._specs[name]["volumes"]}, {}
        for mount in self._get_container(name)["volumeMounts"]:
            volume = volumes.get(mount["name"], {})
            claim = volume.get("persistentVolumeClaim", {}).get("claimName", f"{mount['name']}-{name}-0")
            mounts[mount["mountPath"]] = host_path = _create_writable_directory(
                self.directory / "volumes" / claim
            )
            if "secret" in volume:
                shutil.copytree(
                    self._get_secret_path(volume["secret"]["secretName"]), host_path, dirs_exist_ok=True
                )
        if stores := [path for path in mounts if path.startswith("/stores/")]:  # named by a shell variable
            mounts["/stores"] = _create_writable_directory(self.directory / "stores")
            for path in stores:
                (self.directory / path[1:]).symlink_to(mounts.pop(path))
        return mounts

    def _get_secret_path(self, name):
        return self.secrets / name.removeprefix("phenosift-")

    def _resolve_variable(self, variable, container):
        match variable.get("valueFrom"):
            case None:
                return variable["value"]
            case {"fieldRef": {"fieldPath": "status.podIP"}}:
                return "POD"
            case {"secretKeyRef": {"name": name, "key": key}}:
                return (self._get_secret_path(name) / key).read_text()
            case {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1"}}:
                return str(container["resources"]["limits"]["cpu"])
            case {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}:
                return str(1024 * int(container["resources"]["limits"]["memory"].removesuffix("Gi")))
        raise NotImplementedError(variable)
