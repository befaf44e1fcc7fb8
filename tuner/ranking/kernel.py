"""The hot loop: ranks of held-out items under a whole generation of weight vectors, by counting.

A box whose lowest corner beats a held-out item counts whole, and one whose highest corner loses is skipped.
Only boxes in doubt are opened, and a lane stops counting at k. Scores are first summed in float32; one that
is too close to call is summed again in float64, which is exact.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from factors.compiled import compiled_inner
from factors.data import Indices
from tuner.ranking.blend import Floats
from tuner.ranking.forest import Forest
from tuner.ranking.lanes import (
    LANES,
    Lanes,
    above,
    add,
    add_product,
    load,
    prefetch,
    roughly,
    splat,
    store,
    where,
)
from tuner.ranking.scaling import LAST, Levels
from tuner.ranking.tree import COLUMNS, FANOUT, FIRST, N_COLUMNS, N_ENTRIES, N_RIVALS, VALUES, Tree
from tuner.weights import WEIGHT_STEPS

Rough = NDArray[float32]

FETCH_AHEAD = 4  # nodes; the kernel would otherwise spend a third of its time waiting for memory
LINE = 16  # four-byte numbers in a cache line


class Generation(NamedTuple):
    """Arrays of LANES columns, and room to work."""

    all_weights: Floats  # a row for each column of levels
    margin: float  # the most that a float32 sum can be off
    ahead: Rough  # for each held-out item, the rivals counted so far
    # For one user at a time:
    weights: Floats  # a row for each column of the tree
    rough_weights: Rough
    own: Floats  # each held-out item's score
    surely_above: Rough  # a rough score above this beats the held-out item
    maybe_above: Rough  # and one that is not above this loses
    scores: Rough  # of one node's entries
    queue: NDArray[uint32]  # the nodes to open
    in_doubt: NDArray[uint32]  # for each node and held-out item, the lanes that need it opened


def count_ranks(forest: Forest, weights: Floats, k: int) -> Indices:
    """For each held-out item and each lane of `weights` (columns × LANES), its rank from 0, at most k."""
    # Each factor's term rounds once or twice, and the bars round too.
    n_terms = np.count_nonzero(weights[:, 0])
    margin = (2 * n_terms + 2) * 2.0**-24 * WEIGHT_STEPS * forest.highest_level + 1
    most_nodes, *_, most_held = (forest.starts[1:] - forest.starts[:-1]).max(axis=0)
    ahead, rough_weights, surely_above, maybe_above, scores = _aligned(
        len(forest.held), len(weights), most_held, most_held, 2 * FANOUT
    )
    exact = np.empty_like(weights), rough_weights, np.empty((most_held, LANES))
    lists = np.empty(most_nodes + 1, uint32), np.zeros(most_nodes * most_held, uint32)
    _count_forest(
        forest,
        Generation(weights, margin, ahead, *exact, surely_above, maybe_above, scores, *lists),
        float32(k),
    )
    return np.minimum(ahead, k).astype(np.int32)


@compiled_inner
def _count_forest(forest: Forest, generation: Generation, k: float32) -> int:
    """Returns how many levels it read, which the benchmark sets against the machine's limits."""
    starts, levels_read = forest.starts, 0
    for user in range(len(starts) - 1):
        first_held, stop_held = starts[user, 4], starts[user + 1, 4]
        _merge_weights(generation, forest.merged[user])
        _set_bars(generation, forest.held_levels[first_held:stop_held])
        # The next user's nodes, and the top of their tree.
        following = starts[min(user + 2, len(starts) - 1)]
        for at in range(
            starts[user + 1, 0] * forest.nodes.shape[1], following[0] * forest.nodes.shape[1], LINE
        ):
            prefetch(forest.nodes, at)
        for line in range(48):
            prefetch(forest.values, following[2] - line * LINE)
        tree = Tree(
            forest.nodes[starts[user, 0] : starts[user + 1, 0]],
            forest.columns[starts[user, 1] : starts[user + 1, 1]],
            forest.values[starts[user, 2] : starts[user + 1, 2]],
            forest.items[starts[user, 3] : starts[user + 1, 3]],
        )
        levels_read += _count_tree(
            tree, generation, forest.held[first_held:stop_held], generation.ahead[first_held:stop_held], k
        )
    return levels_read


@compiled_inner
def _count_tree(tree: Tree, generation: Generation, held: Indices, ahead: Rough, k: float32) -> int:
    """Breadth first and strongest first, both of which put lanes past k early."""
    nodes, queue, in_doubt, n_held = tree.nodes, generation.queue, generation.in_doubt, len(held)
    queue[0], head, tail, levels_read = len(nodes) - 1, 0, 1, 0
    for n in range(n_held):
        in_doubt[(len(nodes) - 1) * n_held + n] = (1 << LANES) - 1
    while head < tail:
        node, coming = queue[uint32(head)], queue[uint32(min(head + FETCH_AHEAD, tail - 1))]
        head += 1
        for line in range(8):
            prefetch(tree.values, nodes[coming, VALUES] + line * LINE)
        is_leaf, scored = node < len(tree.items) // FANOUT, False
        for n in range(n_held):
            lanes = in_doubt[uint32(node * n_held + n)] & above(splat(k), load(ahead, n))
            in_doubt[uint32(node * n_held + n)] = 0
            if not lanes:
                continue
            if not scored:
                width, scored = FANOUT if is_leaf else 2 * FANOUT, True
                _score_entries(tree, generation, node, width)
                levels_read += width * nodes[node, N_COLUMNS]
            if is_leaf:
                count = _count_leaf(tree, generation, node, n, lanes, held[n])
            else:
                count = _count_boxes(tree, generation, node, n, lanes, n_held)
            store(ahead, n, where(lanes, add(load(ahead, n), count), load(ahead, n)))
        if scored and not is_leaf:
            for child in range(nodes[node, FIRST], nodes[node, FIRST] + nodes[node, N_ENTRIES]):
                lanes = uint32(0)
                for n in range(n_held):
                    lanes |= in_doubt[uint32(child * n_held + n)]
                queue[uint32(tail)] = child
                tail += int(lanes != 0)
    return levels_read


@compiled_inner
def _set_bars(generation: Generation, held_levels: Levels) -> None:
    for n in range(len(held_levels)):
        own = splat(0.0)
        for column in range(held_levels.shape[1]):
            own = add_product(
                own, load(generation.all_weights, column), splat(np.float64(held_levels[n, column]))
            )
        has_no_zero = above(own, splat(LAST))
        own = where(has_no_zero, own, splat(LAST))
        store(generation.own, n, own)
        store(generation.surely_above, n, roughly(add(own, splat(generation.margin))))
        store(
            generation.maybe_above,
            n,
            roughly(where(has_no_zero, add(own, splat(-generation.margin)), splat(-np.inf))),
        )


@compiled_inner
def _merge_weights(generation: Generation, merged: Indices) -> None:
    for column in range(len(merged)):
        store(generation.weights, column, splat(0.0))
    for column in range(len(merged)):
        weights = add(load(generation.weights, merged[column]), load(generation.all_weights, column))
        store(generation.weights, merged[column], weights)
        store(generation.rough_weights, merged[column], roughly(weights))


@compiled_inner
def _score_entries(tree: Tree, generation: Generation, node: uint32, width: int) -> None:
    """Eight entries at a time, which keeps their sums in registers."""
    values, scores = tree.values, generation.scores
    first_value, first_column = tree.nodes[node, VALUES], tree.nodes[node, COLUMNS]
    for entry in range(0, width, 8):
        a = b = c = d = e = f = g = h = splat(float32(0))
        for n in range(tree.nodes[node, N_COLUMNS]):
            column = tree.columns[uint32(first_column + n)]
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
def _count_boxes(tree: Tree, generation: Generation, node: uint32, n: int, lanes: int, n_held: int) -> Lanes:
    """Counts the children that win whole, and marks those in doubt."""
    surely_above, maybe_above = load(generation.surely_above, n), load(generation.maybe_above, n)
    count, first = splat(float32(0)), tree.nodes[node, FIRST]
    for entry in range(tree.nodes[node, N_ENTRIES]):
        child = uint32(first + entry)
        wins = above(load(generation.scores, entry), surely_above)
        count = where(wins, add(count, splat(float32(tree.nodes[child, N_RIVALS]))), count)
        may_win = above(load(generation.scores, FANOUT + entry), maybe_above)
        generation.in_doubt[uint32(child * n_held + n)] = lanes & may_win & ~wins
    return count


@compiled_inner
def _count_leaf(tree: Tree, generation: Generation, node: uint32, n: int, lanes: int, held: int) -> Lanes:
    surely_above, maybe_above = load(generation.surely_above, n), load(generation.maybe_above, n)
    one, n_entries = splat(float32(1)), tree.nodes[node, N_ENTRIES]
    count = at_most = splat(float32(0))
    for entry in range(n_entries):
        score = load(generation.scores, entry)
        count = where(above(score, surely_above), add(count, one), count)
        at_most = where(above(score, maybe_above), add(at_most, one), at_most)
    for entry in range(n_entries if above(at_most, count) & lanes else 0):
        score = load(generation.scores, entry)
        close = lanes & above(score, maybe_above) & ~above(score, surely_above)
        if close:
            exact, own = _exact_score(tree, generation, node, entry), load(generation.own, n)
            wins_ties = tree.items[uint32(tree.nodes[node, FIRST] + entry)] < held
            bar = add(own, splat(-1.0 if wins_ties else 0.0))  # scores are whole numbers
            count = where(close & above(exact, bar), add(count, one), count)
    return count


@compiled_inner
def _exact_score(tree: Tree, generation: Generation, node: uint32, entry: int) -> Lanes:
    score = splat(0.0)
    for n in range(tree.nodes[node, N_COLUMNS]):
        weight = load(generation.weights, tree.columns[uint32(tree.nodes[node, COLUMNS] + n)])
        level = tree.values[uint32(tree.nodes[node, VALUES] + n * FANOUT + entry)]
        score = add_product(score, weight, splat(np.float64(level)))
    return where(above(score, splat(LAST)), score, splat(LAST))


def _aligned(*row_counts: int) -> Iterator[Rough]:
    """Zeroed rows that start on a cache line; a vector that straddles two costs double."""
    memory = np.zeros(sum(row_counts) * LANES + LINE, float32)
    start = -memory.ctypes.data // memory.itemsize % LINE
    for count in row_counts:
        yield memory[start : start + count * LANES].reshape(count, LANES)
        start += count * LANES
