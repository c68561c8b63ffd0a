"""Deleted sample ids and labels are readable in none of the store's files."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import phenosift
from phenosift.v1.scoring_pb2 import RecordScoringsRequest, ScoringFilter
from phenosift_server.storage import Store
from tests.storage.support import find_files_containing, flip_bit, get_sample_ids, make_scoring


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize(
    "scoring_filter", [{"sample": "withdrawn"}, {"before": {"seconds": 2000}}], ids=["by-sample", "by-age"]
)
def test_deleted_scoring_is_erased(tmp_path, is_checkpointed, scoring_filter):
    store = Store(tmp_path, "selection")
    store.scorings.add([make_scoring("withdrawn", seconds=1000), make_scoring("retained")])
    if is_checkpointed:
        store.close()
        store = Store(tmp_path, "selection")
    with closing(store):
        assert find_files_containing(tmp_path, "withdrawn")
        assert store.scorings.delete(ScoringFilter(**scoring_filter)) == 1
        assert not find_files_containing(tmp_path, "withdrawn")
        store.scorings.add([make_scoring("later")])
        scorings = store.scorings.list_page(ScoringFilter(), 0, "").scorings
        assert [scoring.call.sample for scoring in scorings] == ["later", "retained"]
    Store(tmp_path, "selection").close()
    assert not list(tmp_path.glob("selection/quarantine"))


def test_deleted_run_and_model_are_erased(tmp_path, data):
    expression = data.expression.rename(index={"P001": "withdrawn"})
    labels = data.samples["outcome"].rename({"P001": "withdrawn"})
    arguments = {"case": "relapse", "repeats": 1, "permutations": 19}
    with phenosift.connect(tmp_path / "lab") as lab:
        run = lab.submit_select(expression, labels, **arguments)
        model, dataset_name = run.result(), run.record.specification.dataset
        design_entry = f'"withdrawn": "{labels["withdrawn"]}"'
        assert find_files_containing(tmp_path, design_entry)
        lab.delete(run)
        assert not find_files_containing(tmp_path, design_entry)
        lab.delete(model)
        lab.delete(dataset_name)
        lab.backup(tmp_path / "backup")
        assert not find_files_containing(tmp_path, "withdrawn")
        assert not find_files_containing(tmp_path, "relapse")


def test_deleted_scoring_is_erased_from_quarantine(tmp_path):
    with closing(Store(tmp_path, "selection")) as store:
        store.journal.close()
        store.journal.append(RecordScoringsRequest(scorings=map(make_scoring, ["corrupt", "withdrawn"])))
        (segment_path,) = tmp_path.glob("selection/journal/*.log")
        segment_path.write_bytes(flip_bit(segment_path.read_bytes(), 20))
        store.journal.flush()
        store.scorings.delete(ScoringFilter(sample="unrelated"))
        assert list(tmp_path.glob("selection/quarantine/*.corrupt"))
        assert store.scorings.delete(ScoringFilter(sample="withdrawn")) == 1
        assert not find_files_containing(tmp_path, "withdrawn")
        assert list(tmp_path.glob("selection/quarantine/*.txt"))


def test_reads_and_writes_continue_during_erasure(tmp_path):
    def add_and_delete(sample_id):
        store.scorings.add([make_scoring(sample_id)])
        return store.scorings.delete(ScoringFilter(sample=sample_id))

    with closing(Store(tmp_path, "selection")) as store, ThreadPoolExecutor(3) as pool:
        store.scorings.add([make_scoring("retained")])
        deletions = [pool.submit(add_and_delete, f"S{index}") for index in range(12)]
        while not all(deletion.done() for deletion in deletions):
            assert store.database.is_in_place()
            assert "retained" in get_sample_ids(store.scorings.list_page(ScoringFilter(), 0, "").scorings)
        assert [deletion.result() for deletion in deletions] == [1] * 12
