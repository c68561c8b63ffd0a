"""A server process over loopback TCP: one sample's latency, and a large upload."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import phenosift
from benchmarks import datasets
from benchmarks.speed.timing import Row, time_call
from phenosift.client.inputs import Cohort
from phenosift.v1 import datasets_pb2, datasets_pb2_grpc, scoring_pb2, scoring_pb2_grpc
from tests.servers import ServerProcess

CALLS = 2000
UPLOAD_SHAPE = (1000, 50_000)  # 400 MB


def measure(data: Path) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as workspace,
        ServerProcess(workspace) as server,
        phenosift.connect(server=server.address) as lab,
        grpc.insecure_channel(server.address) as channel,
    ):
        yield from _measure_latency(datasets.load("golub", data), lab, channel)
        yield from _measure_upload(lab, channel)


def _measure_latency(golub: datasets.Cohort, lab: phenosift.Lab, channel: grpc.Channel) -> Iterator[Row]:
    frame, labels = golub.expression, golub.samples["label"]
    one = frame.iloc[:1]
    health = partial(health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest())
    classify = scoring_pb2_grpc.ScoringServiceStub(channel).Classify
    forms = {
        "Arrow": {"arrow": b"".join(Cohort(one).matrix.encode())},
        "plain": {"plain": {"genes": {"ids": one.columns}, "samples": [{"id": "1", "values": one.iloc[0]}]}},
    }
    calls = {}
    for kind, train in (("signature", lab.select), ("catalog", lab.discover)):
        model = train(frame, labels, case="AML", validate=False)
        for form, samples in forms.items():
            call = partial(classify, scoring_pb2.ClassifyRequest(model=model.name, samples=samples))
            assert call().calls[0].score == model.classify(one)["score"].iloc[0]
            calls[f"{kind}, {frame.shape[1]:,} genes as {form}"] = call

    idle_health = {}
    for name, call in calls.items():
        ours, theirs = _time_interleaved(call, health)
        idle_health[name] = np.median(theirs)
        note = f"{np.median(ours) / idle_health[name]:.1f}× its time"
        operation, median = "Classify one sample, median", np.median(ours)
        yield Row(operation, name, median, "health check", idle_health[name], "≤ 5× its time", note=note)

    run = lab.submit_discover(frame, labels, case="AML", permutations=100_000)
    time.sleep(5)
    for name, call in calls.items():
        ours, theirs = (np.quantile(durations, 0.99) for durations in _time_interleaved(call, health))
        note = (
            f"{ours / idle_health[name]:.1f}× its time; {ours / theirs:.1f}× a health check's p99 under load"
        )
        operation = "Classify one sample, p99 while a run uses every core"
        yield Row(operation, name, ours, "idle health check", idle_health[name], "≤ 20× its time", note=note)
    assert run.state == "running"
    run.cancel()
    assert len(lab.scorings("1")) > 2 * len(calls) * CALLS


def _time_interleaved(*calls: Callable[[], object]) -> np.ndarray:
    """Rounds of 100 calls, so that one kind of call neither drifts from the other nor slows it."""
    rounds = [[[time_call(call, 1)[0] for _ in range(100)] for call in calls] for _ in range(CALLS // 100)]
    return np.hstack(rounds)


def _measure_upload(lab: phenosift.Lab, channel: grpc.Channel) -> Iterator[Row]:
    matrix = Cohort(np.random.default_rng(0).random(UPLOAD_SHAPE)).matrix
    chunks = list(matrix.encode())
    ours, theirs = multiprocessing.Pipe()
    sink = multiprocessing.get_context("spawn").Process(target=_run_sink_server, args=(theirs,))
    sink.start()
    with grpc.insecure_channel(ours.recv()) as bare:
        peer_seconds, size = time_call(lambda: bare.stream_unary("/bare/Drop")(iter(chunks)))
    ours.send("stop")
    sink.join()
    assert int(size) == sum(map(len, chunks))

    disk_seconds = min(_write_and_sync(chunks) for _ in range(3))

    def upload_raw() -> str:
        requests = (datasets_pb2.UploadDatasetRequest(parent="selection", data=chunk) for chunk in chunks)
        return datasets_pb2_grpc.DatasetsServiceStub(channel).UploadDataset(requests).name

    for interface, upload in (
        ("raw gRPC", upload_raw),
        ("SDK, from an array", partial(lab._connection.upload, "selection", matrix)),
    ):
        times = []
        for _ in range(5):
            seconds, name = time_call(upload, 1)
            assert name.endswith(matrix.hash())
            lab.delete(name)
            times.append(seconds)
        note = (
            f"{min(times) / peer_seconds:.1f}× its time; only writing and syncing takes {disk_seconds:.2f} s"
        )
        operation, target = "Upload of 400 MB, hashed and on disk", "≤ 3× its time"
        yield Row(operation, interface, min(times), "bare gRPC stream", peer_seconds, target, note=note)


def _write_and_sync(chunks: list[bytes]) -> float:
    with tempfile.TemporaryFile() as file:
        return time_call(lambda: (file.writelines(chunks), file.flush(), os.fsync(file.fileno())), 1)[0]


def _run_sink_server(parent: Connection) -> None:
    """A server that counts the bytes it is sent, and keeps none."""
    drop = grpc.stream_unary_rpc_method_handler(lambda chunks, _: str(sum(map(len, chunks))).encode())
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("bare", {"Drop": drop})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    parent.send(f"127.0.0.1:{port}")
    parent.recv()
    server.stop(0).wait()
