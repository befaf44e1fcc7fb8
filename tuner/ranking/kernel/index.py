"""Prepares users for the kernel."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Holdout, Indices, Mask
from tuner.ranking.blend import Floats
from tuner.ranking.kernel.ordering import near_ones_together
from tuner.ranking.kernel.rivals import extent, find_rivals, first_late, merge_variants
from tuner.ranking.kernel.skyband import drop_outclassed
from tuner.ranking.kernel.tree import Words, pack
from tuner.ranking.log_scores import Column, walk_log_scores
from tuner.ranking.scaling import LogScores

# Some users' places in the holdout, and each factor's columns for them.
ShardColumns = tuple[range, Sequence[Sequence[Column]]]


class RankIndex(NamedTuple):
    """Users' trees end to end. Users whose held-out items can never reach the top k are left out."""

    words: Words
    held: Indices  # the held-out items that can reach the top k
    held_log_scores: LogScores  # those items × columns
    held_is_late: Mask
    held_places: NDArray[np.int64]  # in the holdout
    user_places: NDArray[np.int64]
    bottoms: LogScores  # users × columns
    magnitudes: Floats  # of each user's log scores; it bounds the rounding of a sum
    word_starts: NDArray[np.int64]  # where each user's tree starts, and where the last one ends
    held_starts: NDArray[np.int64]


def build_index(holdout: Holdout, shards: Iterable[ShardColumns], k: int) -> RankIndex | None:
    """It serves any weight vector that uses at most one column of each factor."""
    users = [user for shard in shards for user in _hopeful_users(holdout, *shard, k)]
    if not users:
        return None
    trees, held, *_ = parts = list(zip(*users, strict=True))
    starts = [np.cumsum([0, *map(len, arrays)]) for arrays in (trees, held)]
    return RankIndex._make([*map(np.concatenate, parts), *starts])


def _hopeful_users(
    holdout: Holdout, places: range, factors: Sequence[Sequence[Column]], k: int
) -> Iterator[tuple[Any, ...]]:
    """Each one's part of the index's arrays, but for the starts."""
    all_offsets = np.cumsum([0, *map(len, factors)], dtype=np.int32)
    walk = walk_log_scores(holdout.train, holdout.users[places], [column for f in factors for column in f])
    for place, (candidates, all_log_scores, _) in zip(places, walk, strict=True):
        merged, offsets = merge_variants(all_log_scores, all_offsets)
        log_scores, held = all_log_scores[: offsets[-1]], holdout.held(place).copy()
        (bottoms, tops, magnitude), late = extent(log_scores), first_late(candidates, k)
        hopeful, is_rival = find_rivals(held, log_scores, bottoms, candidates, late, k)
        if len(items := held[hopeful]):
            drop_outclassed(is_rival, log_scores, bottoms, tops, late, k)
            yield (
                pack(near_ones_together(is_rival, log_scores, offsets), log_scores, merged),
                items,
                log_scores.T[items].take(merged, axis=1),
                items >= late,
                hopeful + np.int64(holdout.starts[place]),
                [place],
                [bottoms[merged]],
                [magnitude],
            )
