"""Many concurrent SDK clients against one server."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

import phenosift
from tests.servers import ServerProcess

pytestmark = pytest.mark.slow

CLIENT_COUNT, ACTIONS_PER_ROUND = 64, 6


def run_client(address, data, model_name, seed):
    """Return how often each action succeeded."""
    rng, action_counts = random.Random(seed), Counter()
    with phenosift.connect(server=address) as lab:
        model = lab.model(model_name)
        for action in rng.choices(["classify", "explain", "list", "run"], [85, 5, 5, 5], k=ACTIONS_PER_ROUND):
            if action == "classify":
                model.classify(data.expression.iloc[seed % 40].rename(f"{seed}-{action_counts['classify']}"))
            elif action == "explain":
                model.explain(data, "P001")
            elif action == "list":
                lab.scorings(f"{seed}-0")
            else:
                submit = rng.choice([lab.submit_select, lab.submit_discover])
                run = submit(data, "outcome", case="relapse", validate=False, seed=rng.randrange(9))
                run.result()
                lab.delete(run)
            action_counts[action] += 1
    return action_counts


def test_concurrent_clients_get_no_errors_and_memory_is_stable(tmp_path, data, model_file):
    action_counts, rss_by_round = Counter(), []
    with ServerProcess(tmp_path) as server, phenosift.connect(server=server.address) as lab:
        run_seeded_client = partial(run_client, server.address, data, lab.load(model_file).name)
        for round_index in range(3):
            seeds = range(round_index * CLIENT_COUNT, (round_index + 1) * CLIENT_COUNT)
            with ThreadPoolExecutor(CLIENT_COUNT) as pool:
                action_counts = sum(pool.map(run_seeded_client, seeds), action_counts)
            rss_by_round.append(psutil.Process(server.process.pid).memory_info().rss)
        assert len(lab.scorings()) == action_counts["classify"]
    assert min(action_counts[action] for action in ("classify", "explain", "list", "run")) > 10
    assert rss_by_round[2] < 1.1 * rss_by_round[1]
