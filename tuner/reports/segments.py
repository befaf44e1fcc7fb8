"""Scores for a part of the test: new users, and repeat and new items apart."""

from dataclasses import dataclass

from tuner.evaluation.measuring import Ranks
from tuner.evaluation.newcomers import Fallback
from tuner.reports.intervals import Interval
from tuner.spec.metric import Metric


@dataclass(frozen=True)
class Segment:
    users: int
    test: Interval
    baseline: float | None = None  # the best single factor's score on the same


def new_user_segment(fallback: Fallback | None, metric: Metric) -> dict[str, Segment]:
    if not (fallback and fallback.test_ranks):
        return {}
    scores = fallback.test_ranks.user_scores(metric)
    return {"new_users": Segment(len(scores), Interval.of(scores))}


def repeat_segments(recommended: Ranks, baseline: Ranks, metric: Metric) -> dict[str, Segment]:
    """The same lists, judged by the items that each user had before, and by the others."""
    repeats, segments = recommended.holdout.repeats(), {}
    for name, kept in (("repeat_items", repeats), ("new_items", ~repeats)):
        if kept.any() and repeats.any():
            scores = recommended.only(kept).user_scores(metric)
            segments[name] = Segment(len(scores), Interval.of(scores), baseline.only(kept).mean(metric))
    return segments
