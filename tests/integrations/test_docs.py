"""Runs each page's `sh` and `python` examples, in order, in the directory that the demo writes.

Blocks marked `console` install, deploy or benchmark; test_packages.py, tests/deploy and the benchmarks cover those.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import ROOT, find_program
from tests.servers import find_free_port, run_cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    run_cli("demo", "--out", directory)
    return directory


def build_script(page, directory):
    """Return one shell script. The page's Python blocks share one program, which runs at the position of the last."""
    text = page.read_text()
    for port in set(re.findall(r"127\.0\.0\.1:\d+", text)):
        text = text.replace(port, f"127.0.0.1:{find_free_port()}")
    blocks = BLOCK.findall(text)
    python = [code for language, code in blocks if language == "python"]
    (directory / "example.py").write_text("\n".join(python))
    steps = [
        code if language == "sh" else "python example.py" if code is python[-1] else ""
        for language, code in blocks
    ]
    return "\n".join(
        ["set -euo pipefail", "trap 'for job in $(jobs -p); do kill $job; done; wait' EXIT", *steps]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, demo_directory, tmp_path):
    directory = shutil.copytree(demo_directory, tmp_path / "phenosift-demo")
    steps = build_script(page, directory)
    tools = [
        Path(sys.executable).parent,
        *([Path(find_program("grpcurl")).parent] if "grpcurl" in steps else []),
    ]
    path = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-c", steps], cwd=directory, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_code_blocks_have_known_languages(page):
    text = page.read_text()
    assert set(re.findall(r"^\s*```(\w+)", text, re.MULTILINE)) <= {"sh", "python", "console", "text"}
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }
