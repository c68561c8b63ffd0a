"""The settings that no test of security, durability or Dask depends on."""

import json
import queue
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import grpc
import proclimits
import pytest

import phenosift
from phenosift.cli import app
from phenosift.client import embedded
from phenosift.client.channel import Channel, Credentials
from phenosift.client.inputs import Cohort
from phenosift.core.settings import Settings
from phenosift.v1 import datasets_pb2, datasets_pb2_grpc
from phenosift_server.api import listening
from phenosift_server.api.hosting import EmbeddedServer
from phenosift_server.jobs import memory
from phenosift_server.jobs.capacity import count_usable_cores
from phenosift_server.jobs.pools import create_pool
from tests.servers import ServerProcess, fetch_url, find_free_port, raises_reason, wait_until

UNVALIDATED = {"label": "outcome", "case": "relapse", "validate": False}


def begin_upload(server, channel, data):
    """Return an upload that the server has begun, and a function that sends the rest."""
    stream, chunks = b"".join(Cohort(data).matrix.encode()), queue.Queue()
    chunks.put(stream[:100])
    requests = (datasets_pb2.UploadDatasetRequest(data=chunk) for chunk in iter(chunks.get, None))
    call = datasets_pb2_grpc.DatasetsServiceStub(channel).UploadDataset.future(requests)
    wait_until(lambda: list(server.workspace.glob("selection/matrices/*.draft")))
    return call, lambda: (chunks.put(stream[100:]), chunks.put(None))


@pytest.mark.slow
def test_draining_server_is_live_but_not_ready_and_finishes_calls(tmp_path, data, model_file):
    monitor = f"127.0.0.1:{find_free_port()}"
    options = ["--drain-seconds", 60, "--log-level", "debug", "--monitor", monitor]
    with (
        ServerProcess(tmp_path, "selection", *options) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        with phenosift.connect(selection=server.address) as lab:
            model = lab.load(model_file)
            model.classify(data.expression.iloc[:3])
            model.classify(data.expression.iloc[:2].drop(columns=model.gene_ids))
        metrics = dict(
            line.rsplit(" ", 1) for line in fetch_url(monitor, "/metrics?from=test")[1].splitlines()
        )
        assert metrics['phenosift_samples_total{outcome="called"}'] == "3.0"
        assert metrics['phenosift_samples_total{outcome="declined"}'] == "2.0"
        assert float(metrics['phenosift_disk_free_bytes{service="selection"}']) > 0

        call, finish_upload = begin_upload(server, channel, data)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: fetch_url(monitor, "/readyz")[0] == 503)
        assert fetch_url(monitor, "/healthz")[0] == 200
        finish_upload()
        assert call.result().sample_count == 40
        assert server.process.wait(30) == 0
    lines = [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
    assert [line["level"] for line in lines if line.get("method") == "Classify"] == ["debug"] * 2


@pytest.mark.slow
def test_zero_drain_seconds_aborts_calls(tmp_path, data):
    options = ["--drain-seconds", 0, "--log-level", "error"]
    with (
        ServerProcess(tmp_path, "selection", *options) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        call, finish_upload = begin_upload(server, channel, data)
        server.process.send_signal(signal.SIGTERM)
        assert call.exception()
        finish_upload()
        assert server.process.wait(30) == 0
    assert '"level"' not in server.log.read_text()
    assert not list(tmp_path.glob("selection/matrices/*"))


@pytest.mark.slow
def test_runs_beyond_max_running_are_queued(tmp_path, data):
    with (
        closing(EmbeddedServer(Settings(tmp_path, max_running=1, threads=1))) as server,
        phenosift.connect(server=server.address) as lab,
    ):
        first = lab.submit_select(data, "outcome", case="relapse", permutations=100_000)
        second = lab.submit_select(data, **UNVALIDATED)
        wait_until(lambda: first.record.progress.total > 1000)
        assert (first.state, second.state) == ("running", "queued")
        first.cancel()
        assert second.result().gene_ids


def test_defaults_follow_container_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(limit=2 << 20))
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 0.25)
    assert count_usable_cores() == 1
    for settings, threads in ((Settings(), 1), (Settings(threads=3), 3)):
        with closing(create_pool(settings)) as pool:
            assert pool.thread_count == threads
    with phenosift.connect(tmp_path) as lab, raises_reason("JOB_TOO_LARGE"):
        lab.select(phenosift.simulate(40, 2000), **UNVALIDATED)


def test_request_times_out_while_memory_budget_is_exhausted(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_REQUEST_TIMEOUT_SECONDS", 0.01)
    data = phenosift.simulate(40, 500)  # over half of the requests' quarter
    with (
        closing(EmbeddedServer(Settings(tmp_path, memory_mib=1))) as server,
        phenosift.connect(server=server.address) as lab,
    ):
        name = lab._connection.ensure_dataset("selection", Cohort(data).matrix)
        other_request = server._server._services["selection"].open_matrix(name)
        with other_request, raises_reason("BUSY"):
            lab.submit_select(data, **UNVALIDATED)
        assert lab.select(data, **UNVALIDATED).gene_ids


@pytest.mark.parametrize(
    "arguments",
    [
        "--selection 127.0.0.1:1",
        "selection --selection 127.0.0.1:1",
        "patterns --patterns 127.0.0.1:1",
        "patterns --peer-token-file token",
        "selection --tls-ca ca.crt",
        "selection --dask-after-seconds 2",
        "scorer --selection 127.0.0.1:1 --threads 2",
        "scorer --selection 127.0.0.1:1 --dask 127.0.0.1:2",
    ],
)
def test_ineffective_flag_is_refused_but_its_variable_is_ignored(arguments, monkeypatch):
    started = []
    monkeypatch.setattr(embedded, "serve", lambda parts, _: started.append(parts))
    *other_arguments, flag, value = arguments.split()
    with raises_reason("BAD_SETTING"):
        app(["serve", *other_arguments, flag, value], standalone_mode=False)
    monkeypatch.setenv(f"PHENOSIFT_{flag[2:].upper().replace('-', '_')}", value)
    app(["serve", *other_arguments], standalone_mode=False)
    assert len(started) == 1


def test_allow_anonymous_is_refused_with_tokens_file():
    with raises_reason("BAD_SETTING"):
        app(["serve", "--tokens-file", "tokens", "--allow-anonymous"], standalone_mode=False)


def test_monitor_on_unix_socket_is_refused():
    with raises_reason("BAD_SETTING"):
        listening.validate_settings(Settings(monitor="unix:monitor"))


def test_workspace_path_expands_home_and_rejects_question_mark(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    EmbeddedServer(Settings(Path("~/lab"))).close()
    assert [path.name for path in tmp_path.iterdir()] == ["lab"]
    with raises_reason("UNREADABLE_WORKSPACE"):
        phenosift.connect(tmp_path / "why?")


@pytest.mark.parametrize("name", ["long" * 30, "a %41#"])
def test_embedded_server_accepts_any_temporary_directory(tmp_path, monkeypatch, name):
    with tempfile.TemporaryDirectory(name) as directory:
        monkeypatch.setattr(tempfile, "tempdir", directory)
        with phenosift.connect(tmp_path, patience=0) as lab:
            assert lab.runs().empty


def test_bind_fails_if_any_address_of_host_is_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        settings = Settings(tmp_path, listen=f"localhost:{other_server.getsockname()[1]}")
        with raises_reason("ADDRESS_IN_USE"):
            listening.bind(grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)]), settings)


def test_explicit_retry_timeout_applies_to_first_call(tmp_path, monkeypatch):
    def attempt():
        if failures:
            raise failures.pop()
        return "response"

    monkeypatch.setattr("phenosift.client.channel._FIRST_CONTACT_SECONDS", 0)
    failures, address = [phenosift.Unavailable("unavailable")] * 3, f"unix:{tmp_path}/none"
    with closing(Channel(address, Credentials())) as channel, pytest.raises(phenosift.Unavailable):
        channel.retry(attempt)
    with closing(Channel(address, Credentials(), retry_timeout=60)) as channel:
        assert channel.retry(attempt) == "response"
