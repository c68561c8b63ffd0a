import json
import sys
from types import SimpleNamespace

import pytest

import phenosift
from phenosift.cli import main


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """A function that runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments, status=0, reason=None):
        """With `reason`, the command must fail with that error reason."""
        status = 1 if reason else status
        monkeypatch.setattr(sys, "argv", ["phenosift", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        if reason:
            assert getattr(caught.value.__context__, "reason", None) == reason, capsys.readouterr()
        out, err = capsys.readouterr()
        assert caught.value.code == status, out + err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments else None)

    return run_cli


@pytest.fixture
def cohort_arguments(tmp_path):
    """The arguments that name a small cohort, one of whose samples has a formula for an id."""
    data = phenosift.simulate(40, 200)
    data.expression.rename(index={"P001": "=1+1"}).T.to_csv(tmp_path / "matrix.tsv", sep="\t")
    data.samples.rename(index={"P001": "=1+1"}).to_csv(tmp_path / "sheet.csv")
    return ["matrix.tsv", "--samples", "sheet.csv", "--label", "outcome"]
