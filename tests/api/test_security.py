import json
import re
import stat
import urllib.request
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import phenosift
from phenosift.core.settings import Settings
from phenosift.v1.models_pb2 import ListModelsRequest
from phenosift.v1.scoring_pb2 import ClassifyRequest
from phenosift_server.api import listening
from phenosift_server.api.auth import read_tokens
from tests import certificates
from tests.servers import ServerProcess, find_free_port, raises_reason

# The documented roles that each token satisfies.
ROLES = {
    "score": {"score"},
    "analyse": {"score", "analyse"},
    "administer": {"score", "analyse", "administer"},
    "replica": {"replica"},
}
TOKENS = {role: f"secret-of-the-{role}-role" for role in ROLES}
PROTOS = Path(__file__).parents[2] / "proto/phenosift/v1"


@pytest.fixture(scope="module")
def tokens_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "tokens"
    path.write_text(
        "# caller role token\n" + "".join(f"{role}-user {role} {TOKENS[role]}\n" for role in ROLES)
    )
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory, tokens_file):
    with ServerProcess(tmp_path_factory.mktemp("authenticated"), "--tokens-file", tokens_file) as server:
        yield server


def read_documented_roles():
    """Return the roles that each RPC's comment in the contract lists."""
    roles = {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": {"score"}}
    for path in PROTOS.glob("*.proto"):
        text = path.read_text()
        for role_names, method in re.findall(r"Role: (.+)\.\n\s*rpc (\w+)", text):
            service = re.search(r"^service (\w+)", text, re.MULTILINE)[1]
            roles[f"/phenosift.v1.{service}/{method}"] = set(role_names.split(" or "))
    return roles


def get_call_status(channel, method, token):
    metadata = [("authorization", f"Bearer {token}")] if token else []
    try:
        list(channel.stream_stream(method)(iter([b""]), 60, metadata))
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.slow
@pytest.mark.parametrize(("method", "accepted_roles"), sorted(read_documented_roles().items()))
def test_every_rpc_requires_its_role(server, method, accepted_roles):
    with grpc.insecure_channel(server.address) as channel:
        assert get_call_status(channel, method, None) == "UNAUTHENTICATED"
        assert get_call_status(channel, method, "not-a-token-of-this-server") == "UNAUTHENTICATED"
        for role, implied_roles in ROLES.items():
            status = get_call_status(channel, method, TOKENS[role])
            if implied_roles & accepted_roles:
                assert status in {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}
            else:
                assert status == "PERMISSION_DENIED"


def test_every_served_rpc_except_health_has_documented_roles(tmp_path):
    with (
        phenosift.connect() as lab,
        grpc.insecure_channel(lab._connection.get_channel("selection").address) as channel,
    ):
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(database)
        served = {
            f"/{name}/{method.name}"
            for name in database.get_services()
            for method in pool.FindServiceByName(name).methods
            if name != "grpc.health.v1.Health"
        }
    assert served == set(read_documented_roles())


@pytest.mark.slow
def test_callers_are_recorded_and_logs_contain_no_secrets_or_values(server, data):
    frame = data.expression + 0.000123456
    with phenosift.connect(server=server.address, token=TOKENS["analyse"]) as lab:
        signature = lab.select(frame, data.samples["outcome"], case="relapse", validate=False)
        run = lab.submit_discover(
            frame, data.samples["outcome"], case="relapse", signature=signature, validate=False
        )
        name = run.result().name
        with phenosift.connect(server=server.address, token=TOKENS["score"]) as scorer:
            model = scorer.model(name)
            assert model.classify(frame.iloc[0])["call"].notna().all()
            assert run.result().notes and not model.notes
            with raises_reason("ROLE_TOO_LOW"):
                model.save(server.workspace / "leak")
            channel = scorer._connection.get_channel(name)
            listed = channel.call(channel.models.ListModels, ListModelsRequest(parent="patterns")).models
            assert [list(listed_model.findings.notes) for listed_model in listed] == [[]]
            stored = ClassifyRequest(model=name, samples={"dataset": run.record.specification.dataset})
            with raises_reason("ROLE_TOO_LOW"):
                channel.call(channel.scoring.Classify, stored)
        assert run.record.caller == "analyse-user"
        assert list(lab.scorings("P001")["caller"]) == ["score-user"]
    log = server.log.read_text()
    assert run.name in {json.loads(line).get("run") for line in log.splitlines()}
    assert "secret-of" not in log
    assert "123456" not in log


@pytest.mark.slow
def test_refused_peer_token_is_not_reported_as_client_error(server, tmp_path):
    with (
        ServerProcess(tmp_path, "scorer", "--selection", server.address) as replica,
        phenosift.connect(selection=replica.address) as lab,
        raises_reason("PEER_REFUSED"),
    ):
        lab.model("panel")


@pytest.mark.slow
def test_mutual_tls_between_client_and_services(tmp_path, tokens_file, data):
    trusted, untrusted = (
        certificates.create_certificates(tmp_path / "trusted"),
        certificates.create_certificates(tmp_path / "untrusted"),
    )
    (tmp_path / "peer").write_text(TOKENS["analyse"] + "\n")
    tls_options = [
        "--tokens-file",
        tokens_file,
        "--tls-certificate",
        trusted.certificate,
        "--tls-key",
        trusted.key,
    ]
    tls_options += ["--client-ca", trusted.ca]
    peer_options = ["--tls-ca", trusted.ca, "--peer-token-file", tmp_path / "peer"]
    monitor = f"127.0.0.1:{find_free_port()}"
    with (
        ServerProcess(tmp_path, "selection", *tls_options, "--monitor", monitor) as selection,
        ServerProcess(
            tmp_path, "patterns", *tls_options, *peer_options, "--selection", selection.address
        ) as patterns,
    ):
        addresses = {"selection": selection.address, "patterns": patterns.address, "token": TOKENS["analyse"]}
        with phenosift.connect(
            **addresses, tls_ca=trusted.ca, tls_certificate=trusted.certificate, tls_key=trusted.key
        ) as lab:
            signature = lab.select(data, "outcome", case="relapse", validate=False)
            assert lab.discover(data, "outcome", case="relapse", signature=signature, validate=False).gene_ids
        for tls in (
            {},
            {"tls_ca": trusted.ca},
            {"tls_ca": trusted.ca, "tls_certificate": untrusted.certificate, "tls_key": untrusted.key},
            {"tls_ca": untrusted.ca, "tls_certificate": trusted.certificate, "tls_key": trusted.key},
        ):
            with (
                phenosift.connect(**addresses, **tls, patience=0) as lab,
                pytest.raises(phenosift.Unavailable),
            ):
                lab.runs()
        assert urllib.request.urlopen(f"http://{monitor}/readyz").status == 200
        metrics = urllib.request.urlopen(f"http://{monitor}/metrics").read().decode()
        assert 'phenosift_call_seconds_count{code="OK",method="Select"} 1.0' in metrics
        assert 'phenosift_unfinished_runs{service="selection"} 0.0' in metrics


def test_non_loopback_address_requires_tls_and_tokens_or_waivers(tmp_path, tokens_file):
    """Only the settings are checked; nothing listens."""
    tls_files = certificates.create_certificates(tmp_path)
    tls = {"tls_certificate": tls_files.certificate, "tls_key": tls_files.key}
    listening.validate_settings(Settings())
    for listen in ("0.0.0.0:1", "[::]:1", "lab.example:1"):
        for settings in ({"tokens_file": tokens_file}, tls):
            with raises_reason("BAD_SETTING"):
                listening.validate_settings(Settings(listen=listen, **settings))
        listening.validate_settings(Settings(listen=listen, tokens_file=tokens_file, **tls))
        listening.validate_settings(Settings(listen=listen, allow_plaintext=True, allow_anonymous=True))


def test_embedded_socket_and_stores_are_private(tmp_path):
    with phenosift.connect(tmp_path) as lab:
        path = Path(lab._connection.get_channel("selection").address.removeprefix("unix:"))
        assert path.is_socket()
        for directory in (path.parent, tmp_path / "selection", tmp_path / "patterns"):
            assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert not path.parent.exists()


@pytest.mark.parametrize("text", ["", "ann boss 0123456789abcdef", "ann score 0123", "0123456789abcdef"])
def test_invalid_tokens_file_is_refused_without_quoting_it(tmp_path, text):
    (tmp_path / "tokens").write_text(text)
    with raises_reason("BAD_SETTING") as caught:
        read_tokens(tmp_path / "tokens")
    assert "0123" not in str(caught.value).replace(str(tmp_path), "")
