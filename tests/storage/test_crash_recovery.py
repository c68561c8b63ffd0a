"""kill -9 at seeded random moments, while clients upload, submit, cancel, delete and classify."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

import phenosift
from phenosift.client.inputs import Cohort
from tests.servers import ServerProcess, query_store

pytestmark = pytest.mark.slow

KILLS_PER_ROUND, MIN_ROUND_COUNT, MAX_ROUND_COUNT = 10, 2, 10
MAX_ATTEMPTS = KILLS_PER_ROUND * MAX_ROUND_COUNT + 1
COHORTS = [phenosift.simulate(24, 100, seed) for seed in range(3)]
JOBS = [(method, cohort) for method in ("submit_select", "submit_discover") for cohort in range(len(COHORTS))]


@dataclass
class Acknowledged:
    runs: dict = field(default_factory=dict)  # name → job
    cancelled: set = field(default_factory=set)
    deleted: set = field(default_factory=set)
    datasets: set = field(default_factory=set)
    sample_ids: list = field(default_factory=list)

    def list_finishing_runs(self):
        return set(self.runs) - self.deleted - self.cancelled


def submit_job(lab, job):
    method_name, cohort_index = job
    return getattr(lab, method_name)(
        COHORTS[cohort_index], "outcome", case="relapse", repeats=1, permutations=5
    )


def run_client(lab, seed, model, acknowledged, stop):
    rng = random.Random(seed)
    own_runs = []
    while not stop.is_set():
        action, job = rng.random(), rng.choice(JOBS)
        if action < 0.3 or not own_runs:
            own_runs.append(submit_job(lab, job))
            acknowledged.runs[own_runs[-1].name] = job
        elif action < 0.45:
            if own_runs[-1].cancel():
                acknowledged.cancelled.add(own_runs[-1].name)
        elif action < 0.6:
            run = own_runs.pop(rng.randrange(len(own_runs)))
            run.cancel()
            with suppress(phenosift.NotFound):  # the first attempt may have succeeded without a response
                lab.delete(run)
            acknowledged.deleted.add(run.name)
        elif action < 0.8:
            matrix = Cohort(COHORTS[0].expression + rng.random()).matrix
            acknowledged.datasets.add(
                lab._connection.ensure_dataset(rng.choice(["selection", "patterns"]), matrix)
            )
        else:
            sample = f"{seed}-{len(acknowledged.sample_ids)}"
            model.classify(COHORTS[0].expression.iloc[0].rename(sample))
            acknowledged.sample_ids.append(sample)
        time.sleep(rng.uniform(0, 0.05))


def run_round(lab, servers, model, acknowledged, rng):
    stop = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        seeds = [rng.getrandbits(32) for _ in range(4)]
        clients = [pool.submit(run_client, lab, seed, model, acknowledged, stop) for seed in seeds]
        try:
            for _ in range(KILLS_PER_ROUND):
                time.sleep(rng.uniform(0, 1))
                server = rng.choice(servers)
                server.kill()
                server.start()
        finally:
            stop.set()
        for client in clients:
            client.result()


def has_exercised_every_action(lab, acknowledged):
    """Return whether each action has succeeded over ten times, and a kill has interrupted a run."""
    run_names = acknowledged.list_finishing_runs()
    results = (run_names, acknowledged.deleted, acknowledged.datasets, acknowledged.sample_ids)
    return min(map(len, results)) > 10 and any(lab.run(name).record.attempts > 1 for name in run_names)


def test_nothing_acknowledged_is_lost_or_duplicated(tmp_path):
    with phenosift.connect() as reference_lab:
        expected_models = {job: submit_job(reference_lab, job).result() for job in JOBS}
    rng = random.Random(0)
    acknowledged = Acknowledged()
    with (
        ServerProcess(tmp_path, "selection", "--max-attempts", MAX_ATTEMPTS) as selection,
        ServerProcess(tmp_path, "patterns", "--max-attempts", MAX_ATTEMPTS) as patterns,
        phenosift.connect(selection=selection.address, patterns=patterns.address) as lab,
    ):
        model = lab.load(expected_models[JOBS[0]])
        lab.runs()
        for round_number in range(1, MAX_ROUND_COUNT + 1):
            run_round(lab, [selection, patterns], model, acknowledged, rng)
            if round_number >= MIN_ROUND_COUNT and has_exercised_every_action(lab, acknowledged):
                break

        assert sorted(lab.runs()["name"]) == sorted(set(acknowledged.runs) - acknowledged.deleted)
        for name in acknowledged.list_finishing_runs():
            assert lab.run(name).result().hash == expected_models[acknowledged.runs[name]].hash
        assert {lab.run(name).state for name in acknowledged.cancelled - acknowledged.deleted} == {
            "cancelled"
        }
        assert has_exercised_every_action(lab, acknowledged)
        assert sorted(lab.scorings()["sample"]) == sorted(acknowledged.sample_ids)
        for name in acknowledged.datasets:
            assert lab.dataset(name).shape == COHORTS[0].expression.shape
        assert lab.datasets()["name"].is_unique
        assert lab.models()["name"].is_unique

    for service in ("selection", "patterns"):
        ((row_count,),) = query_store(
            tmp_path, service, "SELECT count(*) FROM (SELECT 1 FROM datasets UNION ALL SELECT 1 FROM models)"
        )
        assert len(list(tmp_path.glob(f"{service}/m*/*"))) == row_count
        assert (
            query_store(
                tmp_path, service, "SELECT model FROM model_genes GROUP BY model, gene HAVING count(*) > 1"
            )
            == []
        )
