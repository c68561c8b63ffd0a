"""Who may forward scoring records, and what a scorer does when its credentials or a model is refused."""

import signal
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import phenosift
from phenosift.core.settings import Settings
from phenosift.v1.scoring_pb2 import RecordScoringsRequest
from phenosift_server.api.tls_probe import is_certificate_rejected
from phenosift_server.storage.journal import Journal
from tests import certificates
from tests.servers import ServerProcess, fetch_url, find_free_port, raises_reason, wait_until

pytestmark = pytest.mark.slow

ADMIN_TOKEN, PEER_TOKEN = "token-of-the-administrator", "token-of-the-scorer"


def write_tokens(directory, peer_role):
    peer_line = f"scorer {peer_role} {PEER_TOKEN}\n" if peer_role else ""
    (directory / "tokens").write_text(f"admin administer {ADMIN_TOKEN}\n{peer_line}")
    (directory / "peer").write_text(PEER_TOKEN)
    return directory / "tokens"


def restart_owner(owner, peer_role):
    write_tokens(owner.workspace, peer_role)
    owner.stop()
    owner.start()


def get_readiness(port):
    return fetch_url(f"127.0.0.1:{port}", "/readyz")[0]


def get_health(address):
    with grpc.insecure_channel(address) as channel:
        response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return response.ServingStatus.Name(response.status)


def test_analyst_cannot_forge_scoring_records(tmp_path):
    forged = RecordScoringsRequest(scorings=[{"caller": "lims", "call": {"sample": "forged"}}])
    with ServerProcess(tmp_path, "selection", "--tokens-file", write_tokens(tmp_path, "analyse")) as owner:
        for token in (PEER_TOKEN, ADMIN_TOKEN):
            with phenosift.connect(selection=owner.address, token=token) as lab:
                channel = lab._connection.get_channel("selection")
                with raises_reason("ROLE_TOO_LOW"):
                    channel.call(channel.scoring.RecordScorings, forged)
                assert lab.scorings().empty


def test_refused_scorer_stops_serving_and_loses_no_record(tmp_path, data, model_file):
    port = find_free_port()
    scorer_options = ["--peer-token-file", tmp_path / "peer", "--monitor", f"127.0.0.1:{port}"]
    with (
        ServerProcess(tmp_path, "selection", "--tokens-file", write_tokens(tmp_path, "replica")) as owner,
        ServerProcess(tmp_path, "scorer", "--selection", owner.address, *scorer_options) as scorer,
        phenosift.connect(selection=owner.address, token=ADMIN_TOKEN) as lab,
        phenosift.connect(selection=scorer.address) as instrument,
    ):
        lab.set_alias("panel", lab.load(model_file))
        model = instrument.model("panel")
        owner.stop()
        model.classify(data)
        assert (get_readiness(port), get_health(scorer.address)) == (200, "SERVING")

        for refused_role in (None, "analyse"):
            restart_owner(owner, refused_role)
            wait_until(lambda: get_readiness(port) == 503)
            wait_until(lambda: get_health(scorer.address) == "NOT_SERVING")
            with raises_reason("PEER_REFUSED"):
                model.classify(data)

            restart_owner(owner, "replica")
            wait_until(lambda: get_readiness(port) == 200)
            wait_until(lambda: len(lab.scorings()) == len(data.samples))
            assert instrument.model("panel").hash == model.hash


def test_scorer_with_rejected_certificate_stops_serving(tmp_path, data, model_file):
    tls, other = (
        certificates.create_certificates(tmp_path / "tls"),
        certificates.create_certificates(tmp_path / "other"),
    )
    client_ca, port = tmp_path / "client-ca", find_free_port()
    client_ca.write_bytes(tls.ca.read_bytes())
    files = {"tls_ca": tls.ca, "tls_certificate": tls.certificate, "tls_key": tls.key}
    identity = ["--tls-certificate", tls.certificate, "--tls-key", tls.key]
    scorer_options = [*identity, "--tls-ca", tls.ca, "--monitor", f"127.0.0.1:{port}"]
    with (
        ServerProcess(tmp_path, "selection", *identity, "--client-ca", client_ca) as owner,
        ServerProcess(tmp_path, "scorer", "--selection", owner.address, *scorer_options) as scorer,
        phenosift.connect(selection=owner.address, **files) as lab,
        phenosift.connect(selection=scorer.address, **files) as instrument,
    ):
        model = instrument.model(lab.load(model_file).name)
        assert not is_certificate_rejected(owner.address, Settings(**files))
        owner.process.send_signal(signal.SIGSTOP)
        assert not is_certificate_rejected(owner.address, Settings(**files))
        owner.kill()
        wait_until(lambda: "UNAVAILABLE" in scorer.log.read_text())
        model.classify(data)
        assert get_readiness(port) == 200

        client_ca.write_bytes(other.ca.read_bytes())
        owner.start()
        wait_until(lambda: get_readiness(port) == 503)
        with raises_reason("PEER_REFUSED"):
            model.classify(data)

        owner.stop()
        client_ca.write_bytes(tls.ca.read_bytes())
        owner.start()
        wait_until(lambda: get_readiness(port) == 200)
        wait_until(lambda: len(lab.scorings()) == len(data.samples))


def test_scorer_drops_superseded_model_when_successor_is_unreadable(tmp_path, data, model_file):
    with (
        ServerProcess(tmp_path, "selection") as owner,
        ServerProcess(tmp_path, "scorer", "--selection", owner.address) as scorer,
        phenosift.connect(selection=owner.address) as lab,
        phenosift.connect(selection=scorer.address) as instrument,
    ):

        def get_error_reason():
            try:
                instrument.model("panel")
            except phenosift.Error as error:
                return error.reason
            return None

        lab.set_alias("panel", lab.load(model_file))
        assert get_error_reason() is None
        successor = lab.select(data, "outcome", case="relapse", validate=False, max_genes=5)
        (successor_path,) = tmp_path.glob(f"selection/models/{successor.hash}*")
        successor_path.unlink()
        lab.set_alias("panel", successor)
        assert wait_until(get_error_reason) == "DAMAGED_STORE"


def test_every_accepted_record_reaches_the_owner(tmp_path, data, model_file):
    def fail_delivery(_):
        raise phenosift.Unavailable("The owner is down.")

    # A backlog with the long ids that version 0.1.0 accepted, which together exceed one message.
    (tmp_path / "scorer").mkdir()
    long_records = [{"request_id": str(index), "call": {"sample": "x" * (1 << 20)}} for index in range(65)]
    with closing(Journal(tmp_path / "scorer/selection", fail_delivery)) as journal:
        journal.append(RecordScoringsRequest(scorings=long_records))
    with (
        ServerProcess(tmp_path, "selection") as owner,
        ServerProcess(tmp_path, "scorer", "--selection", owner.address) as scorer,
        phenosift.connect(selection=owner.address) as lab,
        phenosift.connect(selection=scorer.address) as instrument,
    ):
        model = instrument.model(lab.load(model_file).name)
        sample = data.expression.iloc[0]
        model.classify(sample.rename("界" * 1000))
        wait_until(lambda: len(lab.scorings("界" * 1000)) == 1)
        assert len(lab.scorings()) == 66
        with raises_reason("SAMPLE_ID_TOO_LONG"):
            model.classify(sample.rename("x" * 1001))


def test_health_follows_the_store(tmp_path):
    port = find_free_port()
    with ServerProcess(tmp_path, "selection", "--monitor", f"127.0.0.1:{port}") as server:
        assert (get_readiness(port), get_health(server.address)) == (200, "SERVING")
        (tmp_path / "selection").rename(tmp_path / "moved")
        assert get_readiness(port) == 503
        wait_until(lambda: get_health(server.address) == "NOT_SERVING")
