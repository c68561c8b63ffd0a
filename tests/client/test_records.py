import pandas as pd
import pytest

import phenosift
from phenosift.core.resource_name import ResourceName
from tests.readers.support import raises_reason

LONG_RUN = {"case": "relapse", "permutations": 100_000}


def test_run_can_be_listed_reattached_and_deleted(lab, data):
    run = lab.submit_select(data.expression + 1, data.samples["outcome"], case="relapse", validate=False)
    model = lab.run(ResourceName.parse(run.name).resource_id).result()
    dataset = run.record.specification.dataset
    assert lab.runs().set_index("name").loc[run.name, "state"] == "succeeded"
    assert not run.cancel()
    pd.testing.assert_frame_equal(lab.dataset(dataset), data.expression + 1)
    for referenced in (model, dataset):
        with raises_reason("STILL_REFERENCED", run.name):
            lab.delete(referenced)
    for item in (run, model, dataset):
        lab.delete(item)
    assert dataset not in set(lab.datasets()["name"])
    assert model.name not in set(lab.models()["name"])
    with pytest.raises(phenosift.NotFound):
        model.classify(data)


def test_wait_times_out_and_run_can_be_cancelled(lab, data):
    run = lab.submit_discover(data, "outcome", **LONG_RUN)
    with pytest.raises(phenosift.Timeout):
        run.result(timeout=0.3)
    with raises_reason("RUN_UNFINISHED"):
        lab.delete(run)
    assert run.cancel()
    with pytest.raises(phenosift.Cancelled):
        run.result()
    assert lab.run(run.name).state == "cancelled"


def test_keyboard_interrupt_cancels_the_run(lab, data, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = lab.submit_discover(data, "outcome", **LONG_RUN)
    monkeypatch.setattr(run._channel, "stream", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lab.run(run.name).result()
    assert run.state != "cancelled"  # the handle was only reattached
    with pytest.raises(KeyboardInterrupt):
        run.result()
    assert lab.run(run.name).state == "cancelled"


def test_request_id_is_idempotent(lab, data):
    arguments = {"case": "relapse", "validate": False, "request_id": "once"}
    assert (
        lab.submit_select(data, "outcome", **arguments).name
        == lab.submit_select(data, "outcome", **arguments).name
    )
    with raises_reason("REQUEST_ID_REUSED"):
        lab.submit_select(data, "outcome", seed=1, **arguments)


def test_alias_can_be_moved_and_reverted(lab, data, signature, catalog):
    other = lab.select(data, "outcome", case="relapse", validate=False, max_genes=5)
    lab.set_alias("panel", signature)
    lab.set_alias("panel", other)
    assert lab.model("panel").hash == other.hash
    assert lab.aliases().set_index("name").loc["selection/models/panel", "earlier_models"] == [signature.name]
    assert lab.revert_alias("panel").hash == signature.hash
    with raises_reason("ALIAS_TAKEN"):
        lab.set_alias("panel", catalog)
    with raises_reason("NO_EARLIER_MODEL"):
        lab.revert_alias("panel")
    with raises_reason("BAD_ALIAS"):
        lab.set_alias("'; DROP", other)
    lab.delete_alias("panel")
    with pytest.raises(phenosift.NotFound):
        lab.model("panel")


def test_scoring_is_recorded_by_sample_id(lab, model, data):
    sample = f"'; DROP TABLE scorings; -- {model.hash}"
    calls = model.classify(data.expression.iloc[0].rename(sample))
    (record,) = lab.scorings(sample).itertuples()
    assert (record.model, record.call, record.score) == (model.name, *calls.iloc[0][["call", "score"]])


def test_saved_model_scores_the_same_in_another_workspace(model, data, tmp_path):
    model.save(tmp_path / "m.phenosift")
    with phenosift.connect() as other_lab:
        loaded = other_lab.load(tmp_path / "m.phenosift")
        pd.testing.assert_frame_equal(loaded.classify(data), model.classify(data), check_exact=True)
    assert loaded.hash == model.hash
    pd.testing.assert_frame_equal(loaded.genes, model.genes)
    with raises_reason("CONNECTION_CLOSED"):
        loaded.classify(data)
