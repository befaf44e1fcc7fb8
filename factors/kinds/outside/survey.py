"""Looks through a model's scores for masks, and for an order that plain scaling would lose."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Mask
from factors.kinds.outside.masks import MISSING, drop_masks

RANKS = 1000  # that the rank scales spread out
BEST = 100  # scores of each user that are searched for near ties
ROUNDING = 1e-6  # of a scaled score
AT_FLOOR = 1e-9  # of the span; a score this close to the bottom of the scale can round to it


class Survey(NamedTuple):
    masks: int = 0
    # The rest count users.
    masked: int = 0  # with a finite mask at a candidate
    level_with_missing: int = 0  # whose lowest score scales to the floor, while some candidates have none
    long: int = 0  # with unequal scores beyond RANKS
    crowded: int = 0  # with scores that are too close to stay apart when divided by their span

    def plus(self, other: "Survey") -> "Survey":
        return Survey(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


def survey_rows(
    values: NDArray[np.float32], counted: Mask, starts: NDArray[np.intp], n_candidates: NDArray[np.intp]
) -> Survey:
    """The n-th user has `values[starts[n]:starts[n + 1]]`, of which the `counted` are at candidates."""
    return Survey(*_survey(values, counted, starts, n_candidates).tolist())


def survey_block(scores: NDArray[np.float32], candidates: Mask) -> Survey:
    starts = np.arange(len(scores) + 1) * scores.shape[1]
    return survey_rows(scores.ravel(), candidates.ravel(), starts, candidates.sum(axis=1))


@compiled
def _survey(
    values: NDArray[np.float32], counted: Mask, starts: NDArray[np.intp], n_candidates: NDArray[np.intp]
) -> NDArray[np.int64]:
    found = np.zeros(5, np.int64)
    for user in range(len(n_candidates)):
        whole = values[starts[user] : starts[user + 1]].copy()
        row = whole.copy()
        for n in range(len(row)):
            row[n] = row[n] if counted[starts[user] + n] else MISSING
        masks = drop_masks(row)
        found[0] += max(masks, drop_masks(whole))
        found[1] += masks > 0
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
        found[2] += any_missing and lowest - low <= AT_FLOOR * (highest - low)
        found[3] += above + any_missing >= RANKS
        found[4] += near_floor > 0 or _is_crowded(row, low, highest - low)
    return found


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
