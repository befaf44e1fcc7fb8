"""Prepares users for the kernel, once for each combination."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Holdout, Indices
from tuner.ranking.blend import Floats
from tuner.ranking.kernel.ordering import near_ones_together
from tuner.ranking.kernel.rivals import find_rivals, mark_zeros, merge_variants
from tuner.ranking.kernel.spool import spool
from tuner.ranking.kernel.tree import Words, pack
from tuner.ranking.log_scores import Column, walk_log_scores
from tuner.ranking.scaling import ZERO, LogScores


class RankIndex(NamedTuple):
    """Users' trees end to end. Users whose held-out items can never reach the top k are left out."""

    words: Words
    held: Indices  # the held-out items that can reach the top k
    held_log_scores: LogScores  # those items × columns
    merged: Indices  # users × columns: the column of the tree that stands for each
    branches: NDArray[np.int64]  # for each user, where in their tree the branches start
    roots: NDArray[np.int64]  # and where the root does
    user_places: NDArray[np.intp]  # in the holdout
    held_places: NDArray[np.intp]
    highest_log_scores: Floats  # each user's, in magnitude and zeros aside; it bounds the rounding of a sum
    word_starts: NDArray[np.int64]  # where each user's tree starts, and where the last one ends
    held_starts: NDArray[np.int64]


class _User(NamedTuple):
    """One user's part of a index, but for the tree."""

    held: Indices
    held_log_scores: LogScores
    merged: Indices
    branches: int
    root: int
    place: int
    held_places: NDArray[np.intp]
    highest_log_score: float
    n_words: int


ShardColumns = tuple[
    range, Sequence[Sequence[Column]]
]  # some users' places, and each factor's columns for them


def build_index(holdout: Holdout, shards: Iterable[ShardColumns], k: int, scratch: Path) -> RankIndex | None:
    """The index for weight vectors that give one column of each factor a weight above 0."""
    users: list[_User] = []
    words = spool((tree for shard in shards for tree in _trees(holdout, *shard, k, users)), scratch)
    if not users:
        return None
    held, held_log_scores, merged, branches, roots, places, held_places, highest_log_scores, n_words = zip(
        *users, strict=True
    )
    return RankIndex(
        words,
        np.concatenate(held),
        np.concatenate(held_log_scores),
        np.array(merged),
        np.array(branches),
        np.array(roots),
        np.array(places),
        np.concatenate(held_places),
        np.array(highest_log_scores),
        np.cumsum([0, *n_words]),
        np.cumsum([0, *map(len, held)]),
    )


def _trees(
    holdout: Holdout, places: range, factors: Sequence[Sequence[Column]], k: int, users: list[_User]
) -> Iterator[Words]:
    """The tree of each user who has any hope. The rest of their part joins `users`."""
    columns = [column for factor in factors for column in factor]
    all_offsets = np.cumsum([0, *map(len, factors)], dtype=np.int32)
    strict = any(column.scaling.floor == 0 for column in columns)
    walk = walk_log_scores(holdout.train, holdout.users[places], columns)
    for place, (candidates, all_log_scores, _) in zip(places, walk, strict=True):
        zeroed = mark_zeros(all_log_scores, all_offsets) if strict else np.zeros(len(candidates), np.bool_)
        merged, column_offsets = merge_variants(all_log_scores, all_offsets)
        log_scores, held = all_log_scores[: column_offsets[-1]], holdout.held(place).copy()
        hopeful, rivals = find_rivals(held, log_scores, column_offsets, candidates, zeroed, k)
        if len(hopeful):
            items = held[hopeful]
            tree, branches, root = pack(
                near_ones_together(rivals, log_scores, column_offsets), log_scores, column_offsets, k
            )
            held_log_scores = log_scores.T[items].take(merged, axis=1)
            users.append(
                _User(
                    items,
                    held_log_scores,
                    merged,
                    branches,
                    root,
                    place,
                    holdout.starts[place] + hopeful,
                    _magnitude(log_scores),
                    len(tree),
                )
            )
            yield tree


@compiled
def _magnitude(log_scores: LogScores) -> float:
    """The bits of floats without their sign order as their magnitudes do, and integers vectorise."""
    bits, highest = log_scores.ravel().view(np.int32), np.int32(0)
    zero = np.float32(-ZERO).view(np.int32)
    for n in range(len(bits)):
        size = np.int32(bits[n] & 0x7FFFFFFF)
        highest = max(highest, size if size < zero else np.int32(0))
    return float(np.int32(highest).view(np.float32))
