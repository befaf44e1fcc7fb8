"""Prepares a block of users for the kernel, once for each combination."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Group, Indices, Training
from tuner.ranking.levels import Column, walk_levels
from tuner.ranking.ordering import near_ones_together
from tuner.ranking.rivals import find_rivals, mark_zeros, merge_variants
from tuner.ranking.scaling import ZERO, Levels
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


def plant(train: Training, group: Group, factors: Sequence[Sequence[Column]], k: int) -> Forest | None:
    """The forest for weight vectors that give one column of each factor a weight above 0."""
    columns = [column for factor in factors for column in factor]
    all_owned = np.cumsum([0, *map(len, factors)], dtype=np.int32)
    strict = any(column.scaling.floor == 0 for column in columns)
    zeroed = np.zeros(len(train.allowed), np.bool_)
    parts, n_held = [], []
    for row, (candidates, all_levels, _) in enumerate(walk_levels(train, group.users, columns)):
        if strict:
            zeroed = mark_zeros(all_levels, all_owned)
        merged, owned = merge_variants(all_levels, all_owned)
        levels, held = all_levels[: owned[-1]], group.held(row)
        hopeful, rivals = find_rivals(held, levels, owned, candidates, zeroed, k)
        if len(hopeful):
            tree = pack(near_ones_together(rivals, levels, owned), levels, owned, k)
            parts.append((*tree, hopeful, levels.T[hopeful][:, merged], merged[None]))
            n_held.append(len(held))
    if not parts:
        return None
    starts = np.cumsum([[0] * 5, *([len(array) for array in part[:5]] for part in parts)], axis=0)
    arrays = [np.ascontiguousarray(np.concatenate(arrays)) for arrays in zip(*parts, strict=True)]
    highest_level = _highest_level(arrays[2], arrays[5], strict=strict)
    return Forest._make([*arrays, starts, np.array(n_held, np.int32), highest_level])


def _highest_level(*arrays: Levels, strict: bool) -> float:
    highest = max(array.max(initial=0) for array in arrays)
    lowest = min(array.min(initial=0, where=array > ZERO) for array in arrays) if strict else 0
    return float(max(highest, -lowest))
