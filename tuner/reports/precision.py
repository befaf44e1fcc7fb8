"""Writes scores with no more decimals than their intervals support. JSON and CSV keep every digit."""

import math
from collections.abc import Iterable
from statistics import median

from tuner.evaluation.intervals import Interval

FEWEST_DECIMALS, MOST_DECIMALS = 3, 6
# A margin is at least this many units of the last decimal, so it reads as ± 0.004 to ± 0.035. This is the
# rounding rule of the Particle Data Group.
LEAST_UNITS = 3.55
USUAL_MARGIN = 0.05  # as a share of a score that comes without an interval


def decimals_for(intervals: Iterable[Interval]) -> int:
    """The decimals of a column of figures, by their median margin."""
    return _decimals(median([interval.margin for interval in intervals if interval.margin] or [0]))


def decimals_without_interval(scores: Iterable[float]) -> int:
    """The decimals of a column of bare scores. The highest gets about three significant digits."""
    return _decimals(USUAL_MARGIN * max(scores, default=0))


def decimals_of_lead(lead: Interval) -> int:
    """The decimals of a difference. An end of its interval never reads as 0, since its sign is the point."""
    decimals = decimals_for([lead])
    while decimals < MOST_DECIMALS and any(end and not round(end, decimals) for end in (lead.low, lead.high)):
        decimals += 1
    return decimals


def with_margin(score: Interval) -> str:
    """Such as "0.448 ± 0.022"."""
    decimals = decimals_for([score])
    return f"{score.mean:.{decimals}f} ± {score.margin:.{decimals}f}"


def _decimals(margin: float) -> int:
    if margin <= 0:
        return FEWEST_DECIMALS
    return min(max(math.ceil(math.log10(LEAST_UNITS / margin)), FEWEST_DECIMALS), MOST_DECIMALS)
