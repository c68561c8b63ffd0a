"""A subgroup that chance explains is not presented as a finding."""

import dataclasses

import pyarrow as pa
import pytest

from phenosift import Model
from phenosift.cli.printing import print_model
from phenosift.client.connection import Connection
from phenosift.core.subgroups import assess_subgroups


def copy_catalog(catalog, significant):
    """Return a copy of `catalog` in which every subgroup has this value of `significant`."""
    patterns = catalog.file.tables["patterns"]
    values = [significant if kind == "subgroup" else None for kind in patterns["kind"].to_pylist()]
    patterns = patterns.drop_columns("significant").append_column("significant", pa.array(values, pa.bool_()))
    record = type(catalog.record)()
    record.CopyFrom(catalog.record)
    assess_subgroups(patterns, record.findings.validation)
    file = dataclasses.replace(catalog.file, tables={**catalog.file.tables, "patterns": patterns})
    return Model.from_message(Connection({}, progress=False), record, file)


@pytest.mark.parametrize(
    ("significant", "verdict", "status"),
    [
        (True, "validated", "significant subgroup"),
        (None, "not_run", "untested subgroup"),
        (False, "not_validated", None),
    ],
)
def test_summary_and_gene_sets_follow_significance(catalog, capsys, tmp_path, significant, verdict, status):
    subgroup_count = len(catalog.patterns.query("in_cover and kind == 'subgroup'"))
    assert subgroup_count > 0
    catalog = copy_catalog(catalog, significant)
    assert "Prediction: validated" in repr(catalog)
    assert f"Subgroups: {verdict}" in repr(catalog)
    expected_statuses = [status] * subgroup_count * bool(status) + ["shared by all cases"]

    print_model(catalog, as_json=False)
    rows = capsys.readouterr().out.partition("\n\n")[2].splitlines()[1:]
    catalog.to_gmt(tmp_path / "sets.gmt")
    for lines in (rows, (tmp_path / "sets.gmt").read_text().splitlines()):
        assert all(expected in line for expected, line in zip(expected_statuses, lines, strict=True))
