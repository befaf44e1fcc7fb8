"""The hot loop: a metric under a whole generation of weight vectors, from ranks found by counting.

A box whose lowest corner beats a held-out item counts whole, and one whose highest corner loses is skipped.
Only boxes in doubt are opened, and only for the weight vectors (lanes) that are in doubt. A lane stops
counting at k. Scores are first summed in float32; a leaf with one that is too close to call is summed again
in float64, which is exact.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from factors.compiled import compiled_inner
from factors.data import Indices
from factors.fitting import read_only
from factors.prefetch import prefetch
from tuner.ranking.blend import Floats
from tuner.ranking.kernel.index import RankIndex
from tuner.ranking.kernel.tree import COLUMNS, FANOUT, FIRST, SIZE, TABLE, Words
from tuner.ranking.kernel.vectors import (
    Vector,
    above,
    add,
    add_product,
    count_bits,
    larger,
    load,
    lowest_bit,
    splat,
    store,
    where,
    widened,
)
from tuner.ranking.metrics import MetricTables, Points, add_points
from tuner.ranking.scaling import LAST, LogScores
from tuner.spec.weights import WEIGHT_STEPS

LANES = 32  # the most weight vectors in a generation: a bit for each fits in a word

# Without fetching ahead, the kernel would spend much of its time waiting for memory.
LEAVES_AHEAD = 3
NEXT_LINES = 4  # of the next user's table and branches, for each leaf of this one's
LEAVES_AT_ONCE = 4  # to see which lanes are past k, the processor must wait for all its sums

# A lane's words: two rough thresholds, a (place in a node's row, rough weight) for each factor, and a 0.
SURELY_ABOVE, MAYBE_ABOVE, TERMS = range(3)


class Generation(NamedTuple):
    """Weight vectors, and room to work."""

    columns: Indices  # lanes × factors
    weights: Floats  # the same
    lanes: Words  # a row for each
    used: Words  # the places in a node's row that any lane reads
    stride: int  # of a tree's table
    rounding: float  # the most that a float32 sum can be off, for each unit of the highest log score
    # For one user at a time:
    ranks: Indices  # held-out items × LANES
    nth: Indices
    totals: Floats
    # For one held-out item at a time:
    own_scores: Floats  # in each lane
    queue: Words  # the rows of the nodes to open
    in_doubt: Words  # for each of those, the lanes that need it


class Part(NamedTuple):
    """Some users' index, and the metric for them."""

    trees: RankIndex
    tables: MetricTables
    most_nodes: int  # of any user
    most_held: int

    @classmethod
    def of(cls, index: RankIndex, tables: MetricTables) -> "Part":
        """`tables` are the whole holdout's."""
        # Numba would compile again for each mix of mapped and writable arrays.
        trees = RankIndex._make(read_only(np.asarray(array)) for array in index)
        sizes = np.diff(index.word_starts).max() // FANOUT, np.diff(index.held_starts).max()
        return cls(trees, tables.only(index.user_places, index.held_places), *sizes)


def total_points(parts: Sequence[Part], columns: Indices, weights: Floats) -> Points:
    """The sum of the users' scores in each lane. A lane gives a weight above 0 to each of its columns."""
    n_lanes, n_factors = weights.shape
    most_nodes = max(part.most_nodes for part in parts)
    lanes = np.zeros((n_lanes, TERMS + 2 * n_factors + 1), uint32)
    lanes[:, TERMS:-1:2], lanes[:, TERMS + 1 :: 2] = COLUMNS + columns, weights.astype(float32).view(uint32)
    generation = Generation(
        columns=columns.astype(int32),
        weights=weights,
        lanes=lanes,
        used=np.unique(COLUMNS + columns).astype(uint32),
        stride=COLUMNS + parts[0].trees.bottoms.shape[1],
        # Each factor's term rounds once or twice, and the thresholds round too.
        rounding=(2 * n_factors + 2) * 2.0**-24 * WEIGHT_STEPS,
        ranks=np.empty((max(part.most_held for part in parts), LANES), int32),
        nth=np.empty(n_lanes, int32),
        totals=np.empty(n_lanes),
        own_scores=np.empty(n_lanes),
        queue=np.empty(most_nodes + FANOUT, uint32),
        in_doubt=np.empty(most_nodes + FANOUT, uint32),
    )
    points = np.zeros(n_lanes, int64)
    for part in parts:
        _count_index(part.trees, generation, part.tables, points)
    return points


@compiled_inner
def _count_index(index: RankIndex, generation: Generation, tables: MetricTables, points: Points) -> None:
    starts, k = index.word_starts, len(tables.of_place) - 1
    for user in range(len(starts) - 1):
        tree = index.words[starts[user] : starts[user + 1]]
        margin = generation.rounding * index.magnitudes[user] + 1
        first = index.held_starts[user]
        ranks = generation.ranks[: index.held_starts[user + 1] - first]
        for n in range(len(ranks)):
            last = _set_thresholds(generation, index.held_log_scores[first + n], index.bottoms[user], margin)
            for lane in range(LANES):
                ranks[n, lane] = k if index.held_is_late[first + n] and last >> lane & 1 else 0
            _count_tree(tree, generation, index.held[first + n], k, ranks[n])
        add_points(points, ranks, tables, user, first, generation.nth, generation.totals)


@compiled_inner
def _count_tree(tree: Words, generation: Generation, item: int, k: int, ahead: Indices) -> None:
    """Counts the rivals ahead in each lane, up to k or more.

    Breadth first and strongest first, which puts lanes past k early. Leaves are all equally deep, so they
    come after every branch in the queue.
    """
    queue, in_doubt, head, tail = generation.queue, generation.in_doubt, 0, 1
    queue[0], in_doubt[0] = TABLE, (1 << len(generation.lanes)) - 1
    while head < tail and _word(tree, _word(queue, head) + SIZE):
        _fetch_node(tree, _word(queue, min(head + 1, tail - 1)), generation, 0)
        _fetch_node(tree, _word(queue, min(head + 1, tail - 1)), generation, FANOUT)
        lanes = _word(in_doubt, head) & _below(ahead, k)
        tail = _count_branch(tree, _word(queue, head), generation, lanes, ahead, tail)
        head += 1
    for first in range(head, tail, LEAVES_AT_ONCE):
        counting = _below(ahead, k)
        for n in range(first, min(first + LEAVES_AT_ONCE, tail)):
            if _word(in_doubt, n) & counting:
                _fetch_node(tree, _word(queue, min(n + LEAVES_AHEAD, tail - 1)), generation, 0)
                for line in range(NEXT_LINES):
                    prefetch(tree, len(tree) + (n * NEXT_LINES + line) * FANOUT)
                _count_leaf(tree, _word(queue, n), generation, _word(in_doubt, n) & counting, ahead, item)


@compiled_inner
def _count_branch(
    tree: Words, node: int, generation: Generation, lanes: int, ahead: Indices, tail: int
) -> int:
    """Counts the children that win whole, and queues those in doubt."""
    row, size, doubting = tree[uint64(node) :], _word(tree, node + SIZE), splat(int32(0))
    while lanes:
        n, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        lane, term = generation.lanes[n], TERMS
        lowest = highest = splat(float32(0))
        while _word(lane, term):
            line, weight = _word(row, lane[uint64(term)]), _each(lane, term + 1)
            lowest = add_product(lowest, weight, load(tree, line, float32))
            highest = add_product(highest, weight, load(tree, line + FANOUT, float32))
            term += 2
        wins = above(lowest, _each(lane, SURELY_ABOVE))
        ahead[n] += count_bits(wins) * size
        doubt = above(highest, _each(lane, MAYBE_ABOVE)) & ~wins
        doubting = where(doubt, add(doubting, splat(int32(1 << n))), doubting)
    queue, in_doubt, first = generation.queue, generation.in_doubt, tail
    store(in_doubt, first, doubting)
    for entry in range(FANOUT):
        child, doubt = TABLE + (_word(row, FIRST) + entry) * generation.stride, _word(in_doubt, first + entry)
        queue[uint64(tail)], in_doubt[uint64(tail)] = child, doubt
        tail += int(doubt != 0)
    return tail


@compiled_inner
def _count_leaf(
    tree: Words, node: int, generation: Generation, lanes: int, ahead: Indices, item: int
) -> None:
    row, unsure = tree[uint64(node) :], 0
    while lanes:
        n, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        lane, term, score = generation.lanes[n], TERMS, splat(float32(0))
        while _word(lane, term):
            score = add_product(
                score, _each(lane, term + 1), load(tree, _word(row, lane[uint64(term)]), float32)
            )
            term += 2
        wins = above(score, _each(lane, SURELY_ABOVE))
        too_close = above(score, _each(lane, MAYBE_ABOVE)) != wins
        ahead[n] += 0 if too_close else count_bits(wins)
        unsure |= int64(too_close) << n
    while unsure:
        n, unsure = lowest_bit(unsure), unsure & (unsure - 1)
        ahead[n] += _count_leaf_exactly(tree, row, generation, n, item)


@compiled_inner
def _count_leaf_exactly(tree: Words, row: Words, generation: Generation, n: int, item: int) -> int:
    score, own = splat(0.0), splat(generation.own_scores[n])
    for factor, column in enumerate(generation.columns[n]):
        log_scores = widened(load(tree, _word(row, COLUMNS + column), float32))
        score = add_product(score, splat(generation.weights[n, factor]), log_scores)
    score = larger(score, splat(LAST))
    wins_ties = above(splat(int32(item)), load(tree, _word(row, FIRST), int32))
    return int(count_bits(above(score, own) | (wins_ties & ~above(own, score))))


@compiled_inner
def _set_thresholds(generation: Generation, log_scores: LogScores, bottoms: LogScores, margin: float) -> int:
    """A rough score above SURELY_ABOVE beats the held-out item, and one not above MAYBE_ABOVE loses.

    Returns the lanes in which no item can score less.
    """
    last = 0
    for n in range(len(generation.lanes)):
        score, least, lane = 0.0, 0.0, generation.lanes[n]
        for factor, column in enumerate(generation.columns[n]):
            score += generation.weights[n, factor] * log_scores[uint32(column)]
            least += generation.weights[n, factor] * bottoms[uint32(column)]
        # An item with a zero ties with every other such item, however low its rough score.
        lane[MAYBE_ABOVE] = float32(score - margin if score > LAST else -np.inf).view(uint32)
        generation.own_scores[n] = score = max(score, LAST)
        lane[SURELY_ABOVE] = float32(score + margin).view(uint32)
        last |= int(score <= max(least, LAST)) << n
    return last


@compiled_inner
def _below(ahead: Indices, k: int) -> int:
    """The lanes that are still counting."""
    lanes = 0
    for first in range(0, LANES, FANOUT):
        lanes |= int(above(splat(int32(k)), load(ahead, first, int32))) << first
    return lanes


@compiled_inner
def _fetch_node(tree: Words, node: int, generation: Generation, offset: int) -> None:
    for place in generation.used:
        prefetch(tree, _word(tree, node + place) + offset)


@compiled_inner
def _word(words: Words, at: int) -> Any:
    """An unsigned index spares Numba its test for a negative one."""
    return int64(words[uint64(at)])


@compiled_inner
def _each(words: Words, at: int) -> Vector:
    """A word, as a float32 in every entry."""
    return splat(uint32(words[uint64(at)]).view(float32))
