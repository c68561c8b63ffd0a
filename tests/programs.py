"""External programs that some tests need. CI must have them; elsewhere those tests skip."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def find_program(name):
    path = shutil.which(
        name, path=os.pathsep.join([*map(str, ROOT.glob(".tools/*/bin")), os.environ["PATH"]])
    )
    if not path:
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip(f"{name} is not installed; see tools/install-test-tools.sh")
    return path
