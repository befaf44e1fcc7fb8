"""The `trend` and `item-age` factors, which tell where each item is in its life. All users get the same."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Literal

import numpy as np

from factors.data import Mask, Training
from factors.events.holes import Holes
from factors.factor import Factor, Fitted, SharedRows
from factors.histories import Histories
from factors.kinds.common.weighting import HalfLivesOrShares, ages_in, require_clock
from factors.options import OneOrMore

PRIOR_EVENTS = 5  # Each item gets this many events with the whole log's trend, so that a few make no trend.
MOMENT = 0.01  # Events that take less than this share of the hole after them are as good as one moment.


class SameForEveryone(Factor):
    """A kind whose fit is its scores: "scores" is variants × items."""

    def is_same_for_everyone(self) -> bool:
        return True

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[SharedRows]:
        alike = np.zeros(len(histories.users), np.int32)
        return [SharedRows(scores[None].astype(np.float32), alike) for scores in fitted["scores"]]


class Trend(SameForEveryone):
    """Scores an item by its share of the recent events over its share of the events of a longer time.

    An item that keeps its share scores 1, and one that is rising scores more, however popular it is.
    """

    kind: Literal["trend"] = "trend"
    half_life: HalfLivesOrShares = ("1%",)
    baseline: HalfLivesOrShares = ("10%",)  # the longer half-life

    searched = ("baseline", "half_life")
    revision = 1

    def check(self, train: Training) -> None:
        require_clock(train, "half_life", self.half_life)
        require_clock(train, "baseline", self.baseline)

    def fit(self, train: Training) -> Fitted:
        events, _ = _without_holes(train.histories)
        counts = {}
        for half_life in {*self.half_life, *self.baseline}:
            ages = ages_in(half_life, events)
            # Counting back from the newest event keeps the sums above 0 after a long pause.
            weights = np.exp2(ages.min(initial=np.inf) - ages)
            counts[half_life] = np.bincount(events.items, weights, events.n_items)
        has_events = np.bincount(events.items, minlength=events.n_items) > 0
        scores = []
        for baseline, half_life in product(self.baseline, self.half_life):
            usual, recent = counts[baseline], counts[half_life]
            recent = recent * (usual.sum() / max(recent.sum(), 1))
            scores.append(has_events * (recent + PRIOR_EVENTS) / (usual + PRIOR_EVENTS))
        return {"scores": np.array(scores)}


class ItemAge(SameForEveryone):
    """Scores an item by the time since its first or its last event.

    With t as that time over `midpoint`, the score is 1 / (1 + t), or t / (1 + t) if old items are preferred.
    """

    kind: Literal["item-age"] = "item-age"
    since: OneOrMore[Literal["first", "last"]] = ("first",)
    prefer: OneOrMore[Literal["new", "old"]] = ("new",)
    midpoint: HalfLivesOrShares = ("5%",)

    searched = ("since", "prefer", "midpoint")
    revision = 1

    def check(self, train: Training) -> None:
        require_clock(train, "midpoint", self.midpoint)

    def fit(self, train: Training) -> Fitted:
        events, is_dated = _without_holes(train.histories)
        has_events = np.bincount(events.items, minlength=events.n_items) > 0
        # One false time must not make a new item look old.
        counted = (
            is_dated | (np.bincount(events.items[is_dated], minlength=events.n_items) == 0)[events.items]
        )
        items = events.items[counted]
        scores = []
        for since, prefer, midpoint in product(self.since, self.prefer, self.midpoint):
            of_events, ages = ages_in(midpoint, events)[counted], np.zeros(events.n_items)
            ages[items] = of_events  # Any of an item's events will do as a start.
            (np.maximum if since == "first" else np.minimum).at(ages, items, of_events)
            scores.append(has_events * (1 if prefer == "new" else ages) / (1 + ages))
        return {"scores": np.array(scores)}


def _without_holes(events: Histories) -> tuple[Histories, Mask]:
    """The events on a clock that stands still in the log's holes, and which of them have a true time.

    Those with false times have been moved to one moment, with a hole between it and all the others.
    """
    is_dated = np.ones(len(events.items), bool)
    if events.elapsed is None:
        return events, is_dated
    times = -events.elapsed[events.steps]
    holes = Holes.among(np.sort(times))
    if len(holes.starts) and holes.starts[0] - times.min() < MOMENT * (holes.ends[0] - holes.starts[0]):
        is_dated = times > (holes.starts[0] + holes.ends[0]) / 2
    return replace(events, elapsed=events.elapsed - holes.seconds_after(-events.elapsed)), is_dated
