"""The rule that decides whether a blend gained anything, from each request's scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.evaluation.intervals import Sample
from tuner.spec.weights import WeightSet

Outcome = Literal["gain", "no-gain", "inconclusive"]

NEGLIGIBLE = 0.02  # of the best single factor's score
NEEDLESS = 0.005  # Factors that add less than this share of the tuning score are not worth serving.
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


def leanest(weight_sets: Sequence[WeightSet], scores: Sequence[float]) -> int:
    """The place of the blend with the fewest factors that scores about as much as the first and best.

    Whether a single factor will do is left to the verdict.
    """
    sizes = [len(weight_set.support) for weight_set in weight_sets]
    close = [n for n, score in enumerate(scores) if score >= (1 - NEEDLESS) * scores[0] and sizes[n] > 1]
    return min([0, *close], key=sizes.__getitem__)


def judge_blend(winner: Sample, baseline: Sample, other_singles: Sequence[Sample] = ()) -> Judgement:
    """When a blend was the best on tuning. The samples are of the test requests."""
    singles = [baseline, *other_singles]
    if all(beats(winner, single) for single in singles):
        return Judgement("gain")
    if has_enough_hits(baseline) and (winner - baseline).interval.high < NEGLIGIBLE * baseline.mean:
        return Judgement("no-gain")
    needed = _users_to_dismiss(winner, baseline)
    if winner.mean >= baseline.mean:
        needed = min(needed, max(_users_to_beat(winner, single) for single in singles))
    return _inconclusive(needed, len(winner))


def judge_single(tune: Sample, test: Sample) -> Judgement:
    """When a single factor was the best on tuning. The samples are of its scores."""
    if has_enough_hits(tune) and has_enough_hits(test):
        return Judgement("no-gain")
    return _inconclusive(max(_users_for_enough_hits(tune), _users_for_enough_hits(test)), len(test))


def beats(scores: Sample, other: Sample) -> bool:
    """Whether the paired interval is above zero, and rests on enough users."""
    lead = scores - other
    trusted = bool(lead.values.sum() >= CLEAR_LEAD) or has_enough_hits(other)
    return trusted and lead.interval.low > 0 and _survives_its_skew(lead)


def leads_in_tuning(scores: Sample, winner: Sample) -> bool:
    """Whether the scores beat the winner's by more than a standard error.

    That is a strict test, because `scores` are cross-validated and the winner's are not.
    """
    lead = scores - winner
    return lead.mean > lead.standard_error


def _survives_its_skew(lead: Sample) -> bool:
    """Student's t flatters many small wins against a few large losses. Hall's transformation doesn't."""
    residuals = lead.summed_by_user(lead.values - lead.mean)
    if not residuals.any() or not lead.standard_error:
        return True
    t, skew = lead.mean / lead.standard_error, (residuals**3).sum() / (residuals**2).sum() ** 1.5
    return bool(t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6 > ONE_SIDED_95)


def _hits(scores: Sample) -> float:
    """Kish's effective number of users who score: the number of hits, where scores are 0 or 1."""
    totals = scores.summed_by_user(scores.values)
    return float(totals.sum() ** 2 / (totals**2).sum()) if totals.any() else 0.0


def has_enough_hits(scores: Sample) -> bool:
    return _hits(scores) >= ENOUGH_HITS


def _users_for_enough_hits(scores: Sample) -> float:
    return len(scores) * ENOUGH_HITS / max(_hits(scores), 1)


def _users_to_beat(winner: Sample, single: Sample) -> float:
    lead = winner - single
    gap = abs(lead.mean)
    trusted = min(CLEAR_LEAD / gap if gap else math.inf, _users_for_enough_hits(single))
    return max(trusted, _users_to_show(gap, lead, single))


def _users_to_dismiss(winner: Sample, baseline: Sample) -> float:
    gap = NEGLIGIBLE * baseline.mean - (winner - baseline).mean
    if gap < 0:
        return math.inf
    return max(_users_for_enough_hits(baseline), _users_to_show(gap, winner - baseline, baseline))


def _users_to_show(gap: float, lead: Sample, single: Sample) -> float:
    """Estimates how many users would show the gap, if the lead's mean and spread stay as they are.

    A dead heat counts as a small gap.
    """
    gap = max(gap, NEGLIGIBLE / 2 * single.mean)
    if not gap or lead.standard_error == math.inf:
        return 0.0
    return len(lead) * (SETTLING_ERRORS * lead.standard_error / gap) ** 2


def _inconclusive(needed: float, users: int) -> Judgement:
    """Rounds up to two digits. More users than now are needed, whatever the estimate says."""
    needed = max(needed, 1.5 * users, 10)
    unit = 10 ** (int(math.log10(needed)) - 1)
    return Judgement("inconclusive", math.ceil(needed / unit) * unit)
