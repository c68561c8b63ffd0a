"""A refused run leaves no matrix behind, unless someone else relies on it."""

from contextlib import ExitStack, closing

import pytest

import phenosift
from phenosift.client.inputs import Cohort
from phenosift.v1.datasets_pb2 import GetDatasetRequest
from phenosift.v1.patterns_pb2 import DiscoverRequest
from phenosift.v1.selection_pb2 import SelectRequest
from phenosift_server.storage import Store
from tests.servers import ServerProcess
from tests.storage.support import UNVALIDATED

TOKENS = {caller: f"{caller}-token-0123456789" for caller in ("ann", "bob")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("refusals")
    tokens_path = directory / "tokens"
    tokens_path.touch(mode=0o600)
    tokens_path.write_text("".join(f"{caller} analyse {token}\n" for caller, token in TOKENS.items()))
    with ServerProcess(directory / "lab", "--tokens-file", tokens_path) as server:
        yield server


@pytest.fixture(scope="module")
def labs(server):
    with ExitStack() as stack:
        yield [
            stack.enter_context(phenosift.connect(server=server.address, token=token))
            for token in TOKENS.values()
        ]


def list_matrix_files(server):
    return set(server.workspace.glob("*/matrices/*"))


def make_refused_labels(data):
    """Return labels that only the service refuses, since one class is too small."""
    labels = dict.fromkeys(data.expression.index, "remission")
    return labels | {data.expression.index[0]: "relapse"}


def upload_matrix(lab, expression):
    return lab._connection.upload_matrix("selection", Cohort(expression).matrix)


def call_select(lab, dataset_name, labels):
    channel = lab._connection.get_channel("selection")
    request = SelectRequest(
        dataset=dataset_name, design={"labels": labels, "cases": ["relapse"]}, validation={"validate": False}
    )
    return channel.call(channel.selection.Select, request)


def refuse_run(lab, dataset_name, data):
    with pytest.raises(phenosift.InvalidInput):
        call_select(lab, dataset_name, make_refused_labels(data))


def is_listed(lab, dataset_name):
    return dataset_name in set(lab.datasets()["name"])


@pytest.mark.slow
def test_sdk_refusal_needs_no_administer_role(server, labs, data):
    files_before = list_matrix_files(server)
    with pytest.raises(phenosift.InvalidInput):
        labs[0].select(data.expression + 1, list(make_refused_labels(data).values()), case="relapse")
    assert list_matrix_files(server) == files_before


@pytest.mark.slow
def test_refused_catalog_on_a_signature_leaves_no_copy(server, labs, data):
    signature = labs[0].select(data, **UNVALIDATED)
    files_before = list_matrix_files(server)
    labels = list(make_refused_labels(data).values())
    with pytest.raises(phenosift.InvalidInput):
        labs[0].discover(data.expression, labels, case="relapse", signature=signature)
    assert list_matrix_files(server) == files_before


@pytest.mark.slow
def test_grpc_refusal_deletes_the_matrix_but_allows_a_corrected_request(server, labs, data):
    files_before = list_matrix_files(server)
    dataset_name = upload_matrix(labs[0], data.expression + 2)
    refuse_run(labs[0], dataset_name, data)
    assert list_matrix_files(server) == files_before
    assert not is_listed(labs[0], dataset_name)

    run = call_select(labs[0], dataset_name, data.samples["outcome"].to_dict())
    assert labs[0].run(run.name).result().gene_ids
    refuse_run(labs[0], dataset_name, data)
    assert is_listed(labs[0], dataset_name)


@pytest.mark.slow
def test_refusal_before_input_validation_deletes_the_matrix(server, labs, data):
    files_before = list_matrix_files(server)
    connection = labs[0]._connection
    channel = connection.get_channel("selection")
    matrix = Cohort(data.expression + 5).matrix
    select = SelectRequest(dataset=connection.upload_matrix("selection", matrix), preset="unknown")
    discover = DiscoverRequest(dataset=connection.upload_matrix("patterns", matrix), signature="unknown")
    with pytest.raises(phenosift.InvalidInput):
        channel.call(channel.selection.Select, select)
    with pytest.raises(phenosift.NotFound):
        channel.call(channel.patterns.Discover, discover)
    assert list_matrix_files(server) == files_before


@pytest.mark.slow
def test_refusal_spares_another_callers_upload(labs, data):
    ann, bob = labs
    dataset_name = upload_matrix(ann, data.expression + 3)
    refuse_run(bob, dataset_name, data)
    assert is_listed(ann, dataset_name)
    upload_matrix(bob, data.expression + 3)
    refuse_run(ann, dataset_name, data)
    assert is_listed(bob, dataset_name)
    refuse_run(bob, dataset_name, data)
    assert not is_listed(bob, dataset_name)


@pytest.mark.slow
def test_refusal_spares_a_dataset_that_was_looked_up(labs, data):
    ann, bob = labs
    dataset_name = upload_matrix(ann, data.expression + 4)
    channel = bob._connection.get_channel("selection")
    channel.call(channel.datasets.GetDataset, GetDatasetRequest(name=dataset_name))
    refuse_run(ann, dataset_name, data)
    assert is_listed(bob, dataset_name)


def test_deletion_waits_for_other_submissions_and_the_retry_window_expires(tmp_path, data, monkeypatch):
    monkeypatch.setattr("phenosift_server.storage.submissions.RETRY_WINDOW_SECONDS", 0)
    with closing(Store(tmp_path, "selection")) as store:
        with store.datasets.start_upload(1 << 20) as upload:
            upload.write(b"".join(Cohort(data).matrix.encode()))
            dataset_name = store.datasets.add(upload, "ann").name
        with store.submissions.track(dataset_name, "bob"):
            with pytest.raises(ValueError, match="refused"), store.submissions.track(dataset_name, "ann"):
                raise ValueError("refused")
            assert store.datasets.get(dataset_name)
        store.run_maintenance()
        with store.submissions.track(dataset_name, "ann"), pytest.raises(phenosift.NotFound):
            store.datasets.get(dataset_name)
