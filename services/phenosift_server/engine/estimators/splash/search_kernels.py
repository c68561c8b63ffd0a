"""The kernels of SPLASH: a depth-first search over sets of samples.

On a line, values span at most δ exactly when each two of them do. So `near[s, :, g]`, the set of samples
within δ of sample s on gene g, is all that the search knows of the data.

A node at depth j is a set of j samples. Its *live* genes are those on which it is δ-valid, each with a
*mask*: the AND of `near` over the node, which is the samples that could join without losing that gene. A
sample in every mask is *addable*, and a node with none is a maximal pattern. It *qualifies* if it has
`required_genes[j]` genes.

Positions are unsigned (`U`), which spares every array access a test for a negative index; counts are signed
(`S`). All is in one file because numba's cache notices changes only in the file of the kernel itself.
"""

from typing import Any, NamedTuple

import numpy as np

from phenosift_server.engine.estimators.splash.bitsets import Words, count_trailing_zeros, popcount
from phenosift_server.engine.executor import StopFlag
from phenosift_server.engine.kernel import non_allocating_kernel, subroutine
from phenosift_server.engine.types import Floats, Indices

Int32Indices = np.ndarray[Any, np.dtype[np.int32]]
Positions = np.ndarray[Any, np.dtype[np.uint32]]
U = np.uint64
S: Any = np.int64
ONE = U(1)
BYTE_LANES = U(0x0101010101010101)
GENE_BLOCK = 512  # so many genes of every sample stay in the processor's cache
MAX_UNCOUNTED_SUPPORT = 4  # `_add_sample` tells, at little cost, which samples keep up to this many genes


class Stack(NamedTuple):
    """The unvisited part of the search tree, with a row for each depth."""

    path: Words  # the sample added on leaving this depth
    candidates: Words  # the samples that descendants may add
    branches: Words  # the candidates whose child is still to be visited


class Nodes(NamedTuple):
    """Nodes, one a row, and scratch space. In the walk, a node's row is its depth."""

    samples: Words  # [row, word]
    start: Words  # a row's live genes lie from start[row] up to start[row + 1] of `genes` and `masks`
    genes: Positions
    masks: Words  # [word, live gene]
    support: Int32Indices  # [row, sample]: how many live genes a candidate would keep
    addable: Words  # of the newest node
    viable: Words  # of the newest node: samples that may keep enough genes
    per_gene: Positions  # which live genes are kept, or how many candidates each reaches
    per_size: Int32Indices  # [m]: how many live genes reach m candidates
    listed: Int32Indices  # the candidates whose support was last counted
    steps: Indices  # one number: the work done, weighted so that a step takes about a nanosecond


class PatternBuffer(NamedTuple):
    """Preallocated output, laid out as a PatternBatch."""

    sample_offsets: Int32Indices
    samples: Int32Indices
    gene_offsets: Int32Indices
    genes: Int32Indices


@non_allocating_kernel
def mark_neighbours(values: Floats, delta: float, near: Words, degrees: Indices, stop: StopFlag) -> None:
    """Build the neighbour bitsets. A missing value has no neighbours.

    Args:
        values: Shape (sample_count, gene_count).
        delta: The maximum distance between neighbours.
        near: Zeroed output of shape (sample_count, word_count, gene_count).
        degrees: Zeroed output: each sample's number of set bits in `near`.
        stop: The cancellation flag.
    """
    for first in range(0, values.shape[1], GENE_BLOCK):
        genes = range(U(first), U(min(first + GENE_BLOCK, values.shape[1])))
        for a in range(len(values)):
            if stop[0]:
                return
            for b in range(len(values)):
                word, bit = U(b >> 6), ONE << U(b & 63)
                for g in genes:
                    near[a, word, g] |= bit if abs(values[a, g] - values[b, g]) <= delta else U(0)
            count = 0
            for w in range(near.shape[1]):
                for g in genes:
                    count += popcount(near[a, w, g])
            degrees[a] += count


@non_allocating_kernel
def run_depth_first_search(
    near: Words,
    required_genes: Indices,
    stack: Stack,
    depth: int,
    nodes: Nodes,
    output: PatternBuffer,
    quota: int,
    stop: StopFlag,
) -> tuple[int, int]:
    """Resume the depth-first search.

    A child's candidates leave out its parent's unvisited branches, so no set is reached twice.

    Args:
        near: The neighbour bitsets.
        required_genes: The minimum gene count, by sample count.
        stack: The search state; updated in place.
        depth: The deepest valid row of `stack`.
        nodes: Scratch space with the root in row 0.
        output: Receives the patterns.
        quota: The approximate number of steps to run.
        stop: The cancellation flag.

    Returns:
        The depth reached and the number of patterns written.
    """
    min_genes = _find_minimum(required_genes)
    for ancestor in range(depth):
        if not stop[0]:
            _add_sample(near, nodes, U(ancestor), U(ancestor + 1), stack.path[ancestor], min_genes)
            _count_support(nodes, U(ancestor + 1), stack.candidates)
    quota += 2 * nodes.steps[0]  # rebuilding a long path must not use up the quota
    count = 0
    while depth >= 0 and nodes.steps[0] < quota and _has_capacity(output, count, near) and not stop[0]:
        parent, child = U(depth), U(depth + 1)
        has_support = required_genes[child] > MAX_UNCOUNTED_SUPPORT
        if not _choose_branch(stack, nodes, parent, by_support=has_support):
            depth -= 1
            continue
        if has_support and depth and _should_prune(stack, nodes, parent, required_genes):
            continue
        genes = _add_sample(near, nodes, parent, child, stack.path[parent], min_genes)
        addable = any_candidate = U(0)
        for w in range(U(near.shape[1])):
            inherited = stack.candidates[parent, w] & ~stack.branches[parent, w]
            stack.candidates[child, w] = inherited & nodes.viable[w]
            any_candidate |= stack.candidates[child, w]
            addable |= nodes.addable[w]
        if genes >= required_genes[child] and not addable:
            count = _write_pattern(nodes, child, output, count)
        if any_candidate and (
            required_genes[child + ONE] <= MAX_UNCOUNTED_SUPPORT
            or _propagate_bounds(nodes, child, stack.candidates, required_genes)
        ):
            for w in range(U(near.shape[1])):
                stack.branches[child, w] = stack.candidates[child, w]
            if addable:
                _apply_pivot(near, stack, nodes, child)
            depth += 1
    return depth, count


@non_allocating_kernel
def expand_beam(
    near: Words,
    required_genes: int,
    nodes: Nodes,
    moves: Words,
    first: int,
    candidates: Words,
    output: PatternBuffer,
    stop: StopFlag,
) -> int:
    """Expand one level of the beam search, computing each child's support for every sample.

    Args:
        near: The neighbour bitsets.
        required_genes: The minimum gene count of a pattern at this level.
        nodes: Contains the parents and receives the children.
        moves: Pairs of a parent's row and a sample to add, of shape (move_count, 2).
        first: The row of the first child.
        candidates: Scratch space in the shape of `nodes.samples`.
        output: Receives the patterns.
        stop: The cancellation flag.

    Returns:
        The number of patterns written.
    """
    count = 0
    for m in range(len(moves)):
        if stop[0]:
            break
        child = U(first + m)
        genes = _add_sample(near, nodes, moves[m, 0], child, moves[m, 1], 1)
        addable = U(0)
        for w in range(U(near.shape[1])):
            candidates[child, w] = nodes.viable[w]
            addable |= nodes.addable[w]
        if genes >= required_genes and not addable:
            count = _write_pattern(nodes, child, output, count)
        _count_support(nodes, child, candidates)
    return count


@subroutine
def _add_sample(near: Words, nodes: Nodes, parent: U, child: U, sample: U, min_genes: int) -> int:
    """Make row `child` the node in row `parent` plus `sample`, and return its number of genes."""
    first, end, offset = nodes.start[parent], nodes.start[parent + ONE], nodes.start[child]
    word, bit = sample >> U(6), sample & U(63)
    kept, k = nodes.per_gene, U(0)
    for i in range(first, end):
        kept[k] = i
        k += (nodes.masks[word, i] >> bit) & ONE
    nodes.start[child + ONE] = offset + k
    for w in range(U(near.shape[1])):
        in_all = ~U(0)
        once = twice = thrice = often = U(0)
        for i in range(k):
            gene = nodes.genes[offset + U(i)] = nodes.genes[kept[i]]
            mask = nodes.masks[w, offset + U(i)] = nodes.masks[w, kept[i]] & near[sample, w, gene]
            in_all &= mask
            often |= thrice & mask
            thrice |= twice & mask
            twice |= once & mask
            once |= mask
        members = nodes.samples[child, w] = nodes.samples[parent, w] | (U(w == word) << bit)
        nodes.addable[w] = in_all & ~members
        frequent = often if min_genes > 3 else thrice if min_genes > 2 else twice if min_genes > 1 else once
        nodes.viable[w] = frequent & ~members
    nodes.steps[0] += 20 + S(end - first) // 2 + (10 + 2 * S(k)) * near.shape[1]
    return int(S(k))


@subroutine
def _choose_branch(stack: Stack, nodes: Nodes, depth: U, by_support: bool) -> bool:
    """Move a branch to the path and return whether there was one; if `by_support`, the best supported.

    Later branches have more candidates, so it is cheaper for them to be those with fewer genes.
    """
    best, maximum = U(0), -1
    for w in range(U(stack.branches.shape[1])):
        remaining = stack.branches[depth, w]
        while remaining and (by_support or maximum < 0):
            sample = U(64) * U(w) + count_trailing_zeros(remaining)
            support = nodes.support[depth, sample] if by_support else 0
            if support > maximum:
                best, maximum = sample, support
            remaining &= remaining - ONE
    if maximum >= 0:
        stack.path[depth] = best
        stack.branches[depth, best >> U(6)] ^= ONE << (best & U(63))
    return maximum >= 0


@subroutine
def _should_prune(stack: Stack, nodes: Nodes, depth: U, required_genes: Indices) -> bool:
    """Whether the chosen branch keeps too few genes for every size that its candidates could bring it to."""
    genes, maximum = nodes.support[depth, stack.path[depth]], S(depth)
    for w in range(U(stack.branches.shape[1])):
        maximum += popcount(stack.candidates[depth, w] & ~stack.branches[depth, w])
    nodes.steps[0] += 10
    while maximum > S(depth) and genes < required_genes[maximum]:
        maximum -= 1
    return bool(maximum == S(depth))


@subroutine
def _apply_pivot(near: Words, stack: Stack, nodes: Nodes, depth: U) -> None:
    """Keep only the branches that can lead to a maximal pattern, as Bron–Kerbosch does for cliques.

    The pivot is an addable sample. It stays addable until a descendant takes either it or a sample too far
    from it on a live gene. One that is no candidate is best, since only the second way is then left.
    """
    pivot = U(0)
    for w in range(U(near.shape[1])):
        excluded = nodes.addable[w] & ~stack.candidates[depth, w]
        if nodes.addable[w]:
            pivot = U(64) * U(w) + count_trailing_zeros(excluded if excluded else nodes.addable[w])
        if excluded:
            break
    first, end = nodes.start[depth], nodes.start[depth + ONE]
    for w in range(U(near.shape[1])):
        allowed = U(w == pivot >> U(6)) << (pivot & U(63))
        for i in range(first, end):
            allowed |= nodes.masks[w, i] & ~near[pivot, w, nodes.genes[i]]
        stack.branches[depth, w] &= allowed
    nodes.steps[0] += (10 + S(end - first)) * near.shape[1]


@subroutine
def _propagate_bounds(nodes: Nodes, depth: U, candidates: Words, required_genes: Indices) -> bool:
    """Drop the genes and candidates that no qualifying descendant has. Returns whether there can be one.

    A descendant with m more samples takes required_genes[depth + m] genes that each reach m candidates, and m
    candidates that each keep as many genes. Dropping either kind weakens the other, so this repeats.
    """
    while True:
        n = _count_reach(nodes, depth, candidates)
        reaching, min_added = nodes.per_size, 0
        for added in range(n, 0, -1):
            if reaching[added] >= required_genes[S(depth) + added]:
                min_added = added
        if not min_added:
            return False
        if (
            8 * reaching[min_added] < 7 * reaching[0]
        ):  # compaction that drops fewer genes costs more than it saves
            _drop_genes(nodes, depth, min_added)
        _count_support(nodes, depth, candidates)
        threshold, kept_count = _compute_min_support(nodes, depth, n, required_genes), n
        for c in range(n):
            sample = U(nodes.listed[c])
            is_pruned = nodes.support[depth, sample] < threshold
            candidates[depth, sample >> U(6)] ^= U(is_pruned) << (sample & U(63))
            kept_count -= is_pruned
        if kept_count == n or kept_count == 0:
            return kept_count > 0


@subroutine
def _compute_min_support(nodes: Nodes, depth: U, n: int, required_genes: Indices) -> int:
    """The fewest genes of any descendant that both the live genes and the n listed candidates allow."""
    reaching = nodes.per_size
    min_support: int = reaching[0] + 1
    for added in range(n, 0, -1):
        genes = required_genes[S(depth) + added]
        if genes <= reaching[added] and genes < min_support:
            eligible_count = 0
            for c in range(n):
                eligible_count += nodes.support[depth, U(nodes.listed[c])] >= genes
            min_support = genes if eligible_count >= added else min_support
            nodes.steps[0] += n
    return min_support


@subroutine
def _count_reach(nodes: Nodes, depth: U, candidates: Words) -> int:
    """Fill in `per_gene`, and `per_size` with the genes that reach at least m. Counts the candidates."""
    first, k = nodes.start[depth], nodes.start[depth + ONE] - nodes.start[depth]
    n = 0
    for w in range(U(candidates.shape[1])):
        word = candidates[depth, w]
        if word:
            for i in range(k):
                reached_count = popcount(nodes.masks[w, first + U(i)] & word)
                nodes.per_gene[i] = (nodes.per_gene[i] if n else 0) + reached_count
            n += popcount(word)
            nodes.steps[0] += 10 + S(k)
    for size in range(n + 1):
        nodes.per_size[size] = 0
    for i in range(k):
        nodes.per_size[nodes.per_gene[i]] += 1
    for size in range(n, 0, -1):
        nodes.per_size[size - 1] += nodes.per_size[size]
    nodes.steps[0] += 20 + S(k) + 2 * n
    return n


@subroutine
def _drop_genes(nodes: Nodes, depth: U, min_reach: int) -> None:
    first, end = nodes.start[depth], nodes.start[depth + ONE]
    kept, k = nodes.per_gene, U(0)
    for i in range(first, end):
        is_kept = nodes.per_gene[U(i) - first] >= min_reach
        kept[k] = i
        k += U(is_kept)
    for i in range(k):
        nodes.genes[first + U(i)] = nodes.genes[kept[i]]
    for w in range(U(len(nodes.masks))):
        for i in range(k):
            nodes.masks[w, first + U(i)] = nodes.masks[w, kept[i]]
    nodes.start[depth + ONE] = first + k
    nodes.steps[0] += S(end - first) + S(k) * len(nodes.masks)


@subroutine
def _count_support(nodes: Nodes, depth: U, candidates: Words) -> int:
    """Fill in `support` for the candidates and list them. Returns how many there are.

    The eight bytes of a word count for eight samples at once, and are emptied before they can overflow.
    """
    n = _list_members(candidates, depth, nodes.listed, 0)
    for c in range(n):
        nodes.support[depth, U(nodes.listed[c])] = 0
    first, end = nodes.start[depth], nodes.start[depth + ONE]
    for w in range(U(candidates.shape[1])):
        for shift in range(U(8)):
            lanes, offset = (candidates[depth, w] >> shift) & BYTE_LANES, first
            while lanes and offset < end:
                counts, remaining, chunk_end = U(0), lanes, min(offset + U(240), end)
                for i in range(offset, chunk_end):
                    counts += (nodes.masks[w, i] >> shift) & BYTE_LANES
                while remaining:
                    lane = count_trailing_zeros(remaining)
                    nodes.support[depth, U(64) * w + shift + lane] += (counts >> lane) & U(255)
                    remaining &= remaining - ONE
                nodes.steps[0] += 20 + S(chunk_end - offset) // 4
                offset = chunk_end
    return n


@subroutine
def _write_pattern(nodes: Nodes, depth: U, output: PatternBuffer, count: int) -> int:
    start = output.sample_offsets[count]
    output.sample_offsets[count + 1] = _list_members(nodes.samples, depth, output.samples, start)
    first, offset = nodes.start[depth], U(output.gene_offsets[count])
    k = nodes.start[depth + ONE] - first
    for i in range(k):
        output.genes[offset + U(i)] = nodes.genes[first + U(i)]
    output.gene_offsets[count + 1] = offset + k
    nodes.steps[0] += 8 * (S(k) + output.sample_offsets[count + 1] - output.sample_offsets[count])
    return count + 1


@subroutine
def _has_capacity(output: PatternBuffer, count: int, near: Words) -> bool:
    used = output.sample_offsets[count] + output.gene_offsets[count]
    return bool(used + len(near) + near.shape[2] < len(output.genes))


@subroutine
def _list_members(sets: Words, depth: U, destination: Int32Indices, offset: int) -> int:
    """Write the members of sets[depth], ascending, from destination[offset] on. Returns where they end."""
    for w in range(U(sets.shape[1])):
        remaining = sets[depth, w]
        while remaining:
            destination[U(offset)] = U(64) * U(w) + count_trailing_zeros(remaining)
            offset += 1
            remaining &= remaining - ONE
    return offset


@subroutine
def _find_minimum(required_genes: Indices) -> int:
    min_genes = required_genes[0]
    for j in range(len(required_genes)):
        min_genes = min(min_genes, required_genes[j])
    return int(min_genes)
