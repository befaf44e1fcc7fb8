"""The rule that decides whether a blend gained anything, from each user's scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tuner.ranking.sums import Floats
from tuner.reports.intervals import Interval

Outcome = Literal["gain", "no-gain", "inconclusive"]

NEGLIGIBLE = 0.02  # of the best single factor's score
# Most users score about 0, so a sample can miss the few who differ, and its interval is then too narrow.
# Among this many hits, a gain of 5% is five more, and all five are missed less than 1% of the time.
ENOUGH_HITS = 100
CLEAR_LEAD = 2  # in perfect scores: among fewer hits, a smaller lead is undone by a loser or two not drawn
ONE_SIDED_95 = 1.645
SETTLING_ERRORS = 2.8  # a gap of so many standard errors clears a 95% interval four times in five


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    users_needed: int | None = None  # about how many test users would settle an inconclusive one


def judge_blend(winner: Floats, baseline: Floats, other_singles: Sequence[Floats] = ()) -> Judgement:
    """When a blend was the best on tuning. Each array has a score for each test user."""
    singles = [baseline, *other_singles]
    if all(beats(winner, single) for single in singles):
        return Judgement("gain")
    if _has_enough_hits(baseline) and Interval.of(winner - baseline).high < NEGLIGIBLE * baseline.mean():
        return Judgement("no-gain")
    needed = _users_to_dismiss(winner, baseline)
    if winner.mean() >= baseline.mean():
        needed = min(needed, max(_users_to_beat(winner, single) for single in singles))
    return _inconclusive(needed, len(winner))


def judge_single(tune: Floats, test: Floats) -> Judgement:
    """When a single factor was the best on tuning. The arrays have its score for each user."""
    if _has_enough_hits(tune) and _has_enough_hits(test):
        return Judgement("no-gain")
    return _inconclusive(max(_users_for_enough_hits(tune), _users_for_enough_hits(test)), len(test))


def beats(scores: Floats, other: Floats) -> bool:
    """Whether the paired interval is above zero, and rests on enough users."""
    lead = scores - other
    trusted = bool(lead.sum() >= CLEAR_LEAD) or _has_enough_hits(other)
    return trusted and Interval.of(lead).low > 0 and _survives_its_skew(lead)


def leads_in_tuning(scores: Floats, winner: Floats) -> bool:
    """By more than a standard error. That is strict: `scores` are cross-validated, and the winner's not."""
    lead = scores - winner
    return bool(lead.mean() > lead.std() / math.sqrt(len(lead)))


def _survives_its_skew(lead: Floats) -> bool:
    """Student's t flatters many small wins against a few large losses. Hall's transformation mends that."""
    if not (spread := lead.std()):
        return True
    root = math.sqrt(len(lead))
    t, skew = root * lead.mean() / spread, np.mean(((lead - lead.mean()) / spread) ** 3) / root
    return bool(t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6 > ONE_SIDED_95)


def _hits(scores: Floats) -> float:
    """Kish's effective number of users who score: the number of hits, where scores are 0 or 1."""
    return float(scores.sum() ** 2 / (scores**2).sum()) if scores.any() else 0.0


def _has_enough_hits(scores: Floats) -> bool:
    return _hits(scores) >= ENOUGH_HITS


def _users_for_enough_hits(scores: Floats) -> float:
    return len(scores) * ENOUGH_HITS / max(_hits(scores), 1)


def _users_to_beat(winner: Floats, single: Floats) -> float:
    lead = winner - single
    gap = abs(float(lead.mean()))
    trusted = min(CLEAR_LEAD / gap if gap else math.inf, _users_for_enough_hits(single))
    return max(trusted, _users_to_show(gap, lead, single))


def _users_to_dismiss(winner: Floats, baseline: Floats) -> float:
    gap = float(NEGLIGIBLE * baseline.mean() - (winner - baseline).mean())
    if gap < 0:
        return math.inf
    return max(_users_for_enough_hits(baseline), _users_to_show(gap, winner - baseline, baseline))


def _users_to_show(gap: float, lead: Floats, single: Floats) -> float:
    """If the mean and the spread of the lead stay as they are. A dead heat counts as a small gap."""
    gap = max(gap, NEGLIGIBLE / 2 * float(single.mean()))
    return float(SETTLING_ERRORS * lead.std() / gap) ** 2 if gap else 0.0


def _inconclusive(needed: float, users: int) -> Judgement:
    """Rounds up to two digits. More users than now are needed, whatever the estimate says."""
    needed = max(needed, 1.5 * users, 10)
    unit = 10 ** (int(math.log10(needed)) - 1)
    return Judgement("inconclusive", math.ceil(needed / unit) * unit)
