"""A real server under large messages, stalled senders and slow readers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest

import phenosift
from phenosift.client.inputs import Cohort
from phenosift.core import streams
from phenosift.v1.patterns_pb2 import EnumeratePatternsRequest
from phenosift.v1.scoring_pb2 import ClassifyRequest
from tests.servers import ServerProcess, wait_until

pytestmark = pytest.mark.slow

TOKEN = "token-of-the-analyst"
AUTHORIZATION = [("authorization", f"Bearer {TOKEN}")]
CLASSIFY = "/phenosift.v1.ScoringService/Classify"
MEMORY_MIB = 1024


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("overload")
    (workspace / "tokens").write_text(f"analyst analyse {TOKEN}\n")
    options = ["--tokens-file", workspace / "tokens", "--memory-mib", MEMORY_MIB, "--threads", 1]
    with ServerProcess(workspace, *options) as server:
        yield server


@pytest.fixture(scope="module")
def lab(server):
    with phenosift.connect(server=server.address, token=TOKEN, timeout=60, patience=0) as lab:
        yield lab


@pytest.fixture(scope="module")
def model(lab, model_file):
    return lab.load(model_file)


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture(scope="module")
def large_request(data, model):
    """29 MiB, mostly of genes that the model does not use."""
    padding = pd.DataFrame(np.ones((40, 95_000)), index=data.expression.index).add_prefix("other")
    stream = b"".join(Cohort(data.expression.join(padding)).matrix.encode())
    return ClassifyRequest(model=model.name, samples={"arrow": stream}).SerializeToString()


def measure_peak_mib(server, calls):
    process = psutil.Process(server.process.pid)
    rss_samples = []

    def sample_memory():
        rss_samples.append(process.memory_info().rss >> 20)
        return all(call.done() for call in calls)

    wait_until(sample_memory)
    return max(rss_samples)


@contextmanager
def open_stalled_calls(channel, method, count):
    resume = threading.Event()

    def stall():
        resume.wait()
        yield from ()

    calls = [channel.stream_unary(method).future(stall(), metadata=AUTHORIZATION) for _ in range(count)]
    try:
        yield calls
    finally:
        resume.set()


@pytest.mark.parametrize(
    ("method", "metadata", "expected_codes"),
    [
        (CLASSIFY, AUTHORIZATION, {"OK"}),
        (CLASSIFY, [], {"UNAUTHENTICATED"}),
        ("/grpc.health.v1.Health/Check", [], {"NOT_FOUND", "UNAVAILABLE"}),
    ],
)
def test_concurrent_large_messages_stay_within_memory(
    server, channel, large_request, method, metadata, expected_codes
):
    call_method = channel.unary_unary(method)
    with ThreadPoolExecutor(40) as pool:
        calls = list(pool.map(lambda _: call_method.future(large_request, metadata=metadata), range(40)))
    assert measure_peak_mib(server, calls) < MEMORY_MIB
    assert {call.code().name for call in calls} <= expected_codes


def test_token_is_checked_before_the_request_is_sent(channel):
    resume = threading.Event()
    call = channel.stream_unary(CLASSIFY).future(iter(resume.wait, True), timeout=30)
    code = call.code()
    resume.set()
    assert code == grpc.StatusCode.UNAUTHENTICATED


def test_watch_cannot_hold_a_large_request(channel, large_request):
    responses = channel.unary_stream("/grpc.health.v1.Health/Watch")(large_request)
    with pytest.raises(grpc.RpcError) as caught:
        next(responses)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_request_is_admitted_by_its_decoded_size(lab, model):
    values = pa.FixedSizeListArray.from_arrays(np.zeros(200_000, np.int8), 1)
    table = pa.table(
        {"sample": np.arange(200_000).astype(str), "values": values}, metadata={"genes": '["g"]'}
    )
    request = ClassifyRequest(model=model.name, samples={"arrow": streams.write_table(table)})
    sdk_channel = lab._connection.get_channel("selection")
    with pytest.raises(phenosift.LimitExceeded) as caught:
        sdk_channel.call(sdk_channel.scoring.Classify, request)
    assert caught.value.reason == "JOB_TOO_LARGE"


def test_stalled_senders_do_not_starve_small_calls(channel, data, model):
    with (
        open_stalled_calls(channel, CLASSIFY, 70),
        open_stalled_calls(channel, "/phenosift.v1.DatasetsService/UploadDataset", 70),
    ):
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"")  # the stalled calls precede this one
        assert len(model.classify(data.expression.iloc[0])) == 1


def test_waiting_enumerations_do_not_starve_other_calls(lab, channel, data, model):
    values = np.random.default_rng(0).random((400, 12_000))  # only a few fit in memory at once
    dataset_name = lab._connection.ensure_dataset("patterns", Cohort(values).matrix)
    request = EnumeratePatternsRequest(
        samples={"dataset": dataset_name}, enumeration={"delta": 0.3, "min_samples": 2, "min_genes": 2}
    )
    enumerate_patterns = channel.unary_stream("/phenosift.v1.PatternsService/EnumeratePatterns")
    with ExitStack() as stack:
        calls = [enumerate_patterns(request.SerializeToString(), metadata=AUTHORIZATION) for _ in range(75)]
        for call in calls:
            stack.callback(call.cancel)
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"")  # the enumerations precede this call
        for _ in range(20):
            assert len(model.classify(data.expression.iloc[0])) == 1
        assert not any(call.done() for call in calls)
