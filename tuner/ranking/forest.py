"""Prepares users for the kernel, once for each combination."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled_without_nan
from factors.data import Group, Indices, Training
from tuner.ranking.levels import Column, walk_levels
from tuner.ranking.ordering import near_ones_together
from tuner.ranking.rivals import find_rivals, mark_zeros, merge_variants
from tuner.ranking.scaling import ZERO, Levels
from tuner.ranking.spool import spools
from tuner.ranking.tree import pack


class Forest(NamedTuple):
    """Users' trees end to end. Users whose held-out items can never reach the top k are left out."""

    nodes: Indices
    columns: NDArray[np.uint16]
    values: Levels
    items: Indices
    held: Indices  # the held-out items that can reach the top k
    held_levels: Levels  # those items × columns
    merged: Indices  # users × columns: the column of the tree that stands for each
    starts: NDArray[
        np.int64
    ]  # where each user's part of the first five arrays starts, and a last row of ends
    n_held: Indices  # all the user's held-out items, for the metric's divisor
    highest_level: float  # in magnitude, zeros aside; it bounds the rounding of a float32 sum


Shard = tuple[Group, Sequence[Sequence[Column]]]  # some users, and each factor's columns for them


def plant(train: Training, shards: Iterable[Shard], k: int) -> Forest | None:
    """The forest for weight vectors that give one column of each factor a weight above 0."""
    n_held, highest_level = [], 0.0
    with spools(7) as arrays:
        for shard in shards:
            for count, parts in _trees(train, *shard, k):
                n_held.append(count)
                highest_level = max(highest_level, _magnitude(parts[2]), _magnitude(parts[5].ravel()))
                for array, part in zip(arrays, parts, strict=True):
                    array.append(part)
        if not n_held:
            return None
        starts = np.column_stack([array.starts for array in arrays[:5]])
        return Forest._make(
            [*(array.joined() for array in arrays), starts, np.array(n_held, np.int32), highest_level]
        )


def _trees(
    train: Training, group: Group, factors: Sequence[Sequence[Column]], k: int
) -> Iterator[tuple[int, tuple[NDArray[Any], ...]]]:
    """For each user with any hope: how many items are held out, and their part of a forest's arrays."""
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
            tree = pack(near_ones_together(rivals, levels, owned), levels, owned, k)
            yield len(held), (*tree, hopeful, levels.T[hopeful][:, merged], merged[None])


@compiled_without_nan
def _magnitude(levels: Levels) -> float:
    highest = np.float32(0)
    for n in range(len(levels)):
        highest = np.maximum(highest, abs(levels[n]) if levels[n] > ZERO else np.float32(0))
    return float(highest)
