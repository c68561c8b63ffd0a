import pickle
import tracemalloc
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenosift.core.errors import Cancelled, InvalidInput, LimitExceeded
from phenosift.core.parameters import EnumerationParameters
from phenosift_server.engine.estimators.splash import search, search_kernels, sharding
from phenosift_server.engine.estimators.splash.search import enumerate_patterns, find_top_patterns
from phenosift_server.engine.estimators.splash.significance import compute_log_p_table
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.serialization import encode
from phenosift_server.jobs.threads import LocalPool
from tests.naive import carpenter
from tests.naive import splash as naive


def list_patterns(*enumerate_batches):
    return [
        tuple(tuple(ids.tolist()) for ids in batch.get_pattern(i))
        for batch in enumerate_batches
        for i in range(len(batch))
    ]


def enumerate_batches(values, *parameters, executor=None, **keywords):
    return list(
        enumerate_patterns(values, EnumerationParameters(*parameters, **keywords), executor or TaskExecutor())
    )


def enumerate_all(values, *parameters):
    actual = enumerate_batches(values, *parameters)
    assert not actual[-1].truncated
    return sorted(list_patterns(*actual))


def find_top(values, delta=0.12, min_samples=4, min_genes=4, **changes):
    defaults = {"count": 50, "max_log_p": 0.0, "budget": 10**10, "executor": TaskExecutor()}
    return find_top_patterns(
        values, delta=delta, min_samples=min_samples, min_genes=min_genes, **defaults | changes
    )


def assert_top_patterns_match(patterns, values, delta, *sizes, count, max_log_p=0.0, required_sample=None):
    table = compute_log_p_table(*values.shape, delta)
    ranked = sorted((table[len(samples), len(genes)], (samples, genes)) for samples, genes in patterns)
    best = [(log_p, p) for log_p, p in ranked if log_p <= max_log_p and required_sample in (None, *p[0])][
        :count
    ]
    actual = find_top(
        values, delta, *sizes, count=count, max_log_p=max_log_p, required_sample=required_sample
    )
    assert list(zip(actual.log_p, list_patterns(actual.patterns), strict=True)) == best
    assert not actual.patterns.truncated


def simulate_correlated(samples, genes, seed=0):
    """As control-normalised cases are: alike in groups, crowded at 0 and 1, with ties and missing values."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(samples, 3)) @ rng.normal(size=(3, genes)) / 2 + rng.normal(
        size=(samples, genes)
    )
    values = np.round(1 / (1 + np.exp(-3 * signal)), 2)
    return np.where(rng.random(values.shape) < 0.03, np.nan, values)


@st.composite
def draw_small_search(draw):
    """Values in tenths, so that many ranges lie within rounding of δ."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = rng.integers(0, draw(st.integers(1, 8)), (rng.integers(1, 10), rng.integers(1, 40))) / 10
    values[rng.random(values.shape) < draw(st.sampled_from([0, 0.05, 0.4]))] = np.nan
    return values, draw(st.sampled_from([0.1, 0.2, 0.3])), draw(st.integers(2, 5)), draw(st.integers(1, 8))


@contextmanager
def limit_task_steps(steps):
    """Split searches every `steps` steps and start the beam search immediately; None keeps the defaults."""
    with pytest.MonkeyPatch.context() as patch:
        if steps is not None:
            patch.setattr(sharding, "MAX_QUOTA", steps)
            patch.setattr(search, "TOP_SEARCH_PARALLEL_STEPS", 0)
            patch.setattr(search, "ENUMERATION_PARALLEL_STEPS", 0)
        yield


@settings(max_examples=300)
@given(draw_small_search(), st.sampled_from([None, 1]))
def test_enumeration_matches_brute_force(search, steps):
    with limit_task_steps(steps):
        assert enumerate_all(*search) == naive.find_maximal_patterns(*search)


@settings(max_examples=300)
@given(
    draw_small_search(),
    st.sampled_from([None, 1]),
    st.integers(1, 12),
    st.sampled_from([0.0, -0.01, -5.0]),
    st.none() | st.integers(0, 4),
)
def test_top_patterns_match_brute_force(search, steps, count, max_log_p, required_sample):
    with limit_task_steps(steps):
        patterns = naive.find_maximal_patterns(*search)
        assert_top_patterns_match(
            patterns, *search, count=count, max_log_p=max_log_p, required_sample=required_sample
        )


LARGE_SEARCHES = {
    "uniform": (np.random.default_rng(0).random((30, 418)), 0.12, 4, 4),
    "many genes": (simulate_correlated(12, 2500), 0.12, 3, 30),
    "large patterns": (simulate_correlated(30, 200), 0.12, 7, 5),
    "one full word": (simulate_correlated(64, 25), 0.05, 4, 4),
    "two words": (simulate_correlated(70, 36), 0.05, 4, 5),
    "three words": (np.random.default_rng(1).random((135, 60)), 0.05, 3, 4),
}


@pytest.mark.parametrize("search", LARGE_SEARCHES.values(), ids=LARGE_SEARCHES)
def test_both_searches_equal_carpenter(search):
    patterns = carpenter.find_maximal_patterns(*search)
    assert len(patterns) > 200
    for steps in (None, 20_000):
        with limit_task_steps(steps):
            assert enumerate_all(*search) == patterns
            assert_top_patterns_match(patterns, *search, count=50)
            assert_top_patterns_match(patterns, *search, count=3, required_sample=len(search[0]) - 1)


def test_a_range_of_exactly_delta_is_valid_and_the_next_float_is_not():
    values = np.array([[0.0, 0.0], [0.25, np.nextafter(0.25, 1)]])
    assert enumerate_all(values, 0.25, 2, 1) == [((0, 1), (0,))]


def test_delta_zero_finds_equal_values_which_have_no_p():
    values = np.array([[1.0, 5], [1, 6], [2, 6]])
    assert enumerate_all(values, 0, 2, 1) == [((0, 1), (0,)), ((1, 2), (1,))]
    with pytest.raises(InvalidInput, match="delta") as error:
        find_top(values, 0)
    assert error.value.reason == "PARAMETER_OUT_OF_RANGE"


@pytest.mark.parametrize(
    "values", [np.empty((0, 5)), np.empty((5, 0)), np.zeros((3, 9)), np.full((9, 9), np.nan)]
)
def test_a_matrix_without_patterns_gives_one_empty_batch(values):
    assert [(len(batch), batch.truncated) for batch in enumerate_batches(values)] == [(0, False)]
    assert len(find_top(values).patterns) == 0


def test_identical_samples_give_one_pattern_within_small_budget():
    values = np.repeat([[0.0] * 20, [1.0] * 20], 150, axis=0)
    actual = enumerate_batches(values, budget=10**8)
    assert sorted(list_patterns(*actual)) == [
        (tuple(range(start, start + 150)), tuple(range(20))) for start in (0, 150)
    ]
    assert not actual[-1].truncated
    assert list_patterns(find_top(values, budget=10**8).patterns) == sorted(list_patterns(*actual))


class PicklingExecutor(TaskExecutor):
    """Takes every task on offer at once, and passes all through pickles, as a cluster does."""

    def map(self, task, shared, items, *, stage=None):
        shared = pickle.loads(pickle.dumps(shared))
        return iter([pickle.loads(pickle.dumps(task(shared, item, TaskExecutor()))) for item in list(items)])


@pytest.mark.parametrize("budget", [10**7, 10**10])
def test_results_do_not_depend_on_threads_or_look_ahead(budget):
    values = simulate_correlated(70, 80)

    def run_searches(executor):
        return enumerate_batches(values, executor=executor, budget=budget), find_top(
            values, 0.2, executor=executor, budget=budget
        )

    with LocalPool(2) as pool, limit_task_steps(200_000):
        actual, best = run_searches(TaskExecutor())
        assert len(actual) > sharding.MAX_SHARDS
        assert actual[-1].truncated == best.patterns.truncated == (budget < 10**10)
        assert (
            encode(run_searches(pool.create_executor()))
            == encode(run_searches(PicklingExecutor()))
            == encode((actual, best))
        )


def test_truncated_search_flags_last_batch_and_lists_valid_patterns():
    values = simulate_correlated(30, 418)
    complete, actual = set(enumerate_all(values)), enumerate_batches(values, budget=5 * 10**6)
    assert [batch.truncated for batch in actual] == [False] * (len(actual) - 1) + [True]
    assert set() < set(list_patterns(*actual)) < complete
    assert enumerate_batches(values, budget=1)[-1].truncated


def test_truncated_search_finds_subgroup_among_hundreds_of_cases():
    values = simulate_correlated(403, 418)
    subgroup = np.arange(3, 403, 5)
    values[subgroup, :25] = np.random.default_rng(0).uniform(0.88, 1, (80, 25))
    actual = find_top(values, budget=3 * 10**8)
    patterns = list_patterns(actual.patterns)
    assert actual.patterns.truncated
    assert patterns[0] == (tuple(subgroup), tuple(range(25)))
    assert len(set(patterns)) == 50
    for samples, genes in patterns:
        assert naive.find_valid_genes(values, samples, 0.12) == genes
        assert naive.is_maximal(values, samples, genes, 0.12)


def test_patterns_are_streamed_in_bounded_memory():
    actual = enumerate_patterns(simulate_correlated(60, 2000), EnumerationParameters(), TaskExecutor())
    next(actual)
    tracemalloc.start()
    written = sum(batch.genes.nbytes + batch.samples.nbytes for batch in islice(actual, 200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6 < written / 4


@pytest.mark.timeout(60)
def test_cancellation_stops_long_search():
    class CancellingExecutor(TaskExecutor):
        def map(self, task, shared, items, *, stage=None):
            for result in super().map(task, shared, items):
                yield result
                self.stop.fill(1)

    executor = CancellingExecutor()
    with pytest.raises(Cancelled):
        find_top(simulate_correlated(403, 418), 0.3, budget=10**13, executor=executor)


@pytest.mark.parametrize(("shape", "advice"), [((1000, 9000), "8,388"), ((10_001, 2), "10,000")])
def test_oversized_search_is_rejected_eagerly(shape, advice):
    values = np.broadcast_to(0.0, shape)
    with pytest.raises(LimitExceeded, match=advice) as enumeration_error:
        enumerate_patterns(values, EnumerationParameters(), TaskExecutor())
    with pytest.raises(LimitExceeded, match=advice) as top_error:
        find_top(values)
    assert enumeration_error.value.reason == top_error.value.reason == "SEARCH_TOO_LARGE"


def test_memory_layout_does_not_trigger_recompilation():
    values = simulate_correlated(20, 100).astype(np.float32)
    frozen = values.astype(float)
    frozen.flags.writeable = False
    assert (
        enumerate_all(np.asfortranarray(values))
        == enumerate_all(frozen)
        == enumerate_all(frozen.copy())
        != []
    )
    assert (
        len(search_kernels.mark_neighbours.signatures)
        == len(search_kernels.run_depth_first_search.signatures)
        == 1
    )
