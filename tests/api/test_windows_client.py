"""The client package in an interpreter that lacks what Windows lacks."""

import json
import subprocess
import sys

import pytest

from tests.servers import ServerProcess

pytestmark = pytest.mark.slow

SCRIPT = """
import importlib, os, pkgutil, signal, sys, types
import multiprocessing.connection, shutil, socket, subprocess, tempfile, uuid  # these read sys.platform
from unittest import mock
import numpy  # calls os.uname on Linux

for name in ("fcntl", "grp", "pwd", "resource", "termios", "phenosift_server"):
    sys.modules[name] = None
for name in ("fork", "register_at_fork", "getuid", "geteuid", "uname", "O_DIRECTORY", "O_NOFOLLOW"):
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL

# Only phenosift is told that this is Windows; the libraries would load their Windows binaries.
with mock.patch.object(sys, "platform", "win32"):
    import phenosift.core.files
phenosift.core.files.sys = types.SimpleNamespace(platform="win32")

for module in pkgutil.walk_packages(phenosift.__path__, "phenosift."):
    if module.name != "phenosift.__main__":
        importlib.import_module(module.name)
try:
    phenosift.connect()
except phenosift.Conflict as error:
    print(error.reason)
phenosift.cli.main()
"""


def test_client_imports_and_classifies_without_posix_names(tmp_path, data, model_file):
    (tmp_path / "model.phenosift").write_bytes(model_file)
    data.expression.T.to_csv(tmp_path / "samples.tsv", sep="\t")
    with ServerProcess(tmp_path / "workspace", "selection") as server:
        arguments = ["classify", "model.phenosift", "samples.tsv", "--json", "--selection", server.address]
        command = [sys.executable, "-c", SCRIPT, *arguments, "--out", "calls.tsv"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    reason, output = result.stdout.split("\n", 1)
    assert reason == "NO_SERVER_PACKAGE"
    assert len(json.loads(output)["calls"]) == len(data.samples)
    assert (tmp_path / "calls.tsv").exists()
