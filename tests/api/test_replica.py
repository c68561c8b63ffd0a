import pandas as pd
import pytest

import phenosift
from phenosift.cli import app
from tests.servers import ServerProcess, raises_reason, wait_until

pytestmark = pytest.mark.slow


def is_model_deleted(scorer, name):
    try:
        scorer.model(name)
    except phenosift.NotFound:
        return True
    return False


def test_replica_survives_owner_outage_and_forwards_records(tmp_path, data, model_file, capsys):
    with (
        ServerProcess(tmp_path, "selection") as owner,
        ServerProcess(tmp_path, "scorer", "--selection", owner.address) as replica,
        phenosift.connect(selection=owner.address) as lab,
        phenosift.connect(server=replica.address, patience=0) as scorer,
    ):
        first = lab.load(model_file)
        second = lab.select(data, "outcome", case="relapse", validate=False, max_genes=5)
        lab.set_alias("panel", first)
        expected = first.classify(data)
        expected_explanation = first.explain(data, "P001")
        model = scorer.model("panel")

        owner.kill()
        pd.testing.assert_frame_equal(model.explain(data, "P001"), expected_explanation)
        pd.testing.assert_frame_equal(scorer.model("panel").classify(data), expected, check_exact=True)
        with pytest.raises(phenosift.Unavailable):
            scorer.model(second.name)
        replica.kill()  # its records must survive this too
        replica.start()
        owner.start()
        wait_until(lambda: len(lab.scorings("P001")) == 2)
        assert len(lab.scorings()) == 2 * len(expected)

        assert scorer.model("panel").hash == first.hash
        lab.set_alias("panel", second)
        wait_until(lambda: scorer.model("panel").hash == second.hash)
        lab.delete_alias("panel")
        lab.delete(first)
        wait_until(lambda: is_model_deleted(scorer, "panel") and is_model_deleted(scorer, first.name))
        with raises_reason("WRONG_SERVICE"):
            scorer.runs()
        assert not scorer.model(second.name).has_tables
        app(["models", "show", second.name, "--server", replica.address], standalone_mode=False)
        assert "Signature for 'relapse'" in capsys.readouterr().out
        with (
            phenosift.connect(patterns=owner.address) as misconfigured,
            raises_reason("WRONG_SERVICE"),
        ):
            misconfigured.model("panel")
        app(["scorings", "--sample", "P001", "--delete", "--server", owner.address], standalone_mode=False)
        assert "The patterns service is not at this address" in capsys.readouterr().err
