"""Runs the depth-first search as short resumable tasks, so that it can be streamed, parallelized and cancelled."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from phenosift_server.engine.estimators.splash import search_kernels
from phenosift_server.engine.estimators.splash.bitsets import Words, pack, unpack
from phenosift_server.engine.estimators.splash.search_kernels import Int32Indices, Nodes, PatternBuffer, Stack
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.kernel import to_read_only
from phenosift_server.engine.types import Flags, Floats, Indices, Record

RequiredGenesGetter = Callable[[], Indices]  # the minimum gene count by sample count; never decreases

MAX_SHARDS = 32
MIN_QUOTA, MAX_QUOTA = 2_000_000, 16_000_000  # steps in one task
MAX_BATCH_IDS = 1_000_000  # a batch ends with the pattern that takes it past this many samples and genes


class PatternBatch(Record, frozen=True):
    """Pattern i has samples[sample_offsets[i]:sample_offsets[i + 1]], ascending, and likewise genes."""

    sample_offsets: Int32Indices
    samples: Int32Indices
    gene_offsets: Int32Indices
    genes: Int32Indices
    truncated: bool = False  # the budget ran out; set only on a search's last batch

    def __len__(self) -> int:
        return len(self.sample_offsets) - 1

    def get_pattern(self, i: int) -> tuple[Int32Indices, Int32Indices]:
        """Return the sample indices and the gene indices of pattern `i`."""
        samples = self.samples[self.sample_offsets[i] : self.sample_offsets[i + 1]]
        return samples, self.genes[self.gene_offsets[i] : self.gene_offsets[i + 1]]


class SearchSpace(Record, frozen=True):
    """What all tasks of a search share."""

    near: Words  # [sample, word, gene]
    degree_ranks: (
        Int32Indices  # the rank of each sample by how many neighbours it has; orders the root's branches
    )
    roots: Flags  # every pattern holds one of these samples


class Shard(Record, frozen=True):
    """A part of the search tree: a Stack down to its deepest unvisited branch."""

    path: Words
    candidates: Words
    branches: Words


class ShardTask(Record, frozen=True):
    """A shard to search for about `quota` steps."""

    shard: Shard
    required_genes: Indices
    quota: int


class ShardResult(Record, frozen=True):
    """The output of one task, and the part of its shard that is still unvisited."""

    patterns: PatternBatch
    steps: int
    remainder: Shard | None


class ShardedSearch:
    """One search of one matrix, and its budget accounting.

    Args:
        values: Shape (sample_count, gene_count), NaN where missing.
        delta: The maximum range of a gene.
        required_sample: A row that every pattern must contain, or None.
        get_required_genes: Returns the current size bounds.
        budget: The maximum number of steps.
        executor: Runs the tasks.
    """

    def __init__(
        self,
        values: Floats,
        delta: float,
        required_sample: int | None,
        get_required_genes: RequiredGenesGetter,
        budget: int,
        executor: TaskExecutor,
    ) -> None:
        self._space = _build_search_space(values, delta, required_sample, executor)
        self._get_required_genes, self._budget, self._executor = get_required_genes, budget, executor
        self.spent_steps = 0
        self.is_finished = False

    def iterate_batches(self, parallel_after: int) -> Iterator[PatternBatch]:
        """Yield the qualifying patterns, one batch per task.

        Tasks form one FIFO queue. Each new task, with its bounds and quota, depends only on the results before it in
        that queue, so the batches do not depend on how many tasks run concurrently.

        Args:
            parallel_after: The step count after which load balancing takes priority over best-first order.
        """
        all_samples = pack(np.ones(len(self._space.near), bool))
        root = Shard(np.zeros(1, np.uint64), all_samples[None], pack(self._space.roots)[None])
        queue, shard_count = deque([self._create_task(root)]), 1

        def drain_queue() -> Iterator[ShardTask]:
            while queue:
                yield queue.popleft()

        # `map` may exhaust the queue before the results that extend it arrive; it is then called again.
        while shard_count:
            for result in self._executor.map(_run_shard, self._space, drain_queue()):
                self.spent_steps += result.steps
                remainder = [] if result.remainder is None else [result.remainder]
                if remainder and shard_count < MAX_SHARDS:
                    remainder = _split_by_depth(remainder[0])
                    if self.spent_steps > parallel_after:
                        remainder[-1:] = _split_by_degree(remainder[-1], self._space.degree_ranks)
                shard_count += len(remainder) - 1
                self.is_finished = not shard_count or self.spent_steps >= self._budget
                yield replace(result.patterns, truncated=self.is_finished and shard_count > 0)
                if self.is_finished:
                    return
                queue.extend(map(self._create_task, remainder))

    def run_beam_search(self, width: int) -> Iterator[PatternBatch]:
        """Yield good patterns quickly, by growing `width` sample sets greedily from different samples."""
        space, near = self._space, to_read_only(self._space.near)
        sample_count, _, gene_count = near.shape
        # Each size of set takes one half of the rows, and its parents lie in the other.
        nodes, first = _allocate_nodes(space, 2 * (width + 1)), width + 1
        nodes.start[first] = first * gene_count
        output = _allocate_output(space, width * (sample_count + gene_count))
        candidates = np.empty_like(nodes.samples)
        roots = np.flatnonzero(space.roots)
        roots = roots[np.argsort(-space.degree_ranks[roots], kind="stable")[:width]]
        moves, sets = [(0, root) for root in roots.tolist()], [1 << root for root in roots.tolist()]
        size, limit = 1, (self.spent_steps + self._budget) // 2  # half of the remaining budget is reserved
        while moves and self.spent_steps < limit:
            bounds, support = self._get_required_genes(), nodes.support[first : first + len(moves)]
            support[:] = 0
            nodes.steps[0] = 5 * support.size + 2_000 * len(moves) + 100_000  # for choosing the next moves
            pairs, stop = np.array(moves, np.uint64), self._executor.stop
            count = search_kernels.expand_beam(
                near, bounds[size], nodes, pairs, first, candidates, output, stop
            )
            self._executor.raise_if_cancelled()
            self.spent_steps += int(nodes.steps[0])
            yield _copy_batch(output, count)
            size += 1
            best = _select_best_moves(sets, support, bounds[size:].min(), width)
            moves, sets = [(first + parent, sample) for parent, sample in best.values()], list(best)
            first = width + 1 - first

    def _create_task(self, shard: Shard) -> ShardTask:
        # Early tasks are short, so that a small search is parallelized too and its threshold tightens early.
        quota = min(max(self.spent_steps // 2, MIN_QUOTA), MAX_QUOTA, self._budget - self.spent_steps)
        return ShardTask(shard, self._get_required_genes(), max(quota, 1))


def _build_search_space(
    values: Floats, delta: float, required_sample: int | None, executor: TaskExecutor
) -> SearchSpace:
    sample_count, gene_count = values.shape
    near = np.zeros((sample_count, -(-sample_count // 64), gene_count), np.uint64)
    degrees = np.zeros(sample_count, np.int64)
    values = to_read_only(values, np.float64)
    search_kernels.mark_neighbours(values, float(delta), near, degrees, executor.stop)
    executor.raise_if_cancelled()
    roots = (np.arange(sample_count) == required_sample) | (required_sample is None)
    return SearchSpace(near, np.searchsorted(np.sort(degrees), degrees).astype(np.int32), roots)


def _select_best_moves(
    sets: list[int], support: Int32Indices, min_genes: int, width: int
) -> dict[int, tuple[int, int]]:
    """Return up to `width` distinct extended sets, as bitmasks, each with its parent's index and its new sample.

    Every set's best move comes first, so that one group of similar samples cannot fill the beam. Slots freed as sets
    merge or run out of genes go to the other moves that keep the most genes.
    """
    # The index breaks ties in support, whose order would otherwise depend on the processor.
    order = np.arange(support.size) - support.ravel() * np.int64(support.size)
    other_moves = np.sort(np.partition(order, min(4 * width, order.size - 1))[: 4 * width]) % order.size
    best_moves = support.argmax(axis=1) + np.arange(0, support.size, support.shape[1])
    indices = np.concatenate([best_moves, other_moves])
    parents, samples = np.divmod(indices[support.ravel()[indices] >= min_genes], support.shape[1])
    moves: dict[int, tuple[int, int]] = {}
    for parent, sample in zip(parents.tolist(), samples.tolist(), strict=True):
        moves.setdefault(sets[parent] | 1 << sample, (parent, sample))
        if len(moves) == width:
            break
    return moves


def _run_shard(space: SearchSpace, task: ShardTask, executor: TaskExecutor) -> ShardResult:
    shard, near, bounds = task.shard, to_read_only(space.near), to_read_only(task.required_genes)
    row_count, word_count, depth = len(near) + 1, near.shape[1], len(shard.path) - 1
    stack = Stack(np.zeros(row_count, np.uint64), *np.empty((2, row_count, word_count), np.uint64))
    for column, saved in zip(stack, (shard.path, shard.candidates, shard.branches), strict=True):
        column[: depth + 1] = saved
    nodes, output = _allocate_nodes(space, row_count), _allocate_output(space, MAX_BATCH_IDS)
    quota, stop = task.quota, executor.stop
    depth, count = search_kernels.run_depth_first_search(
        near, bounds, stack, depth, nodes, output, quota, stop
    )
    unfinished = np.flatnonzero(stack.branches[: depth + 1].any(axis=1))
    remainder = Shard(*(column[: unfinished[-1] + 1].copy() for column in stack)) if len(unfinished) else None
    return ShardResult(_copy_batch(output, count), int(nodes.steps[0]), remainder)


def _split_by_depth(shard: Shard) -> list[Shard]:
    """Split the branches nearest the root from the deeper ones."""
    split_depth = int(shard.branches.any(axis=1).argmax()) + 1
    if split_depth == len(shard.path):
        return [shard]
    deeper = shard.branches.copy()
    deeper[:split_depth] = 0
    shallow = Shard(shard.path[:split_depth], shard.candidates[:split_depth], shard.branches[:split_depth])
    return [replace(shard, branches=deeper), shallow]


def _split_by_degree(shard: Shard, degree_ranks: Int32Indices) -> list[Shard]:
    """Split a shard whose branches are all at one depth into its high-degree and its low-degree samples."""
    samples = unpack(shard.branches[-1])
    if len(samples) < 2:
        return [shard]
    flags = np.zeros(len(degree_ranks), bool)
    flags[samples[np.argsort(-degree_ranks[samples], kind="stable")[len(samples) // 2 :]]] = True
    low_degree = np.zeros_like(shard.branches)
    low_degree[-1] = pack(flags)
    # The first shard treats the second's branches as unvisited, and the second treats the first's as visited.
    high_degree_shard = Shard(shard.path, shard.candidates & ~low_degree, shard.branches & ~low_degree)
    return [high_degree_shard, replace(shard, branches=low_degree)]


def _allocate_nodes(space: SearchSpace, row_count: int) -> Nodes:
    """Allocate `row_count` nodes, the first being the root with every gene. Only touched pages become resident."""
    sample_count, word_count, gene_count = space.near.shape
    nodes = Nodes(
        samples=np.empty((row_count, word_count), np.uint64),
        start=np.zeros(row_count + 1, np.uint64),
        genes=np.empty(row_count * gene_count, np.uint32),
        masks=np.empty((word_count, row_count * gene_count), np.uint64),
        support=np.empty((row_count, sample_count), np.int32),
        addable=np.empty(word_count, np.uint64),
        viable=np.empty(word_count, np.uint64),
        per_gene=np.empty(gene_count, np.uint32),
        per_size=np.empty(sample_count + 1, np.int32),
        listed=np.empty(sample_count, np.int32),
        steps=np.zeros(1, np.int64),
    )
    nodes.samples[0], nodes.support[0], nodes.start[1] = 0, space.degree_ranks, gene_count
    nodes.genes[:gene_count], nodes.masks[:, :gene_count] = np.arange(gene_count), ~np.uint64(0)
    return nodes


def _allocate_output(space: SearchSpace, id_count: int) -> PatternBuffer:
    capacity = id_count + space.near.shape[0] + space.near.shape[2]
    patterns = capacity // 3 + 2  # each has at least two samples and a gene
    output = PatternBuffer(*(np.empty(size, np.int32) for size in (patterns, capacity, patterns, capacity)))
    output.sample_offsets[0] = output.gene_offsets[0] = 0
    return output


def _copy_batch(output: PatternBuffer, count: int) -> PatternBatch:
    sample_offsets, gene_offsets = output.sample_offsets[: count + 1], output.gene_offsets[: count + 1]
    samples, genes = output.samples[: sample_offsets[-1]], output.genes[: gene_offsets[-1]]
    return PatternBatch(sample_offsets.copy(), samples.copy(), gene_offsets.copy(), genes.copy())
