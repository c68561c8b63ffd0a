"""What each released version stored opens whole in this one."""

import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import phenosift
from phenosift_server.storage.migrations import LATEST_VERSION
from tests.saved.fields import list_stored_fields


def test_stored_messages_change_only_with_the_version():
    # An older phenosift would take an unknown field for corruption, where it should say that the format is newer.
    saved = zipfile.Path(Path(__file__).with_name(f"version-{LATEST_VERSION}.zip"), "fields.txt")
    assert list_stored_fields() == set(saved.read_text().splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, LATEST_VERSION + 1))
def test_saved_workspace_and_its_model_files_open(version, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"version-{version}.zip"), tmp_path)
    files = sorted(tmp_path.glob("*.phenosift"))
    with phenosift.connect(tmp_path / "workspace") as lab, phenosift.connect() as other_lab:
        assert len(lab.scorings("P001")) == len(lab.aliases()) == len(files) == 9
        assert [lab.run(name).result().name for name in lab.runs()["name"]][1:] == list(lab.models()["name"])[
            1:
        ]
        assert list(lab.runs()["state"]) == ["succeeded"] * 10  # one was left unfinished
        frame = lab.dataset(lab.datasets()["name"][0])
        for file in files:
            expected = pd.read_parquet(file.with_suffix(".parquet"))
            for model in (lab.model(file.stem), other_lab.load(file)):
                calls = model.classify(frame)
                assert list(calls["call"].fillna("")) == list(expected["call"].fillna(""))
                for column in ("score", "probability"):
                    assert list(calls[column]) == pytest.approx(list(expected[column]), rel=1e-9, nan_ok=True)
            model.report(tmp_path / "report.html")
