"""The manifests' own commands, environment and probes, through a whole job, a backup and a restore."""

import re
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import phenosift
from phenosift.client.backup import prune_backups
from phenosift.core.errors import Unauthenticated
from tests.deploy.pods import Pods
from tests.servers import wait_until

pytestmark = pytest.mark.slow

OWNERS = SELECTION, PATTERNS = "phenosift-selection", "phenosift-patterns"
SCORER, SCHEDULER = "phenosift-scorer", "phenosift-dask-scheduler"


@pytest.fixture
def pods():
    with tempfile.TemporaryDirectory() as directory:  # pytest's own directories are private
        Path(directory).chmod(0o755)
        with closing(Pods(Path(directory), "overlays/dev", "restore")) as pods:
            yield pods


def start_pods(pods, *names):
    for name in names:
        pods.start(name)
    for name in names:
        pods.wait_for_probes(name)
        assert psutil.Process(pods.processes[name].pid).uids().effective != 0


def test_job_backup_and_restore(pods):
    def connect(caller, **addresses):
        token = caller and (pods.secrets / f"{caller}.token").read_text()
        return phenosift.connect(**addresses, token=token, tls_ca=pods.secrets / "ca.crt")

    start_pods(pods, SCHEDULER, "phenosift-dask-worker", *OWNERS, SCORER)
    wait_until(lambda: all("A Dask worker joined" in pods.read_log(name) for name in OWNERS))
    owners = {"selection": pods.get_address(SELECTION), "patterns": pods.get_address(PATTERNS)}
    data, parameters = phenosift.simulate(60, 300), {"case": "relapse", "repeats": 1, "permutations": 19}
    with connect(None, **owners) as anonymous, pytest.raises(Unauthenticated):
        anonymous.select(data, "outcome", **parameters)
    with connect("analyst", **owners) as lab:
        signature = lab.select(data, "outcome", **parameters)
        catalog = lab.discover(data, "outcome", signature=signature, **parameters)
        calls = catalog.classify(data)
    with connect("instrument", server=pods.get_address(SCORER)) as instrument:
        assert instrument.model(catalog.name).classify(data)["score"].equals(calls["score"])

    with connect("analyst", **owners) as lab:  # the scorer's token may forward its records
        wait_until(lambda: len(lab.scorings()) == 2 * len(calls))

    metrics = pods.fetch(SCHEDULER, "/metrics", "monitor")
    batches = re.search(r'prefix_state_totals_total\{state="memory",[^}]*phenosift_batch"\} (\S+)', metrics)
    assert float(batches[1]) > 2 * len(OWNERS)  # each owner's version check counts as one
    assert not any("Compiling" in pods.read_log(name) for name in OWNERS)

    pods.run("phenosift-backup")
    with connect("analyst", **owners) as lab:
        later = lab.select(data, "outcome", case="remission", validate=False)
    for name in OWNERS:
        pods.processes[name].terminate()
        assert pods.processes[name].wait(60) == 0
    for service in ("selection", "patterns"):
        leftover = pods.directory / f"volumes/data-phenosift-{service}-0/restored"  # of a failed attempt
        (leftover / service / "half").mkdir(parents=True)
        for path in (leftover, *leftover.rglob("*")):
            path.chmod(0o777)
    pods.run("phenosift-restore")
    start_pods(pods, *OWNERS)
    with connect("analyst", **owners) as lab:
        assert lab.model(signature.name).genes.equals(signature.genes)
        assert lab.model(catalog.name).classify(data)["score"].equals(calls["score"])
        with pytest.raises(phenosift.NotFound):
            lab.model(later.name)
    with connect("administrator", **owners) as lab:  # the CronJob keeps pruning the earlier backups
        after = lab.backup(pods.directory / "after")
    (before,) = pods.directory.glob("volumes/phenosift-backups/backup-*")
    assert list(prune_backups(after, [before], keep=1)) == [before]
