"""Looks through an outside model's scores for what its user should be told about them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Mask
from factors.factor import MISSING
from factors.kinds.outside.masks import count_possible_placeholders, is_mask

RANKS = 1000  # the rank scales spread out this many ranks
BEST = 100  # this many of each user's scores are searched for near ties
ROUNDING = 1e-6  # the relative precision of a scaled score
AT_FLOOR = 1e-9  # a score within this share of the span from the bottom can round to the floor


class Survey(NamedTuple):
    """Counts of masks, and of users for whom scaling alone would tie scores that differ."""

    masks: int = 0
    masked_candidates: int = 0  # finite masks at items that could be recommended
    possible_placeholders: int = 0
    level_with_missing: int = 0  # users whose lowest score scales to the floor, while others are missing
    long: int = 0  # users with unequal scores beyond the first RANKS
    crowded: int = 0  # users whose scores are too close to stay apart when divided by their span

    def plus(self, other: "Survey") -> "Survey":
        return Survey(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


def survey_rows(
    values: NDArray[np.float32],
    at_candidate: Mask,
    starts: NDArray[np.intp],
    n_candidates: NDArray[np.intp],
    missing: Sequence[float],
) -> Survey:
    """The n-th user has the scores `values[starts[n]:starts[n + 1]]`, and `n_candidates[n]` candidates."""
    masks = is_mask(values, missing) & (values > MISSING)
    ranked = np.where(at_candidate & ~masks, values, MISSING)
    return Survey(
        int(np.count_nonzero(masks)),
        int(np.count_nonzero(masks & at_candidate)),
        count_possible_placeholders(ranked),
        *_count_users_with_ties(ranked, starts, n_candidates),
    )


def survey_block(scores: NDArray[np.float32], candidates: Mask, missing: Sequence[float]) -> Survey:
    """`scores` and `candidates` are users × items."""
    starts = np.arange(len(scores) + 1) * scores.shape[1]
    return survey_rows(scores.ravel(), candidates.ravel(), starts, candidates.sum(axis=1), missing)


@compiled
def _count_users_with_ties(
    values: NDArray[np.float32], starts: NDArray[np.intp], n_candidates: NDArray[np.intp]
) -> tuple[int, int, int]:
    """Returns a survey's `level_with_missing`, `long` and `crowded`."""
    level_with_missing = long = crowded = 0
    for user in range(len(n_candidates)):
        row = values[starts[user] : starts[user + 1]]
        scored, lowest, highest = 0, np.inf, -np.inf
        for value in row:
            if value > MISSING:
                scored, lowest, highest = scored + 1, min(lowest, value), max(highest, value)
        if not scored:
            continue
        low, any_missing = min(lowest, 0.0), scored < n_candidates[user]
        above, near_floor = 0, 0
        for value in row:
            above += int(value > lowest)
            near_floor += int(value > lowest and value - low < AT_FLOOR * (highest - low))
        level_with_missing += int(any_missing and lowest - low <= AT_FLOOR * (highest - low))
        long += int(above + any_missing >= RANKS)
        crowded += int(near_floor > 0 or _is_crowded(row, low, highest - low))
    return level_with_missing, long, crowded


@compiled
def _is_crowded(row: NDArray[np.float32], low: float, span: float) -> bool:
    """Whether near ties are a tenth of the user's best n scores, for some n. Stray ones are only rounding."""
    best = np.full(BEST, MISSING)
    for value in row:
        place = BEST - 1
        if value > best[place]:
            while place and value > best[place - 1]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = value
    ties = 0
    for place in range(1, BEST):
        ties += int(0 < best[place - 1] - best[place] < ROUNDING * (best[place] - low + 0.01 * span))
        if 10 * ties >= place:
            return True
    return False
