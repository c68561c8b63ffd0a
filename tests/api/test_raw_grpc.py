"""The services, called through the generated stubs alone."""

import json

import grpc
import numpy as np
import pyarrow as pa
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given, settings
from hypothesis import strategies as st

import phenosift
from phenosift.core import matrix
from phenosift.v1 import datasets_pb2 as datasets
from phenosift.v1 import (
    datasets_pb2_grpc,
    models_pb2,
    models_pb2_grpc,
    runs_pb2,
    runs_pb2_grpc,
    scoring_pb2,
    scoring_pb2_grpc,
    selection_pb2,
    selection_pb2_grpc,
)
from tests.servers import ServerProcess


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(
        tmp_path_factory.mktemp("raw"), "selection", "--max-upload-mib", 2, "--max-queued", 2
    ) as server:
        yield server


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture(scope="module")
def model(server, model_file):
    with phenosift.connect(selection=server.address) as lab:
        yield lab.load(model_file)


def encode_stream(values, samples=None, genes=None, value_type=None, batch_rows=None, **options):
    values = np.asarray(values, float)
    table = pa.table(
        {
            "sample": samples or [f"s{i}" for i in range(len(values))],
            "values": pa.FixedSizeListArray.from_arrays(
                pa.array(values.ravel(), value_type, from_pandas=True), values.shape[1]
            ),
        },
        metadata={"genes": json.dumps([f"g{i}" for i in range(values.shape[1])] if genes is None else genes)},
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return sink.getvalue().to_pybytes()


def upload(channel, data):
    chunks = (datasets.UploadDatasetRequest(data=data[i : i + 50_000]) for i in range(0, len(data), 50_000))
    return datasets_pb2_grpc.DatasetsServiceStub(channel).UploadDataset(chunks)


def get_error(call, *arguments):
    """Return the status code and the reason of a call that fails."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    status = status_pb2.Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"])
    info = error_details_pb2.ErrorInfo()
    status.details[0].Unpack(info)
    assert "Traceback" not in caught.value.details()
    return caught.value.code().name, info.reason


def build_select_request(channel, data, **changes):
    dataset = upload(channel, encode_stream(data.expression, list(data.expression.index)))
    design = runs_pb2.Design(labels=data.samples["outcome"].to_dict(), cases=["RELAPSE "])
    return selection_pb2.SelectRequest(**({"dataset": dataset.name, "design": design} | changes))


@pytest.mark.slow
def test_call_without_a_request_is_refused(channel):
    classify = channel.stream_unary("/phenosift.v1.ScoringService/Classify")
    assert get_error(classify, iter([])) == ("INVALID_ARGUMENT", "BAD_REQUEST")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("selection/runs/none", "RUN_NOT_FOUND"),
        ("selection/none", "RUN_NOT_FOUND"),
        ("patterns/runs/none", "WRONG_SERVICE"),
    ],
)
def test_unknown_or_malformed_name_is_not_found(channel, name, reason):
    get_run = runs_pb2_grpc.RunsServiceStub(channel).GetRun
    assert get_error(get_run, runs_pb2.GetRunRequest(name=name)) == ("NOT_FOUND", reason)


@pytest.mark.slow
def test_health_and_reflection(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    for service in ("", "phenosift.v1.SelectionService"):
        assert (
            check(health_pb2.HealthCheckRequest(service=service)).status
            == health_pb2.HealthCheckResponse.SERVING
        )
    watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    watch.cancel()
    assert get_error(check, health_pb2.HealthCheckRequest(service="unknown"))[0] == "NOT_FOUND"
    services = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert "phenosift.v1.SelectionService" in services
    assert "phenosift.v1.PatternsService" not in services


@pytest.mark.slow
def test_dataset_is_content_addressed_and_round_trips(channel):
    values = [[1, 2, np.nan], [4, 5, 6]]
    first = upload(channel, encode_stream(values))
    assert upload(channel, encode_stream(values, value_type=pa.int32(), batch_rows=1)) == first
    assert upload(channel, encode_stream(values, samples=["s1", "s0"])).name != first.name
    chunks = datasets_pb2_grpc.DatasetsServiceStub(channel).DownloadDataset(
        datasets.DownloadDatasetRequest(name=first.name)
    )
    assert b"".join(chunk.data for chunk in chunks) == encode_stream(values)


VALID_STREAM = encode_stream(np.ones((4, 3)), batch_rows=2)
BAD_UPLOADS = {
    "empty": (b"", "MALFORMED_ARROW"),
    "not arrow": (b"gene,a,b\nx,1,2\n", "MALFORMED_ARROW"),
    "truncated inside a batch": (VALID_STREAM[:-40] + VALID_STREAM[-8:], "MALFORMED_ARROW"),
    "truncated after a batch": (VALID_STREAM[:-8], "MALFORMED_ARROW"),
    "two streams": (VALID_STREAM + VALID_STREAM, "MALFORMED_ARROW"),
    "compressed": (encode_stream(np.zeros((1000, 1000)), compression="zstd"), "MALFORMED_ARROW"),
    "too few gene ids": (encode_stream(np.ones((2, 3)), genes=["a"]), "MALFORMED_ARROW"),
    "numbers as gene ids": (encode_stream(np.ones((2, 2)), genes=[1, 2]), "MALFORMED_ARROW"),
    "repeated sample": (encode_stream(np.ones((2, 2)), samples=["a", " a"]), "DUPLICATE_SAMPLES"),
    "blank sample": (encode_stream(np.ones((2, 2)), samples=["a", None]), "EMPTY_ID"),
    "too large": (encode_stream(np.ones((300, 1000))), "UPLOAD_TOO_LARGE"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BAD_UPLOADS)
def test_invalid_upload_is_refused_and_leaves_no_file(channel, server, name):
    data, reason = BAD_UPLOADS[name]
    before = set((server.workspace / "selection/matrices").iterdir())
    code = "RESOURCE_EXHAUSTED" if reason == "UPLOAD_TOO_LARGE" else "INVALID_ARGUMENT"
    assert get_error(upload, channel, data) == (code, reason)
    assert set((server.workspace / "selection/matrices").iterdir()) == before


@pytest.mark.slow
@settings(max_examples=1000)
@given(
    st.lists(st.tuples(st.integers(0, len(VALID_STREAM) - 1), st.integers(0, 255)), min_size=1, max_size=3)
)
def test_corrupt_stream_is_decoded_or_refused(changes):
    data = bytearray(VALID_STREAM)
    for position, byte in changes:
        data[position] = byte
    try:
        result = matrix.decode(bytes(data))
    except phenosift.InvalidInput:
        return
    assert result.values.shape == (len(result.samples), len(result.genes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "code", "reason"),
    [
        ({"dataset": "selection/datasets/../../x"}, "NOT_FOUND", "DATASET_NOT_FOUND"),
        ({"validation": {"folds": 0}}, "INVALID_ARGUMENT", "PARAMETER_OUT_OF_RANGE"),
        ({"preprocessing": {"max_missing": float("nan")}}, "INVALID_ARGUMENT", "PARAMETER_OUT_OF_RANGE"),
        ({"selection": {"test": "magic"}}, "INVALID_ARGUMENT", "PARAMETER_OUT_OF_RANGE"),
        ({"design": {"labels": {"nobody": "a"}, "cases": ["a"]}}, "INVALID_ARGUMENT", "NO_MATCHING_SAMPLES"),
        ({"request_id": "x" * 200}, "INVALID_ARGUMENT", "BAD_REQUEST_ID"),
    ],
)
def test_invalid_request_stores_no_run(channel, data, changes, code, reason):
    runs = runs_pb2_grpc.RunsServiceStub(channel)
    before = runs.ListRuns(runs_pb2.ListRunsRequest())
    result = get_error(
        selection_pb2_grpc.SelectionServiceStub(channel).Select,
        build_select_request(channel, data, **changes),
    )
    assert result == (code, reason)
    assert runs.ListRuns(runs_pb2.ListRunsRequest()) == before


@pytest.mark.slow
def test_runs_are_watched_paged_and_limited(channel, data):
    select, runs = (
        selection_pb2_grpc.SelectionServiceStub(channel).Select,
        runs_pb2_grpc.RunsServiceStub(channel),
    )
    request = build_select_request(channel, data, validation={"permutations": 100_000})
    names = [select(request).name for _ in range(2)]
    assert get_error(select, request) == ("RESOURCE_EXHAUSTED", "QUEUE_FULL")

    first = runs.ListRuns(runs_pb2.ListRunsRequest(page_size=1))
    second = runs.ListRuns(runs_pb2.ListRunsRequest(page_size=1, page_token=first.next_page_token))
    assert [second.runs[0].name, first.runs[0].name] == names
    assert get_error(runs.ListRuns, runs_pb2.ListRunsRequest(page_token="1 OR 1"))[1] == "BAD_PAGE"

    watch = runs.WatchRun(runs_pb2.WatchRunRequest(name=names[0]), timeout=120)
    assert next(run for run in watch if run.progress.total > 1000).state == runs_pb2.RUN_STATE_RUNNING
    for name in names:
        runs.CancelRun(runs_pb2.CancelRunRequest(name=name))
    assert list(watch)[-1].state == runs_pb2.RUN_STATE_CANCELLED


@pytest.mark.slow
def test_classify_gives_same_result_for_every_encoding(channel, data, model):
    classify, frame = scoring_pb2_grpc.ScoringServiceStub(channel).Classify, data.expression.iloc[:3]
    arrow = encode_stream(frame, list(frame.index), list(frame.columns))
    plain = {
        "genes": {"ids": frame.columns},
        "samples": [{"id": sample_id, "values": row} for sample_id, row in frame.iterrows()],
    }
    responses = [
        classify(scoring_pb2.ClassifyRequest(model=model.name, samples=samples, request_id="again"))
        for samples in ({"plain": plain}, {"arrow": arrow}, {"dataset": upload(channel, arrow).name})
    ]
    assert responses[0] == responses[1] == responses[2]
    assert [call.score for call in responses[0].calls] == list(model.classify(frame)["score"])
    assert (responses[0].model_hash, responses[0].verdict) == (model.hash, model.verdict)

    listed = scoring_pb2_grpc.ScoringServiceStub(channel).ListScorings(
        scoring_pb2.ListScoringsRequest(filter={"sample": "P001"})
    )
    assert [scoring.request_id for scoring in listed.scorings].count("again") == 1

    plain["samples"][1]["values"] = [1.0]
    ragged = scoring_pb2.ClassifyRequest(model=model.name, samples={"plain": plain})
    assert get_error(classify, ragged)[1] == "RAGGED_MATRIX"
    assert get_error(classify, scoring_pb2.ClassifyRequest(model=model.name))[1] == "NO_SAMPLES"
    assert get_error(classify, scoring_pb2.ClassifyRequest(model="nothing")) == (
        "NOT_FOUND",
        "MODEL_NOT_FOUND",
    )


@pytest.mark.slow
def test_table_is_streamed_as_arrow(channel, model):
    read = models_pb2_grpc.ModelsServiceStub(channel).ReadTable
    data = b"".join(chunk.data for chunk in read(models_pb2.ReadTableRequest(name=model.name, table="genes")))
    assert pa.ipc.open_stream(data).read_all()["gene"].to_pylist() == model.gene_ids
    assert (
        get_error(lambda: list(read(models_pb2.ReadTableRequest(name=model.name, table="x"))))[1]
        == "UNKNOWN_TABLE"
    )
