"""Scales raw scores to the values d that a blend multiplies, as docs/reference/scoring.md defines them.

The scaled score d usually runs from the factor's floor to 1. Among one request's candidates, hi is the
highest raw score, and lo the lower of 0 and the lowest one. Their difference is the *span*.

The result is a *log score*: log(d / floor), or log d if the floor is 0, as a whole number of tiny units.
Weights are whole numbers too, so a blend is a sum of integers below 2⁵³. Float64 adds those without
rounding, in any order, which is why every code path and every machine ranks alike.

A row of raw scores comes with `items`, the item of each score. That is empty if the row has every item.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Indices, Mask
from factors.factor import MISSING, Scale
from factors.mapping import read_only
from tuner.ranking.extremes import extremes
from tuner.ranking.rows import Row, Rows

LogScores = NDArray[np.float32]

UNITS_PER_NAT = 2.0**27  # leaves 10 bits for any logarithm and 16 for the weights
# The log score of d = 0. It outweighs everything else, even at the least weight.
ZERO = np.float32(-(2.0**70))
LAST = -(2.0**53 - 1)  # a blend below this holds a zero; such items tie for last place
BY_SPAN = ("max", "global")  # the scales that divide by a span; the others go by rank
RANKS = 1000  # the rank scales spread out this many ranks
SAMPLE_STRIDE = 8
_NEARLY_ZERO = np.float32(-460.517 * UNITS_PER_NAT)  # the log score of d = 10⁻²⁰⁰


class Scaling(NamedTuple):
    scale: Scale
    floor: float
    typical_span: float = 0.0  # the mean of hi − lo over the tuning users, for the global scale


class Column(NamedTuple):
    """One variant's raw scores for a block of requests, and how to scale them."""

    rows: Rows
    scaling: Scaling


def scale_row(row: Row, candidates: Mask, scaling: Scaling, log_scores: LogScores) -> float:
    """Writes one request's log score for each item, and returns the log score at which d = 1.

    `candidates` and `log_scores` have shape (items,).
    """
    raw, items, keeps_order = row
    return (_scale_in_order if keeps_order else _scale)(raw, items, candidates, scaling, log_scores)


def span_of_row(rows: Rows, request: int, candidates: Mask) -> float:
    """hi − lo over one request's candidates, or 0 if they all score alike."""
    raw, items, _ = rows.row(request)
    return _keep_candidates(raw, items, candidates, np.empty_like(raw))[1]


def _scale(
    raw: LogScores, items: Indices, candidates: Mask, scaling: Scaling, log_scores: LogScores
) -> float:
    scale, floor, typical_span = scaling
    if scale in BY_SPAN:
        return _scale_by_span(
            raw, items, candidates, floor, typical_span if scale == "global" else 0.0, log_scores
        )
    values = np.empty_like(raw)
    low, span = _keep_candidates(raw, items, candidates, values)
    if span:
        ranked, values = _by_rank(values, low, scaling)
        items = read_only(items[ranked] if len(items) else ranked.astype(np.int32))
    return _write_log_scores(values, items, 0.0, float(span > 0), floor, log_scores)


def _scale_in_order(
    raw: LogScores, items: Indices, candidates: Mask, scaling: Scaling, log_scores: LogScores
) -> float:
    """As `_scale`, but a higher score always gets a higher log score, and any score beats a missing one."""
    values = np.empty_like(raw)
    _keep_candidates(raw, items, candidates, values)
    scored = np.flatnonzero(values > MISSING)
    rising = scored[np.argsort(values[scored])]
    any_missing = len(scored) < np.count_nonzero(candidates)
    if len(scored) and values[rising[0]] == values[rising[-1]] <= 0:  # equal scores still beat missing ones
        values[scored], scaling = 1, Scaling("max", scaling.floor)
    top = _scale(read_only(values), items, candidates, scaling, log_scores)
    of_missing = (0.0 if scaling.floor > 0 else float(ZERO)) if any_missing else -np.inf
    _separate_ties(values, items, rising, of_missing, log_scores)
    return top


@compiled
def _separate_ties(
    values: LogScores, items: Indices, rising: NDArray[np.intp], of_missing: float, log_scores: LogScores
) -> None:
    """Where unequal scores have the same log score, raises the higher one by the smallest step.

    `rising` orders the scores from the lowest, and `of_missing` is the log score that they must all exceed.
    """
    value, log_score = MISSING, np.float32(of_missing)
    for n in rising:
        item = items[n] if len(items) else n
        if values[n] > value:
            value = values[n]
            if log_scores[item] > log_score:
                log_score = log_scores[item]
            elif log_score == ZERO:
                log_score = _NEARLY_ZERO
            else:
                log_score = np.float32(log_score + np.maximum(1.0, abs(log_score) * 2.0**-23))
        log_scores[item] = log_score


@compiled
def _scale_by_span(
    raw: LogScores, items: Indices, candidates: Mask, floor: float, typical_span: float, log_scores: LogScores
) -> float:
    """The max and global scales. It is one compiled call, so that threads don't queue for the GIL."""
    values = log_scores if len(raw) == len(log_scores) and not len(items) else np.empty(len(raw), np.float32)
    low, span = _keep_candidates(raw, items, candidates, values)
    return _write_log_scores(
        values, items, low, typical_span if typical_span and span else span, floor, log_scores
    )


def _by_rank(values: LogScores, low: float, scaling: Scaling) -> tuple[NDArray[np.intp], LogScores]:
    """The positions of the values that get a rank, and each one's height from floor (0) to top (1).

    Equal values share their best rank.
    """
    # The RANKS-th best of a sample is a bound that spares most of the sorting.
    bound = np.sort(values[::SAMPLE_STRIDE])[-RANKS] if len(values) > 2 * SAMPLE_STRIDE * RANKS else low
    ranked = np.flatnonzero(values >= bound if bound > low else values > low)
    best = np.sort(contenders := values[ranked])[-RANKS:]
    ranked = ranked[contenders >= best[0]]
    better = len(best) - np.searchsorted(best, values[ranked], side="right")
    # The rank scale ends at a d of 0.1 or the floor, whichever is higher. `fall` is that drop as a height.
    fall = (1 - max(0.1, scaling.floor)) / (1 - scaling.floor)
    scaled = 1 - fall * (better / (RANKS - 1)) if scaling.scale == "rank" else 1 / (1 + better)
    return ranked, scaled.astype(np.float32)


@compiled
def _keep_candidates(
    raw: LogScores, items: Indices, candidates: Mask, values: LogScores
) -> tuple[float, float]:
    """Copies the row to `values`, with non-candidates missing. Returns lo, and hi − lo or 0 if all tie."""
    if len(items):
        for n in range(len(raw)):
            values[n] = raw[n] if candidates[np.uint32(items[n])] else MISSING
    else:
        for n in range(len(raw)):
            value = raw[n]
            values[n] = value if candidates[n] else MISSING
    lowest, highest = extremes(values, MISSING)
    low = float(np.float64(lowest)) if lowest < 0 else 0.0
    if lowest == highest > 0:  # Equal scores are a tie only if no candidate is missing a score.
        unscored = 0
        for n in range(len(candidates)):
            unscored += int(candidates[n])
        for n in range(len(values)):
            unscored -= int(values[n] > MISSING)
        if unscored == 0:
            return low, 0.0
    return low, max(0.0, float(highest - low))


@compiled
def _write_log_scores(
    values: LogScores, items: Indices, low: float, span: float, floor: float, log_scores: LogScores
) -> float:
    """Writes every item's log score, and returns that of d = 1. It overwrites `values`,
    which may be `log_scores` itself.

    With no span, every d is 1.
    """
    if span == 0:
        for n in range(len(log_scores)):
            log_scores[n] = 0
        return 0.0
    gain = min((1 - floor) / floor, 1e200)  # d / floor = 1 + gain × (x − lo) / span
    if floor > 0:
        for n in range(len(values)):
            values[n] = _log_score(1 + max(values[n] - low, 0.0) * (gain / span))
    else:
        for n in range(len(values)):
            log_score = _log_score(max(values[n] - low, 1e-200) * (1 / span))
            values[n] = log_score if values[n] > low else ZERO
    if len(items):
        bottom = np.float32(0) if floor > 0 else ZERO
        for n in range(len(log_scores)):
            log_scores[n] = bottom
        for n in range(len(items)):
            log_scores[np.uint32(items[n])] = values[n]
    elif values.ctypes.data != log_scores.ctypes.data:
        for n in range(len(values)):
            log_scores[n] = values[n]
    return float(_log_score(1 + gain)) if floor > 0 else 0.0


@compiled
def _log_score(ratio: float) -> np.float32:
    """log(ratio) in units, by the atanh series. Unlike libm's, it vectorises and is the same everywhere."""
    bits = np.float64(ratio).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = 2 * s * (1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9)))))
    return np.float32(np.rint((np.int32(exponent) * 0.6931471805599453 + series) * UNITS_PER_NAT))
