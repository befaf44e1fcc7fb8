"""The hot loop of the search: computes a metric under many weight vectors at once, by counting ranks.

A held-out item's rank is the number of its rivals that beat it. The rivals are in a tree of boxes (tree.py),
and each weight vector is a lane (generation.py). If a box's lowest corner beats the item, all its rivals
count. If its highest corner loses, it is skipped. Any other box is in doubt, and is opened for the lanes that
are in doubt about it. A lane stops counting at k. A leaf whose float32 sums are too close to call is summed
again in float64, which is exact.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from factors.compiled import compiled_inner
from factors.data import Floats, Indices
from factors.mapping import read_only
from factors.prefetch import prefetch
from tuner.ranking.kernel.generation import AHEAD, LANES, OTHERS, SHARED, THRESHOLD, Generation, aim_at
from tuner.ranking.kernel.index import RankIndex
from tuner.ranking.kernel.tree import COLUMNS, FANOUT, FIRST, SIZE, TABLE, Words
from tuner.ranking.kernel.vectors import (
    Vector,
    above,
    add,
    add_product,
    count_bits,
    count_negative,
    larger,
    least_positive,
    load,
    lowest_bit,
    negative,
    splat,
    store,
    where,
    widened,
)
from tuner.ranking.metrics import MetricTables, Points, add_points
from tuner.ranking.scaling import LAST

# Without fetching ahead, the kernel would spend much of its time waiting for memory.
BRANCHES_AHEAD, LEAVES_AHEAD = 4, 6
NEXT_LINES = 16  # of the next request's table and branches, for each leaf of this one's
LEAVES_AT_ONCE = 8  # to see which lanes are past k, the processor must wait for all its sums

# For a node's entries, at their lowest corner and at their highest, whose line is `upper` words further on.
# A leaf's entries are points: there `upper` is 0, and the compiler drops the second half.
Corners = tuple[Vector, Vector]


class Scratch(NamedTuple):
    """Arrays that the loop reuses, so that it allocates nothing."""

    # For one request at a time:
    ranks: Indices  # held-out items × LANES
    nth: Indices
    totals: Floats
    # For one held-out item at a time:
    queue: Words  # the rows of the nodes to open
    in_doubt: Words  # for each of those, the lanes that need it


class IndexPart(NamedTuple):
    """The index of some of the tuning requests, with the metric's tables for them."""

    trees: RankIndex
    tables: MetricTables
    most_nodes: int  # of any request
    most_held: int

    @classmethod
    def of(cls, index: RankIndex, tables: MetricTables) -> "IndexPart":
        """Pairs an index with its share of `tables`, which cover all the tuning requests."""
        # Numba would compile again for each mix of mapped and writable arrays.
        trees = RankIndex._make(read_only(np.asarray(array)) for array in index)
        sizes = np.diff(index.word_starts).max() // FANOUT, np.diff(index.held_starts).max()
        return cls(trees, tables.only(index.requests, index.held_places), *sizes)


def total_points(parts: Sequence[IndexPart], columns: Indices, weights: Floats) -> Points:
    """Returns the sum of the requests' points under each weight vector, with shape (lanes,).

    `columns` and `weights` have shape (lanes, factors): the column that a lane reads for each factor, and its
    weight there. Every weight is above 0.
    """
    generation, n_lanes = Generation.of(columns, weights), len(weights)
    ranks = np.empty((max(part.most_held for part in parts), LANES), int32)
    queue, in_doubt = np.empty((2, max(part.most_nodes for part in parts) + FANOUT), uint32)
    scratch = Scratch(ranks, np.empty(n_lanes, int32), np.empty(n_lanes), queue, in_doubt)
    points = np.zeros(n_lanes, int64)
    for part in parts:
        _count_index(part.trees, generation, scratch, part.tables, points)
    return points


@compiled_inner
def _count_index(
    index: RankIndex, generation: Generation, scratch: Scratch, tables: MetricTables, points: Points
) -> None:
    """Ranks every held-out item of the index in every lane, and adds the requests' scores to `points`."""
    starts, k, stride = index.word_starts, len(tables.of_place) - 1, COLUMNS + index.bottoms.shape[1]
    for user in range(len(starts) - 1):
        tree = index.words[starts[user] : starts[user + 1]]
        margin = generation.rounding * index.magnitudes[user] + 1
        first = index.held_starts[user]
        ranks = scratch.ranks[: index.held_starts[user + 1] - first]
        for n in range(len(ranks)):
            last, zeroed = aim_at(generation, index.held_log_scores[first + n], index.bottoms[user], margin)
            out = last if index.held_is_late[first + n] else 0
            lanes = ((1 << generation.n_lanes) - 1) & ~out
            # An item with a zero ties with every other such item, however wide the gap.
            window = splat(float32(np.inf if zeroed & lanes else 2 * margin))
            scratch.queue[0], scratch.in_doubt[0] = TABLE, lanes
            head, tail = _count_branches(tree, stride, generation, scratch, window, k)
            _count_leaves(tree, generation, scratch, head, tail, window, k, index.held[first + n])
            for lane in range(LANES):
                ranks[n, lane] = k if out >> lane & 1 else generation.lanes[AHEAD + lane]
        add_points(points, ranks, tables, user, first, scratch.nth, scratch.totals)


@compiled_inner
def _count_branches(
    tree: Words, stride: int, generation: Generation, scratch: Scratch, window: Vector, k: int
) -> tuple[int, int]:
    """Walks the branches for one held-out item. Returns where the leaves in doubt start and end in the queue.

    It goes breadth first and strongest first, which puts lanes past k early. Leaves are all equally deep, so
    they come after every branch.
    """
    queue, in_doubt, head, tail = scratch.queue, scratch.in_doubt, 0, 1
    while head < tail and _word(tree, _word(queue, head) + SIZE):
        _fetch_node(tree, _word(queue, min(head + BRANCHES_AHEAD, tail - 1)), generation, 0)
        _fetch_node(tree, _word(queue, min(head + BRANCHES_AHEAD, tail - 1)), generation, FANOUT)
        row, lanes = tree[uint64(_word(queue, head)) :], _word(in_doubt, head) & _below(generation, k)
        head, first = head + 1, tail
        if lanes:
            store(in_doubt, first, _count_branch(tree, row, generation, lanes, window))
            for entry in range(FANOUT):
                doubt = _word(in_doubt, first + entry)
                queue[uint64(tail)] = TABLE + (_word(row, FIRST) + entry) * stride
                in_doubt[uint64(tail)] = doubt
                tail += int(doubt != 0)
    return head, tail


@compiled_inner
def _count_branch(tree: Words, row: Words, generation: Generation, lanes: int, window: Vector) -> Vector:
    """Counts the children whose rivals all win. Returns, for each child, the lanes in doubt about it."""
    size = _word(row, SIZE)
    doubting = nobody = splat(int32(0))
    shared = _shared_lines(tree, row, generation, FANOUT)
    while lanes:
        n, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        of_lowest, of_highest = _gaps(tree, row, generation, n, shared, FANOUT)
        generation.lanes[n] += count_negative(of_lowest) * size
        may_win = where(above(window, of_highest), splat(int32(1 << n)), nobody)
        doubting = add(doubting, where(negative(of_lowest), nobody, may_win))
    return doubting


@compiled_inner
def _count_leaves(
    tree: Words,
    generation: Generation,
    scratch: Scratch,
    head: int,
    tail: int,
    window: Vector,
    k: int,
    item: int,
) -> None:
    """Counts the winners in the queued leaves.

    Leaves with a close call wait at the front of the queue while their items are fetched, and are settled
    last.
    """
    queue, in_doubt, n_close = scratch.queue, scratch.in_doubt, 0
    for n in range(head, min(head + LEAVES_AHEAD, tail)):
        _fetch_node(tree, _word(queue, n), generation, 0)
    for first in range(head, tail, LEAVES_AT_ONCE):
        counting = _below(generation, k)
        for n in range(first, min(first + LEAVES_AT_ONCE, tail)):
            if n + LEAVES_AHEAD < tail and _word(in_doubt, n + LEAVES_AHEAD) & counting:
                _fetch_node(tree, _word(queue, n + LEAVES_AHEAD), generation, 0)
            node, lanes = _word(queue, n), _word(in_doubt, n) & counting
            if lanes:
                for line in range(NEXT_LINES):
                    prefetch(tree, len(tree) + ((n - head) * NEXT_LINES + line) * FANOUT)
                if above(window, _count_leaf(tree, tree[uint64(node) :], generation, lanes)):
                    prefetch(tree, _word(tree, node + FIRST))
                    queue[uint64(n_close)], in_doubt[uint64(n_close)] = node, lanes
                    n_close += 1
    for n in range(n_close):
        lanes = _word(in_doubt, n) & _below(generation, k)
        _settle_leaf(tree, tree[uint64(_word(queue, n)) :], generation, lanes, window, item)


@compiled_inner
def _count_leaf(tree: Words, row: Words, generation: Generation, lanes: int) -> Vector:
    """Counts the rivals that surely win. Returns each rival's least gap over the lanes where it doesn't."""
    lines, least = _shared_lines(tree, row, generation, 0), splat(float32(np.inf))
    while lanes:
        n, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        gaps, _ = _gaps(tree, row, generation, n, lines, 0)
        generation.lanes[n] += count_negative(gaps)
        least = least_positive(least, gaps)
    return least


@compiled_inner
def _settle_leaf(
    tree: Words, row: Words, generation: Generation, lanes: int, window: Vector, item: int
) -> None:
    """Counts the winners among the rivals that were too close to call."""
    lines, items = _shared_lines(tree, row, generation, 0), load(tree, _word(row, FIRST), int32)
    earlier, later = above(splat(int32(item)), items), above(items, splat(int32(item)))
    while lanes:
        n, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        gaps, _ = _gaps(tree, row, generation, n, lines, 0)
        close = above(window, gaps) & ~negative(gaps) & (earlier | later)
        if close:
            score, own = splat(0.0), splat(generation.own_scores[n])
            for used, place in enumerate(generation.used):
                if generation.weights[used, n]:
                    log_scores = widened(load(tree, _word(row, place), float32))
                    score = add_product(score, splat(generation.weights[used, n]), log_scores)
            score = larger(score, splat(LAST))
            generation.lanes[n] += count_bits(close & (above(score, own) | (earlier & ~above(own, score))))


@compiled_inner
def _gaps(tree: Words, row: Words, generation: Generation, n: int, shared: Any, upper: int) -> Corners:
    """Returns the gaps of a node's entries in lane n, at their lowest and at their highest corner.

    The first five terms are spelled out, since a loop would cost more than they do.
    """
    at: Any = int64(n)
    lanes = generation.lanes
    gaps = _each(lanes, at + THRESHOLD), _each(lanes, at + THRESHOLD)
    gaps = _add_term(gaps, lanes, at + SHARED, shared[0])
    gaps = _add_term(gaps, lanes, at + SHARED + LANES, shared[1])
    if len(generation.shared) > 2:
        gaps = _add_term(gaps, lanes, at + SHARED + 2 * LANES, shared[2])
        gaps = _add_term(gaps, lanes, at + SHARED + 3 * LANES, shared[3])
    lines = _lines(tree, _word(row, _word(lanes, at + OTHERS)), upper)
    gaps, term = _add_term(gaps, lanes, at + OTHERS + LANES, lines), OTHERS + 2 * LANES
    while _word(lanes, term):
        lines = _lines(tree, _word(row, _word(lanes, at + term)), upper)
        gaps, term = _add_term(gaps, lanes, at + term + LANES, lines), term + 2 * LANES
    return gaps


@compiled_inner
def _add_term(gaps: Corners, lanes: Words, weight_at: int, lines: Corners) -> Corners:
    weight = _each(lanes, weight_at)
    return add_product(gaps[0], weight, lines[0]), add_product(gaps[1], weight, lines[1])


@compiled_inner
def _shared_lines(tree: Words, row: Words, generation: Generation, upper: int) -> Any:
    """Loads a node's lines for the four shared columns. If there are fewer, the rest are zeros."""
    places = generation.shared
    return (
        _lines(tree, _word(row, places[0]) if len(places) > 0 else 0, upper),
        _lines(tree, _word(row, places[1]) if len(places) > 1 else 0, upper),
        _lines(tree, _word(row, places[2]) if len(places) > 2 else 0, upper),
        _lines(tree, _word(row, places[3]) if len(places) > 3 else 0, upper),
    )


@compiled_inner
def _lines(tree: Words, start: int, upper: int) -> Corners:
    return load(tree, start, float32), load(tree, start + upper, float32)


@compiled_inner
def _below(generation: Generation, k: int) -> int:
    """Returns a bit for each lane that has counted fewer than k rivals."""
    lanes = 0
    for first in range(0, LANES, FANOUT):
        lanes |= int(above(splat(int32(k)), load(generation.lanes, AHEAD + first, int32))) << first
    return lanes


@compiled_inner
def _fetch_node(tree: Words, node: int, generation: Generation, offset: int) -> None:
    for place in generation.used:
        prefetch(tree, _word(tree, node + place) + offset)


@compiled_inner
def _word(words: Words, at: int) -> Any:
    """Reads one word. The unsigned index spares Numba its test for a negative one."""
    return int64(words[uint64(at)])


@compiled_inner
def _each(words: Words, at: int) -> Vector:
    """Reads a word as a float32, and copies it into every entry of a vector."""
    return splat(uint32(words[uint64(at)]).view(float32))
