"""The hot loop: ranks of held-out items under a whole generation of weight vectors, by counting.

A box whose lowest corner beats the held-out item counts whole, and one whose highest corner loses is
skipped. Only boxes that some vector leaves in doubt are opened, and a vector stops counting at k.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled_inner
from factors.data import Indices
from tuner.ranking.blend import Floats
from tuner.ranking.forest import Forest
from tuner.ranking.lanes import EVERY_LANE, LANES, above, add, add_product, if_above, load, splat, store
from tuner.ranking.scaling import LAST, Mask
from tuner.ranking.tree import COLUMNS, FANOUT, FIRST, N_COLUMNS, N_ENTRIES, N_RIVALS, VALUES, Tree

Lanes = Any  # see lanes.py


class Bench(NamedTuple):
    """A generation's weights, and room to work."""

    weights: Floats  # columns × LANES
    in_use: Mask  # whether any lane weighs the column
    scores: Floats  # of one node's entries
    bars: Floats  # what an item later, and one earlier, in tie order must exceed
    queue: NDArray[np.uint32]


def count_ranks(forest: Forest, weights: Floats, k: int) -> Indices:
    """For each held-out item and each lane of `weights` (columns × LANES), its rank from 0, at most k."""
    room = _aligned(len(weights) + 2 * FANOUT + 2)
    room[: len(weights)] = weights
    queue = np.empty(np.diff(forest.starts[:, 0]).max(), np.uint32)
    bench = Bench(room[: len(weights)], weights.any(axis=1), room[len(weights) : -2], room[-2:], queue)
    ranks = np.empty((len(forest.held), LANES))
    _count_forest(forest, bench, k, ranks)
    return ranks.astype(np.int32)


@compiled_inner
def _count_forest(forest: Forest, bench: Bench, k: int, ranks: Floats) -> None:
    starts = forest.starts
    for user in range(len(starts) - 1):
        tree = Tree(
            forest.nodes[starts[user, 0] : starts[user + 1, 0]],
            forest.columns[starts[user, 1] : starts[user + 1, 1]],
            forest.values[starts[user, 2] : starts[user + 1, 2]],
            forest.items[starts[user, 3] : starts[user + 1, 3]],
        )
        for n in range(starts[user, 4], starts[user + 1, 4]):
            own = splat(0.0)
            for column in range(len(bench.weights)):
                own = add_product(own, load(bench.weights, column), splat(forest.held_levels[n, column]))
            store(ranks, n, _count(tree, bench, forest.held[n], own, k))


@compiled_inner
def _count(tree: Tree, bench: Bench, held: int, own: Lanes, k: int) -> Lanes:
    nodes, scores, queue = tree.nodes, bench.scores, bench.queue
    n_leaves, cap, below_cap = len(tree.items) // FANOUT, splat(k), splat(k - 1)
    # Scores are whole numbers, and an earlier item wins a tie. Items with a zero all tie for last place.
    later_bar = if_above(own, splat(LAST), own, splat(LAST))
    earlier_bar = if_above(own, splat(LAST), add(own, splat(-1.0)), splat(-np.inf))
    ahead = splat(0.0)

    # A depth at a time, so that the big boxes put lanes out of the top k before small ones are opened.
    queue[0], head, tail = len(nodes) - 1, 0, 1
    while head < tail:
        store(bench.bars, 0, later_bar)
        store(bench.bars, 1, earlier_bar)
        at_least, depth, head = ahead, range(head, tail), tail
        for position in depth:
            node = queue[position]
            first, n_entries = np.uint32(nodes[node, FIRST]), np.uint32(nodes[node, N_ENTRIES])
            _score_entries(tree, bench, node, FANOUT if node < n_leaves else 2 * FANOUT)
            if node < n_leaves:
                for entry in range(n_entries):
                    bar = load(bench.bars, int(tree.items[first + entry] < held))
                    ahead = if_above(load(scores, entry), bar, add(ahead, splat(1.0)), ahead)
                if above(ahead, below_cap) == EVERY_LANE:
                    return cap
                continue
            for entry in range(n_entries):
                lowest, highest = load(scores, entry), load(scores, FANOUT + entry)
                winners = if_above(lowest, later_bar, splat(nodes[first + entry, N_RIVALS]), splat(0.0))
                at_least = add(at_least, winners)
                if above(highest, earlier_bar) & ~above(lowest, later_bar):
                    queue[np.uint32(tail)] = first + entry
                    tail += 1
                else:
                    ahead = add(ahead, winners)
        if above(at_least, below_cap) == EVERY_LANE:
            return cap
        ahead = if_above(at_least, below_cap, cap, ahead)
        later_bar = if_above(at_least, below_cap, splat(np.inf), later_bar)
        earlier_bar = if_above(at_least, below_cap, splat(np.inf), earlier_bar)
    return if_above(ahead, below_cap, cap, ahead)


@compiled_inner
def _score_entries(tree: Tree, bench: Bench, node: int, width: int) -> None:
    """Four entries at a time, which keeps their sums in registers."""
    values, columns = tree.values, tree.columns
    first_value, first_column, n_columns = (
        tree.nodes[node, VALUES],
        tree.nodes[node, COLUMNS],
        tree.nodes[node, N_COLUMNS],
    )
    for entry in range(0, width, 4):
        a = b = c = d = splat(0.0)
        for n in range(n_columns):
            column = columns[np.uint32(first_column + n)]
            if bench.in_use[column]:
                weight, at = load(bench.weights, column), np.uint32(first_value + n * width + entry)
                a = add_product(a, weight, splat(values[at]))
                b = add_product(b, weight, splat(values[at + 1]))
                c = add_product(c, weight, splat(values[at + 2]))
                d = add_product(d, weight, splat(values[at + 3]))
        store(bench.scores, entry, a)
        store(bench.scores, entry + 1, b)
        store(bench.scores, entry + 2, c)
        store(bench.scores, entry + 3, d)


def _aligned(n_rows: int) -> Floats:
    """Rows that start on a cache line; a vector that straddles two costs double."""
    memory = np.empty(n_rows * LANES + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + n_rows * LANES].reshape(n_rows, LANES)
