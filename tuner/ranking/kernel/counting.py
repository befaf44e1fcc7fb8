"""The hot loop: a metric under a whole generation of weight vectors, from ranks found by counting.

A box whose lowest corner beats a held-out item counts whole, and one whose highest corner loses is skipped.
Only boxes in doubt are opened, and only for the lanes that are in doubt. A lane stops counting at k. A leaf
with a gap that is too close to call is summed again in float64, which is exact.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from factors.compiled import compiled_inner
from factors.data import Indices
from factors.fitting import read_only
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
from tuner.ranking.sums import Floats

# Without fetching ahead, the kernel would spend much of its time waiting for memory.
BRANCHES_AHEAD, LEAVES_AHEAD = 4, 6
NEXT_LINES = 16  # of the next user's table and branches, for each leaf of this one's
LEAVES_AT_ONCE = 8  # to see which lanes are past k, the processor must wait for all its sums

# For a node's entries, at their lowest corner and at their highest, whose line is `upper` words further on.
# A leaf's entries are points: there `upper` is 0, and the compiler drops the second half.
Corners = tuple[Vector, Vector]


class Room(NamedTuple):
    """Room to work."""

    # For one user at a time:
    ranks: Indices  # held-out items × LANES
    nth: Indices
    totals: Floats
    # For one held-out item at a time:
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
        """`tables` are those of all the tuning requests."""
        # Numba would compile again for each mix of mapped and writable arrays.
        trees = RankIndex._make(read_only(np.asarray(array)) for array in index)
        sizes = np.diff(index.word_starts).max() // FANOUT, np.diff(index.held_starts).max()
        return cls(trees, tables.only(index.requests, index.held_places), *sizes)


def total_points(parts: Sequence[Part], columns: Indices, weights: Floats) -> Points:
    """The sum of the users' scores in each lane. A lane gives a weight above 0 to each of its columns."""
    generation, n_lanes = Generation.of(columns, weights), len(weights)
    ranks = np.empty((max(part.most_held for part in parts), LANES), int32)
    queue, in_doubt = np.empty((2, max(part.most_nodes for part in parts) + FANOUT), uint32)
    room = Room(ranks, np.empty(n_lanes, int32), np.empty(n_lanes), queue, in_doubt)
    points = np.zeros(n_lanes, int64)
    for part in parts:
        _count_index(part.trees, generation, room, part.tables, points)
    return points


@compiled_inner
def _count_index(
    index: RankIndex, generation: Generation, room: Room, tables: MetricTables, points: Points
) -> None:
    starts, k, stride = index.word_starts, len(tables.of_place) - 1, COLUMNS + index.bottoms.shape[1]
    for user in range(len(starts) - 1):
        tree = index.words[starts[user] : starts[user + 1]]
        margin = generation.rounding * index.magnitudes[user] + 1
        first = index.held_starts[user]
        ranks = room.ranks[: index.held_starts[user + 1] - first]
        for n in range(len(ranks)):
            last, zeroed = aim_at(generation, index.held_log_scores[first + n], index.bottoms[user], margin)
            out = last if index.held_is_late[first + n] else 0
            lanes = ((1 << generation.n_lanes) - 1) & ~out
            # An item with a zero ties with every other such item, however wide the gap.
            window = splat(float32(np.inf if zeroed & lanes else 2 * margin))
            room.queue[0], room.in_doubt[0] = TABLE, lanes
            head, tail = _count_branches(tree, stride, generation, room, window, k)
            _count_leaves(tree, generation, room, head, tail, window, k, index.held[first + n])
            for lane in range(LANES):
                ranks[n, lane] = k if out >> lane & 1 else generation.lanes[AHEAD + lane]
        add_points(points, ranks, tables, user, first, room.nth, room.totals)


@compiled_inner
def _count_branches(
    tree: Words, stride: int, generation: Generation, room: Room, window: Vector, k: int
) -> tuple[int, int]:
    """Returns where the leaves in doubt start and end in the queue.

    Breadth first and strongest first, which puts lanes past k early. Leaves are all equally deep, so they
    come after every branch.
    """
    queue, in_doubt, head, tail = room.queue, room.in_doubt, 0, 1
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
    """Counts the children that win whole. Returns the lanes that are in doubt about each child."""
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
    tree: Words, generation: Generation, room: Room, head: int, tail: int, window: Vector, k: int, item: int
) -> None:
    """Close calls wait at the front of the queue, while their items are fetched."""
    queue, in_doubt, n_close = room.queue, room.in_doubt, 0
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
    """Counts the sure winners. Returns each rival's least gap in the lanes where it is none."""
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
    """In lane n. The first five terms are spelled out, since a loop would cost more than they do."""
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
    """For columns that are lacking, the tree's zeros."""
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
    """The lanes that are still counting."""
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
    """An unsigned index spares Numba its test for a negative one."""
    return int64(words[uint64(at)])


@compiled_inner
def _each(words: Words, at: int) -> Vector:
    """A word, as a float32 in every entry."""
    return splat(uint32(words[uint64(at)]).view(float32))
