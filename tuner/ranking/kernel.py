"""The hot loop: ranks of held-out items under a whole generation of weight vectors, by counting.

A box whose lowest corner beats a held-out item counts whole, and one whose highest corner loses is skipped.
Only boxes in doubt are opened, and a lane stops counting at k. Scores are first summed in float32; a leaf
with a score too close to call is summed again in float64, which is exact.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from factors.compiled import compiled_inner
from factors.data import Indices
from tuner.ranking.blend import Floats
from tuner.ranking.forest import Forest
from tuner.ranking.lanes import LANES, Lanes, above, add, add_product, load, roughly, splat, store, where
from tuner.ranking.scaling import LAST, Mask
from tuner.ranking.tree import COLUMNS, FANOUT, FIRST, N_COLUMNS, N_ENTRIES, N_RIVALS, VALUES, Tree
from tuner.weights import WEIGHT_STEPS

Rough = NDArray[float32]


class Generation(NamedTuple):
    """Arrays of LANES columns, and room to work."""

    all_weights: Floats  # a row for each column of levels
    weights: Floats  # a row for each column of one user's tree
    rough_weights: Rough
    in_use: Mask  # whether any lane weighs that column
    own: Floats  # each held-out item's score
    surely_above: Rough  # a rough score above this beats the held-out item
    maybe_above: Rough  # and one that is not above this loses
    ahead: Rough  # the rivals counted so far
    scores: Rough  # of one node's entries
    in_doubt: NDArray[uint32]  # for each node and held-out item, the lanes that need it opened


def count_ranks(forest: Forest, weights: Floats, k: int) -> Indices:
    """For each held-out item and each lane of `weights` (columns × LANES), its rank from 0, at most k."""
    own = np.maximum(np.dot(forest.held_levels.astype(np.float64), weights), LAST)
    # Each factor's term rounds once or twice, and the bars round too.
    n_terms = np.count_nonzero(weights, axis=0).max()
    margin = (2 * n_terms + 2) * 2.0**-24 * WEIGHT_STEPS * forest.highest_level + 1
    sizes = np.diff(forest.starts, axis=0)
    generation = Generation(
        weights,
        np.empty_like(weights),
        _aligned(weights),
        np.empty(len(weights), np.bool_),
        own,
        _aligned(own + margin),
        _aligned(np.where(own > LAST, own - margin, -np.inf)),
        _aligned(np.zeros_like(own)),
        _aligned(np.zeros((2 * FANOUT, LANES))),
        np.zeros((sizes[:, 0] * sizes[:, 4]).max(), uint32),
    )
    _count_forest(forest, generation, float32(k))
    return np.minimum(generation.ahead.astype(np.int32), k)


@compiled_inner
def _count_forest(forest: Forest, generation: Generation, k: float32) -> None:
    starts, in_doubt = forest.starts, generation.in_doubt
    for user in range(len(starts) - 1):
        tree = Tree(
            forest.nodes[starts[user, 0] : starts[user + 1, 0]],
            forest.columns[starts[user, 1] : starts[user + 1, 1]],
            forest.values[starts[user, 2] : starts[user + 1, 2]],
            forest.items[starts[user, 3] : starts[user + 1, 3]],
        )
        _merge_weights(generation, forest.merged[user])
        first_held, n_held = starts[user, 4], starts[user + 1, 4] - starts[user, 4]
        n_nodes, n_leaves = len(tree.nodes), len(tree.items) // FANOUT
        for n in range(n_held):
            in_doubt[(n_nodes - 1) * n_held + n] = (1 << LANES) - 1

        # Branches from the root down, then leaves from the strongest on: both put lanes past k early.
        for step in range(n_nodes):
            is_leaf = step >= n_nodes - n_leaves
            node = uint32(step - (n_nodes - n_leaves) if is_leaf else n_nodes - 1 - step)
            scored = False
            for n in range(n_held):
                slot, row = uint32(node * n_held + n), first_held + n
                lanes = in_doubt[slot] & above(splat(k), load(generation.ahead, row))
                in_doubt[slot] = 0
                if not lanes:
                    continue
                if not scored:
                    _score_entries(tree, generation, node, FANOUT if is_leaf else 2 * FANOUT)
                    scored = True
                if is_leaf:
                    count = _count_leaf(tree, generation, node, row, lanes, forest.held[uint32(row)])
                else:
                    count = _count_boxes(tree, generation, node, row, lanes, n, n_held)
                ahead = load(generation.ahead, row)
                store(generation.ahead, row, where(lanes, add(ahead, count), ahead))


@compiled_inner
def _merge_weights(generation: Generation, merged: Indices) -> None:
    for column in range(len(merged)):
        store(generation.weights, column, splat(0.0))
    for column in range(len(merged)):
        weights = add(load(generation.weights, merged[column]), load(generation.all_weights, column))
        store(generation.weights, merged[column], weights)
        store(generation.rough_weights, merged[column], roughly(weights))
        generation.in_use[merged[column]] = above(weights, splat(0.0)) != 0


@compiled_inner
def _score_entries(tree: Tree, generation: Generation, node: uint32, width: int) -> None:
    """Eight entries at a time, which keeps their sums in registers."""
    values, scores = tree.values, generation.scores
    first_value, first_column = tree.nodes[node, VALUES], tree.nodes[node, COLUMNS]
    for entry in range(0, width, 8):
        a = b = c = d = e = f = g = h = splat(float32(0))
        for n in range(tree.nodes[node, N_COLUMNS]):
            column = tree.columns[uint32(first_column + n)]
            if generation.in_use[column]:
                weight, at = load(generation.rough_weights, column), uint32(first_value + n * width + entry)
                a = add_product(a, weight, splat(values[at]))
                b = add_product(b, weight, splat(values[at + 1]))
                c = add_product(c, weight, splat(values[at + 2]))
                d = add_product(d, weight, splat(values[at + 3]))
                e = add_product(e, weight, splat(values[at + 4]))
                f = add_product(f, weight, splat(values[at + 5]))
                g = add_product(g, weight, splat(values[at + 6]))
                h = add_product(h, weight, splat(values[at + 7]))
        store(scores, entry, a)
        store(scores, entry + 1, b)
        store(scores, entry + 2, c)
        store(scores, entry + 3, d)
        store(scores, entry + 4, e)
        store(scores, entry + 5, f)
        store(scores, entry + 6, g)
        store(scores, entry + 7, h)


@compiled_inner
def _count_boxes(
    tree: Tree, generation: Generation, node: uint32, row: int, lanes: int, n: int, n_held: int
) -> Lanes:
    """Counts the children that win whole, and marks those in doubt."""
    surely_above, maybe_above = load(generation.surely_above, row), load(generation.maybe_above, row)
    count, first = splat(float32(0)), tree.nodes[node, FIRST]
    for entry in range(tree.nodes[node, N_ENTRIES]):
        child = uint32(first + entry)
        wins = above(load(generation.scores, entry), surely_above)
        count = where(wins, add(count, splat(float32(tree.nodes[child, N_RIVALS]))), count)
        may_win = above(load(generation.scores, FANOUT + entry), maybe_above)
        generation.in_doubt[uint32(child * n_held + n)] = lanes & may_win & ~wins
    return count


@compiled_inner
def _count_leaf(tree: Tree, generation: Generation, node: uint32, row: int, lanes: int, held: int) -> Lanes:
    surely_above, maybe_above = load(generation.surely_above, row), load(generation.maybe_above, row)
    one, n_entries = splat(float32(1)), tree.nodes[node, N_ENTRIES]
    at_least = at_most = count = splat(float32(0))
    for entry in range(n_entries):
        score = load(generation.scores, entry)
        at_least = where(above(score, surely_above), add(at_least, one), at_least)
        at_most = where(above(score, maybe_above), add(at_most, one), at_most)
    if not above(at_most, at_least) & lanes:
        return at_least

    own = load(generation.own, row)
    for entry in range(n_entries):
        score = splat(0.0)
        for n in range(tree.nodes[node, N_COLUMNS]):
            weight = load(generation.weights, tree.columns[uint32(tree.nodes[node, COLUMNS] + n)])
            level = tree.values[uint32(tree.nodes[node, VALUES] + n * FANOUT + entry)]
            score = add_product(score, weight, splat(np.float64(level)))
        score = where(above(score, splat(LAST)), score, splat(LAST))
        wins_ties = tree.items[uint32(tree.nodes[node, FIRST] + entry)] < held
        count = where(~above(own, score) if wins_ties else above(score, own), add(count, one), count)
    return count


def _aligned(rows: Floats) -> Rough:
    """A copy whose rows start on a cache line; a vector that straddles two costs double."""
    memory = np.empty(rows.size + 16, float32)
    skip = -memory.ctypes.data % 64 // 4
    copy = memory[skip : skip + rows.size].reshape(rows.shape)
    copy[:] = rows
    return copy
