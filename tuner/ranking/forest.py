"""Prepares users for the kernel, once for each combination."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Group, Indices, Training
from tuner.ranking.blend import Floats
from tuner.ranking.levels import Column, walk_levels
from tuner.ranking.ordering import near_ones_together
from tuner.ranking.rivals import find_rivals, mark_zeros, merge_variants
from tuner.ranking.scaling import ZERO, Levels
from tuner.ranking.spool import spool
from tuner.ranking.tree import Words, pack


class Forest(NamedTuple):
    """Users' trees end to end. Users whose held-out items can never reach the top k are left out."""

    words: Words
    held: Indices  # the held-out items that can reach the top k
    held_levels: Levels  # those items × columns
    merged: Indices  # users × columns: the column of the tree that stands for each
    branches: NDArray[np.int64]  # for each user, where in their tree the branches start
    roots: NDArray[np.int64]  # and where the root does
    n_held: Indices  # all the user's held-out items, for the metric's divisor
    highest_levels: Floats  # each user's, in magnitude and zeros aside; it bounds the rounding of a sum
    word_starts: NDArray[np.int64]  # where each user's tree starts, and where the last one ends
    held_starts: NDArray[np.int64]


class _User(NamedTuple):
    """One user's part of a forest, but for the tree."""

    held: Indices
    held_levels: Levels
    merged: Indices
    branches: int
    root: int
    n_held: int
    highest_level: float
    n_words: int


Shard = tuple[Group, Sequence[Sequence[Column]]]  # some users, and each factor's columns for them


def plant(train: Training, shards: Iterable[Shard], k: int) -> Forest | None:
    """The forest for weight vectors that give one column of each factor a weight above 0."""
    users: list[_User] = []
    words = spool(tree for shard in shards for tree in _trees(train, *shard, k, users))
    if not users:
        return None
    held, held_levels, merged, branches, roots, n_held, highest_levels, n_words = zip(*users, strict=True)
    return Forest(
        words,
        np.concatenate(held),
        np.concatenate(held_levels),
        np.array(merged),
        np.array(branches),
        np.array(roots),
        np.array(n_held, np.int32),
        np.array(highest_levels),
        np.cumsum([0, *n_words]),
        np.cumsum([0, *map(len, held)]),
    )


def _trees(
    train: Training, group: Group, factors: Sequence[Sequence[Column]], k: int, users: list[_User]
) -> Iterator[Words]:
    """The tree of each user who has any hope. The rest of their part joins `users`."""
    columns = [column for factor in factors for column in factor]
    all_owned = np.cumsum([0, *map(len, factors)], dtype=np.int32)
    strict = any(column.scaling.floor == 0 for column in columns)
    zeroed = np.zeros(len(train.allowed), np.bool_)
    for row, (candidates, all_levels, _) in enumerate(walk_levels(train, group.users, columns)):
        if strict:
            zeroed = mark_zeros(all_levels, all_owned)
        merged, owned = merge_variants(all_levels, all_owned)
        levels, held = all_levels[: owned[-1]], group.held(row)
        hopeful, rivals = find_rivals(held, levels, owned, candidates, zeroed, k)
        if len(hopeful):
            tree, branches, root = pack(near_ones_together(rivals, levels, owned), levels, owned, k)
            held_levels = levels.T[hopeful].take(merged, axis=1)
            users.append(
                _User(hopeful, held_levels, merged, branches, root, len(held), _magnitude(levels), len(tree))
            )
            yield tree


@compiled
def _magnitude(levels: Levels) -> float:
    """The bits of floats without their sign order as their magnitudes do, and integers vectorise."""
    bits, highest = levels.ravel().view(np.int32), np.int32(0)
    zero = np.float32(-ZERO).view(np.int32)
    for n in range(len(bits)):
        size = np.int32(bits[n] & 0x7FFFFFFF)
        highest = max(highest, size if size < zero else np.int32(0))
    return float(np.int32(highest).view(np.float32))
