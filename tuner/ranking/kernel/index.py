"""Prepares the tuning requests for the kernel."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats, Indices, Mask
from factors.folds import UNKNOWN_ITEM, Answers, Requests
from tuner.ranking.contenders import Narrower
from tuner.ranking.kernel.ordering import near_ones_together
from tuner.ranking.kernel.rivals import extent, find_rivals, first_late, merge_variants
from tuner.ranking.kernel.skyband import drop_outclassed
from tuner.ranking.kernel.tree import Words, pack
from tuner.ranking.log_scores import Scaler
from tuner.ranking.scaling import Column, LogScores


class RequestBlock(NamedTuple):
    """Some of the tuning requests, with the raw scores to index for them."""

    requests: Requests
    numbers: range  # of these requests, among all the tuning requests
    factors: Sequence[Sequence[Column]]  # each factor's columns for them


class RankIndex(NamedTuple):
    """The trees of some requests, end to end. A request that can never have a hit is left out."""

    words: Words
    held: Indices  # the held-out items that can reach the top k
    held_log_scores: LogScores  # those items × columns
    held_is_late: Mask
    held_places: NDArray[np.int64]  # among the items of all the answers
    requests: NDArray[np.int64]  # their numbers
    bottoms: LogScores  # requests × columns
    magnitudes: Floats  # of each request's log scores; it bounds the rounding of a sum
    word_starts: NDArray[np.int64]  # where each request's tree starts, and where the last one ends
    held_starts: NDArray[np.int64]


def build_index(answers: Answers, blocks: Iterable[RequestBlock], k: int) -> RankIndex | None:
    """Builds an index for any weight vector that uses at most one column of each factor.

    Returns None if no request can have a hit in the top k.
    """
    entries = [entry for block in blocks for entry in _entries(answers, block, k)]
    if not entries:
        return None
    trees, held, *_ = parts = list(zip(*entries, strict=True))
    starts = [np.cumsum([0, *map(len, arrays)]) for arrays in (trees, held)]
    return RankIndex._make([*map(np.concatenate, parts), *starts])


def _entries(answers: Answers, block: RequestBlock, k: int) -> Iterator[tuple[Any, ...]]:
    """Yields, for each request that can have a hit, its share of the index's arrays, bar the starts."""
    all_offsets = np.cumsum([0, *map(len, block.factors)], dtype=np.int32)
    scaler = Scaler([column for columns in block.factors for column in columns])
    narrower = Narrower(block.requests, scaler.columns)
    for n, request in enumerate(block.numbers):
        # From here on, an item is named by its place among the contenders.
        contenders = narrower.contenders(n, k)
        candidates, held = contenders.candidates, contenders.entries_of(answers.of(request))
        if (held == UNKNOWN_ITEM).all():
            continue
        all_log_scores, _ = scaler.log_scores(n, contenders)
        merged, offsets = merge_variants(all_log_scores, all_offsets)
        log_scores = all_log_scores[: offsets[-1]]
        (bottoms, tops, magnitude), late = extent(log_scores), first_late(candidates, k)
        hopeful, is_rival = find_rivals(held, log_scores, bottoms, candidates, late, k)
        if len(items := held[hopeful]):
            drop_outclassed(is_rival, log_scores, bottoms, tops, late, k)
            yield (
                pack(near_ones_together(is_rival, log_scores, offsets), log_scores, merged),
                items,
                log_scores.T[items].take(merged, axis=1),
                items >= late,
                hopeful + np.int64(answers.starts[request]),
                [request],
                [bottoms[merged]],
                [magnitude],
            )
