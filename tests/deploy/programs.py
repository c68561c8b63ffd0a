"""The programs that tools/install-test-tools.sh installs, and the manifests as they render_manifests."""

import os
import shutil
import subprocess

import pytest

from tests.cluster import ROOT

DEPLOY = ROOT / "deploy"


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_program(name):
    path = shutil.which(name, path=ROOT / ".tools/conda/bin") or shutil.which(name)
    return path or skip_or_fail(f"{name} is absent; run tools/install-test-tools.sh")


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render_manifests(directory):
    return run_command(find_program("kustomize"), "build", DEPLOY / "kubernetes" / directory)
