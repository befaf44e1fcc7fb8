"""Finds the scale of a column of ratings, whatever strays and codes the column holds besides."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.proposal.values import RATING_STEPS

LIKED = 0.6  # of the top rating, which a hit exceeds: 4 of 5 stars, or 7 of 10
FEW_HIGH = 0.05  # of the ratings; with fewer high ones, a column of many values holds counts
FEW_STRAYS = 0.03  # of the ratings may lie off the scale at each end
USUAL_TOPS = (1, 5, 10, 100)
NO_ANSWER_CODES = (-9999, -999, -99, -9, 99, 999, 9999)


@dataclass(frozen=True)
class Scale:
    """The ratings that are meant as such, and which of them are hits."""

    lowest: float
    top: float
    threshold: float  # a hit is above this
    least_hit: float
    unrated: list[float]  # the codes for an event that has no rating
    strays: list[float]  # the other values that lie off the scale


def find_scale(ratings: NDArray[np.float64], is_named_as_rating: bool) -> Scale | None:
    """Returns None if the numbers, of shape (events,), look like counts or codes. Empty cells are NaN."""
    steps, counts = np.unique(ratings[~np.isnan(ratings)], return_counts=True)
    others = np.abs(steps[~np.isin(steps, NO_ANSWER_CODES)])
    is_code = np.isin(steps, NO_ANSWER_CODES) & (np.abs(steps) > 1.5 * others.max(initial=0))
    unrated, steps, counts = steps[is_code].tolist(), steps[~is_code], counts[~is_code]
    if len(steps) < 2:
        return None
    on_scale = _on_scale(steps, counts)
    strays, steps, counts = steps[~on_scale].tolist(), steps[on_scale], counts[on_scale]
    lowest, top = float(steps[0]), float(steps[-1])
    # Counts and codes are mostly at their lowest value, and ratings are not.
    if not is_named_as_rating and (top > 10 or not 3 <= len(steps) <= RATING_STEPS or counts.argmax() == 0):
        return None
    has_long_tail = len(steps) > RATING_STEPS and counts[steps > LIKED * top].sum() < FEW_HIGH * counts.sum()
    if top <= 0 or has_long_tail:
        return None
    is_signed = lowest <= -top / 2
    # Some logs write 0 or -1 for an event that has no rating, and then that is no step of the scale.
    if lowest in (0, -1) and top >= 5 and counts[0] > counts[1:3].sum():
        unrated.append(lowest)
    threshold = 0 if is_signed else LIKED * top
    return Scale(lowest, top, threshold, float(steps[steps > threshold][0]), unrated, strays)


def _on_scale(steps: NDArray[np.float64], counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Marks the distinct, ascending values that belong to the scale. All arrays have shape (values,).

    A scale ends at a usual top or before a gap, with far more ratings just below the end than beyond it.
    A long tail of counts has no such cliff.
    """
    if len(steps) > RATING_STEPS and 2 * counts[0] > counts.sum() and steps[0] == 1:
        return np.ones(len(steps), bool)  # most counts are 1, and a gap in their tail ends nothing
    few = max(FEW_STRAYS * counts.sum(), 1)
    above = counts.sum() - counts.cumsum()
    gaps = np.diff(steps, append=np.inf)
    widest_gap_below = np.append(np.inf, np.maximum.accumulate(gaps[:-1]))
    is_usual, is_before_gap = np.isin(steps, USUAL_TOPS), gaps > 1.5 * widest_gap_below
    # Where both signs agree, three times as many strays are believed.
    may_end = ((is_usual | is_before_gap) & (above <= few)) | (is_usual & is_before_gap & (above <= 3 * few))
    ends = steps[may_end & (steps > max(steps[0], 0))]
    top = next(
        (
            end
            for end in ends
            if counts[(steps > 0.8 * end) & (steps <= end)].sum() >= 3 * counts[steps > end].sum()
        ),
        steps[-1],
    )
    on_scale: NDArray[np.bool_] = steps <= top
    if top >= 3 and counts[steps < 0].sum() <= few and np.sum(on_scale & (steps >= 0)) > 1:
        on_scale &= steps >= 0
    return on_scale
