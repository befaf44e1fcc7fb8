"""The hot loop: a metric under a whole generation of weight vectors, from ranks found by counting.

A box whose lowest corner beats a held-out item counts whole, and one whose highest corner loses is skipped.
Only boxes in doubt are opened, and a lane stops counting at k. Scores are first summed in float32; a leaf
with one that is too close to call is summed again in float64, which is exact.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, float64, int64, uint32, uint64
from numpy.typing import NDArray

from factors.compiled import compiled_inner
from factors.data import Indices
from tuner.ranking.blend import Floats
from tuner.ranking.kernel.index import RankIndex
from tuner.ranking.kernel.lanes import (
    LANES,
    Lanes,
    above,
    add,
    add_product,
    larger,
    load,
    prefetch,
    roughly,
    splat,
    store,
    store_whole,
    where,
)
from tuner.ranking.kernel.tree import BRANCH_COLUMN, END, FANOUT, LEAF_COLUMN, Words
from tuner.ranking.metrics import MetricTables, Points, add_points
from tuner.ranking.scaling import LAST, LogScores
from tuner.spec.weights import WEIGHT_STEPS

# Without fetching ahead, the kernel would spend much of its time waiting for memory.
LINE = 16  # words in a cache line
NODES_AHEAD = 5
LEAF_LINES, BRANCH_LINES = 13, 24  # enough for about twelve columns
TOP_LINES = 32  # at the end of the next user's tree, which has its root
NEXT_LINES = 4  # of the next user's strongest branches, for each leaf of this one's


class Generation(NamedTuple):
    """Arrays of LANES columns, and room to work."""

    all_weights: Floats  # a row for each column of log scores
    rounding: float  # the most that a float32 sum can be off, for each unit of the highest log score
    # For one user at a time:
    weights: Floats  # a row for each column of the tree
    rough_weights: NDArray[float32]
    ranks: Indices  # a row for each held-out item
    nth: Indices
    totals: Floats
    # For one held-out item at a time:
    queue: NDArray[uint32]  # the nodes to open
    in_doubt: NDArray[uint32]  # for each of those, the lanes that need it


class Tree(NamedTuple):
    words: Words
    root: int
    branches: int  # where they start
    next_branches: int  # the following user's


class Threshold(NamedTuple):
    """What a rival must beat."""

    item: int
    score: Lanes
    surely_above: Lanes  # a rough score that reaches this beats the held-out item
    maybe_above: Lanes  # and one that is not above this loses


def total_points(index: RankIndex, weights: Floats, tables: MetricTables) -> Points:
    """The sum of the users' scores under each lane of `weights`, which is columns × LANES."""
    # Each factor's term rounds once or twice, and the thresholds round too.
    rounding = (2 * np.count_nonzero(weights[:, 0]) + 2) * 2.0**-24 * WEIGHT_STEPS
    most_nodes, most_held = np.diff(index.word_starts).max() // FANOUT, np.diff(index.held_starts).max()
    generation = Generation(
        all_weights=weights,
        rounding=rounding,
        weights=np.empty_like(weights),
        rough_weights=_aligned(len(weights)),
        ranks=np.empty((most_held, LANES), np.int32),
        nth=np.empty(LANES, np.int32),
        totals=np.empty(LANES),
        queue=np.empty(most_nodes + 1, uint32),
        in_doubt=np.empty(most_nodes + 1, uint32),
    )
    points = np.zeros(LANES, int64)
    _count_index(index, generation, tables, points)
    return points


@compiled_inner
def _count_index(index: RankIndex, generation: Generation, tables: MetricTables, points: Points) -> None:
    starts, last, k = index.word_starts, len(index.roots) - 1, float32(len(tables.of_place) - 1)
    for user in range(last + 1):
        following = min(user + 1, last)
        _fetch(index.words, starts[following + 1], -TOP_LINES, 0)
        next_branches = starts[following] + index.branches[following] - starts[user]
        tree = Tree(index.words[starts[user] :], index.roots[user], index.branches[user], next_branches)
        _merge_weights(generation, index.merged[user])
        margin = generation.rounding * index.highest_log_scores[user] + 1
        first = index.held_starts[user]
        ranks = generation.ranks[: index.held_starts[user + 1] - first]
        for n in range(len(ranks)):
            threshold = _threshold(
                generation, index.held[first + n], index.held_log_scores[first + n], margin
            )
            store_whole(ranks, n, _count_tree(tree, generation, threshold, k))
        add_points(points, ranks, tables, user, first, generation.nth, generation.totals)


@compiled_inner
def _count_tree(tree: Tree, generation: Generation, threshold: Threshold, k: float32) -> Lanes:
    """The rank from 0, or k or more.

    Breadth first and strongest first, which puts lanes past k early. Leaves are all equally deep, so they
    come after every branch in the queue.
    """
    words, queue, in_doubt, ahead = tree.words, generation.queue, generation.in_doubt, splat(float32(0))
    queue[0], in_doubt[0], head, fetched, tail = tree.root, (1 << LANES) - 1, 0, 1, 1
    while head < tail and _word(queue, head) >= tree.branches:
        while fetched < min(head + NODES_AHEAD, tail):
            _fetch(words, _word(queue, fetched), -2, BRANCH_LINES)
            fetched += 1
        lanes = in_doubt[uint32(head)] & above(splat(k), ahead)
        if lanes:
            count, tail = _count_branch(words, _word(queue, head), generation, threshold, lanes, tail)
            ahead = where(lanes, add(ahead, count), ahead)
        head += 1

    for n in range(fetched, min(head + NODES_AHEAD, tail)):
        _fetch(words, _word(queue, n), 0, LEAF_LINES)
    for n in range(head, tail):
        counting = above(splat(k), ahead)
        if not counting:
            break
        _fetch(words, _word(queue, min(n + NODES_AHEAD, tail - 1)), 0, LEAF_LINES)
        _fetch(words, tree.next_branches + (n - head) * NEXT_LINES * LINE, 0, NEXT_LINES)
        lanes = in_doubt[uint32(n)] & counting
        if lanes:
            count = _count_leaf(words, _word(queue, n), generation, threshold, lanes)
            ahead = where(lanes, add(ahead, count), ahead)
    return ahead


@compiled_inner
def _count_branch(
    words: Words, node: int, generation: Generation, threshold: Threshold, lanes: int, tail: int
) -> tuple[Lanes, int]:
    """Counts the children that win whole, and queues those in doubt."""
    count, n_entries = splat(float32(0)), _word(words, node)
    children = node - 2 * FANOUT
    for start in range(0, n_entries, 4):
        a, b, c, d, e, f, g, h = _eight_scores(words, node, generation, 2 * start, BRANCH_COLUMN)
        for n, (lowest, highest) in enumerate(((a, b), (c, d), (e, f), (g, h))):
            if start + n < n_entries:
                child, wins = children + 2 * (start + n), above(lowest, threshold.surely_above)
                count = where(wins, add(count, splat(_float(words, child + 1))), count)
                doubt = uint32(lanes & above(highest, threshold.maybe_above) & ~wins)
                generation.queue[uint32(tail)], generation.in_doubt[uint32(tail)] = _word(words, child), doubt
                tail += int(doubt != 0)
    return count, tail


@compiled_inner
def _count_leaf(words: Words, node: int, generation: Generation, threshold: Threshold, lanes: int) -> Lanes:
    count, best_loser = splat(float32(FANOUT)), splat(float32(-np.inf))
    for start in range(0, _word(words, node), 8):
        for score in _eight_scores(words, node, generation, start, LEAF_COLUMN):
            loses = above(threshold.surely_above, score)
            count = where(loses, add(count, splat(float32(-1))), count)
            best_loser = where(loses, larger(best_loser, score), best_loser)
    # The last leaf may repeat an entry.
    unsure = lanes & above(best_loser, threshold.maybe_above) if _word(words, node) == FANOUT else lanes
    if unsure:
        return where(unsure, _count_leaf_exactly(words, node, generation, threshold), count)
    return count


@compiled_inner
def _count_leaf_exactly(words: Words, node: int, generation: Generation, threshold: Threshold) -> Lanes:
    count = splat(float32(0))
    for entry in range(_word(words, node)):
        score, column = splat(0.0), node + 1
        while _word(words, column) != END:
            weight = load(generation.weights, _word(words, column))
            score = add_product(score, weight, splat(float64(_float(words, column + 1 + entry))))
            column += LEAF_COLUMN
        wins_ties = _word(words, node - FANOUT + entry) < threshold.item
        least = add(threshold.score, splat(-float64(wins_ties)))  # scores are whole numbers
        count = where(above(larger(score, splat(LAST)), least), add(count, splat(float32(1))), count)
    return count


@compiled_inner
def _eight_scores(
    words: Words, node: int, generation: Generation, start: int, stride: int
) -> tuple[Lanes, ...]:
    """As many sums as fit in registers. A loop up to END isn't unrolled, which would be slower."""
    a = b = c = d = e = f = g = h = splat(float32(0))
    column = node + 1
    while _word(words, column) != END:
        weight, at = load(generation.rough_weights, _word(words, column)), column + 1 + start
        a = add_product(a, weight, splat(_float(words, at)))
        b = add_product(b, weight, splat(_float(words, at + 1)))
        c = add_product(c, weight, splat(_float(words, at + 2)))
        d = add_product(d, weight, splat(_float(words, at + 3)))
        e = add_product(e, weight, splat(_float(words, at + 4)))
        f = add_product(f, weight, splat(_float(words, at + 5)))
        g = add_product(g, weight, splat(_float(words, at + 6)))
        h = add_product(h, weight, splat(_float(words, at + 7)))
        column += stride
    return a, b, c, d, e, f, g, h


@compiled_inner
def _fetch(words: Words, at: int, first_line: int, end_line: int) -> None:
    for line in range(first_line, end_line):
        prefetch(words, at + line * LINE)


@compiled_inner
def _word(words: Words, at: int) -> Any:
    """An unsigned index spares Numba its test for a negative one."""
    return int64(words[uint64(at)])


@compiled_inner
def _float(words: Words, at: int) -> float32:
    return uint32(words[uint64(at)]).view(float32)


@compiled_inner
def _threshold(generation: Generation, item: int, log_scores: LogScores, margin: float) -> Threshold:
    score = splat(0.0)
    for column in range(len(log_scores)):
        score = add_product(score, load(generation.all_weights, column), splat(float64(log_scores[column])))
    # An item with a zero ties with every other such item, however low its rough score.
    lower = where(above(score, splat(LAST)), add(score, splat(-margin)), splat(-np.inf))
    score = larger(score, splat(LAST))
    return Threshold(item, score, roughly(add(score, splat(margin))), roughly(lower))


@compiled_inner
def _merge_weights(generation: Generation, merged: Indices) -> None:
    for column in range(len(merged)):
        store(generation.weights, column, splat(0.0))
    for column in range(len(merged)):
        weights = add(load(generation.weights, merged[column]), load(generation.all_weights, column))
        store(generation.weights, merged[column], weights)
        store(generation.rough_weights, merged[column], roughly(weights))


def _aligned(n_rows: int) -> NDArray[float32]:
    """Rows that start on a cache line; a vector that straddles two costs double."""
    memory = np.zeros(n_rows * LANES + LINE, float32)
    start = -memory.ctypes.data // memory.itemsize % LINE
    return memory[start : start + n_rows * LANES].reshape(n_rows, LANES)
