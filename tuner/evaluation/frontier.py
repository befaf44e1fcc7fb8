"""The stage after the search: finds what more of a measure costs in accuracy, and chooses a point.

Every point is the same blend, with more or less of the factor that the trade-off adds. A point's *strength*
is that factor's weight, divided by all the other weights together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from tuner.evaluation.intervals import Interval
from tuner.evaluation.list_measures import NO_ITEM, ListMeasure, best_entries
from tuner.evaluation.measuring import Ranks
from tuner.evaluation.ruling import RuledMeasurer
from tuner.spec.metric import Metric
from tuner.spec.tradeoff import TRADEOFF, TradeoffOptions, with_tradeoff
from tuner.spec.weights import WeightSet
from tuner.store.store import Shard

# A few requests are listed at each of these strengths, to see how much of a list each one replaces.
PILOT_STRENGTHS = 2.0 ** np.arange(-8, 10)
PILOT_REQUESTS = 200
# The first points replace these shares of the most that any strength replaces. The last is tried only if
# `give_up` allows the one before it.
REPLACED = (0.04, 0.1, 0.2, 0.35, 0.55, 0.98)
FINER_POINTS = 3  # between the two points that the limit of `give_up` lies between
# Every list tells something about the measure, but only the few with a hit about the metric. So the measure
# needs only so many of the tuning requests.
MEASURED_REQUESTS = 500


@dataclass(frozen=True)
class Point:
    """A point on the curve. It can be given wherever weights are.

    Attributes:
        number: Its place on the curve. Point 0 is the blend without the trade-off.
        weight_set: Its `weights`, and its `options` from the searched lists.
        tune: Its score on the tuning requests, within the study's rules. An adaptive blend's is scaled down
            by as much as cross-validation lowers that of point 0.
        given_up: The share of point 0's tuning score that it loses.
        measure: The measure, on a sample of the tuning requests.
    """

    number: int
    weight_set: WeightSet
    tune: float
    given_up: float
    measure: float
    tune_ranks: Ranks = field(repr=False, compare=False)
    tradeoff: TradeoffOptions | None = None  # what would choose this point again; point 0 has none
    new_users: WeightSet | None = None  # what users with no history get instead

    @property
    def weight(self) -> float:
        """The added factor's weight."""
        return self.weight_set.weights.get(TRADEOFF, 0.0)

    def as_exported(self) -> dict[str, Any]:
        optional = {
            TRADEOFF: self.tradeoff and self.tradeoff.model_dump(),
            "new_users": self.new_users and self.new_users.as_json(),
        }
        return self.weight_set.as_json() | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class Change:
    """A figure on the test requests: without the trade-off, with it, and the paired difference."""

    before: Interval
    after: Interval
    difference: Interval


@dataclass(frozen=True)
class Tradeoff:
    """What `[tradeoff]` found.

    Attributes:
        options: The study's `maximize` and `give_up`.
        k: How many of each list's first items are measured.
        points: The curve, from the blend without the trade-off to the one with the most of the measure.
        chosen: The `Point` with the most of the measure within `give_up`.
        test_measure: The measure on the test requests, at point 0 and at the chosen point.
        chief_items: If a few items make most of the test's gain in the measure, each one's share of it.
    """

    options: TradeoffOptions
    measure_name: str
    is_coverage: bool
    k: int
    measured_requests: int  # how many tuning requests the points' measures are from
    points: list[Point]
    chosen: Point
    test_measure: Change
    chief_items: dict[str, float]
    may_lose: float  # `give_up`, less what point 0 has spent on needing fewer factors


@dataclass
class _Base:
    """A blend that the factor is added to."""

    weight_set: WeightSet
    discount: float = 1.0  # turns its tuning scores into about what cross-validation would give


@dataclass
class _Step:
    """A base at one strength. The best steps become the curve's points."""

    base: _Base
    strength: float
    weight_set: WeightSet
    ranks: Ranks
    raw_score: float
    measure: float = math.nan

    @property
    def score(self) -> float:
        return self.base.discount * self.raw_score


@dataclass(frozen=True)
class FrontierSearch:
    """Finds the trade-off of one blend. The measurer must know the added factor."""

    measurer: RuledMeasurer
    options: TradeoffOptions
    measure: ListMeasure
    metric: Metric

    @property
    def k(self) -> int:
        return self.options.list_length(self.metric)

    def run(self, start: WeightSet, score: float, may_lose: float, new_users: WeightSet | None) -> Tradeoff:
        """`score` is the tuning score of `start`, and `may_lose` the share of it that may be given up."""
        start = start.reduced()
        # An adaptive blend was fitted to the items that it picks without the factor. So far along the curve,
        # the plain blend may do better.
        bases = [_Base(start), _Base(start.plain.reduced())] if start.adaptive else [_Base(start)]
        *strengths, strongest = 0.0, *self._first_strengths(start)
        steps = self._steps([(base, strength) for base in bases for strength in strengths or [0.0]])
        if start.adaptive and (fitted := self.measurer.ranks([start], "tune")[0].mean(self.metric)):
            bases[0].discount = score / fitted
        least = (1 - max(may_lose, 0)) * steps[0].score
        for base in bases:
            steps += self._near_limit([step for step in steps if step.base is base], least, strongest)

        shards = self._some_shards(MEASURED_REQUESTS)
        all_lists = best_entries(self.measurer, [step.weight_set for step in steps], shards, self.k)
        for step, lists in zip(steps, all_lists, strict=True):
            step.measure = self.measure.sample(lists, shards).mean
        first, *others = _best_steps([[step for step in steps if step.base is base] for base in bases], least)

        points = [Point(0, start, first.score, 0.0, first.measure, first.ranks, None, new_users)]
        chosen = max((n for n, step in enumerate(others, 1) if step.score >= least), default=0)
        for number, step in enumerate(others, 1):
            # A check makes the trade-off again from a blend like the step's own base.
            untraded = next(other.score for other in steps if other.base is step.base)
            options = self.options
            if number != chosen or step.base is not first.base:
                options = options.model_copy(update={"give_up": max(_share_lost(step.score, untraded), 0.0)})
            figures = step.score, _share_lost(step.score, first.score), step.measure
            points.append(Point(number, step.weight_set, *figures, step.ranks, options, new_users))
        return Tradeoff(
            self.options,
            self.measure.name,
            self.measure.is_coverage,
            self.k,
            all_lists.shape[1],
            points,
            points[chosen],
            *self._on_test(start, points[chosen].weight_set),
            max(may_lose, 0),
        )

    def _near_limit(self, steps: list[_Step], least: float, strongest: float) -> list[_Step]:
        """Further steps from the same base, around where its score falls below `least`."""
        base, found = steps[0].base, []
        if steps[-1].score >= least and strongest:
            found = self._steps([(base, strongest)])
        for within, beyond in reversed(list(pairwise(steps + found))):
            if beyond.score >= least:
                break
            if within.score >= least:
                between = np.linspace(within.strength, beyond.strength, FINER_POINTS + 2)[1:-1].tolist()
                finer = self._steps([(base, strength) for strength in between])
                # Among close steps, one may be back within the limit by luck, and it would lose more in the
                # test. So they count only up to the first that is beyond it.
                n_within = len(list(takewhile(lambda step: step.score >= least, finer)))
                return found + finer[: n_within + 1]
        return found

    def _first_strengths(self, start: WeightSet) -> list[float]:
        """Strengths that span the curve, whatever the scales of the blend and of the added factor."""
        pilots = [_at(start.plain.reduced(), strength) for strength in (0, *PILOT_STRENGTHS)]
        shards = self._some_shards(PILOT_REQUESTS)
        own, *others = best_entries(self.measurer, pilots, shards, self.k)
        if self.measure.is_coverage:  # It has a peak, and nothing beyond that is worth trying.
            others = others[: np.argmax([self.measure.sample(lists, shards).mean for lists in others]) + 1]
        requests = np.arange(len(own), dtype=np.int64)[:, None] << 32
        is_new = [(lists != NO_ITEM) & ~np.isin(requests + lists, requests + own) for lists in others]
        replaced = np.maximum.accumulate(np.mean(is_new, axis=(1, 2)))
        if not replaced[-1]:
            return []
        # Where the blend has ties, even the least strength replaces items, and at no cost.
        wanted = [replaced[0]] if replaced[0] > REPLACED[0] * replaced[-1] else []
        wanted += [replaced[0] + share * (replaced[-1] - replaced[0]) for share in REPLACED]
        strengths = set()
        for share in wanted:
            enough = int(replaced.searchsorted(share))
            around = slice(max(enough - 1, 0), enough + 1)
            strength = np.exp(np.interp(share, replaced[around], np.log(PILOT_STRENGTHS[around])))
            strengths.add(float(f"{strength:.3g}"))
        return sorted(strengths)

    def _steps(self, wanted: Sequence[tuple[_Base, float]]) -> list[_Step]:
        """Scores each base at its strength, all in one pass."""
        weight_sets = [_at(base.weight_set, strength) for base, strength in wanted]
        found = zip(wanted, weight_sets, self.measurer.ruled(weight_sets, "tune"), strict=True)
        return [
            _Step(base, strength, weight_set, ranks, ranks.mean(self.metric))
            for (base, strength), weight_set, ranks in found
        ]

    def _some_shards(self, n_requests: int) -> list[Shard]:
        """Tuning shards from all over the phase, with about so many requests."""
        shards = self.measurer.store.shards("tune")
        count = min(math.ceil(len(shards) * n_requests / shards[-1].in_phase.stop), len(shards))
        return [shards[n * len(shards) // count] for n in range(count)]

    def _on_test(self, start: WeightSet, chosen: WeightSet) -> tuple[Change, dict[str, float]]:
        """The change in the measure, and the few items that make most of it, if any do."""
        shards = self.measurer.store.shards("test")
        old, new = best_entries(self.measurer, [start, chosen], shards, self.k)
        before, after = self.measure.sample(old, shards), self.measure.sample(new, shards)
        change = Change(before.interval, after.interval, (after - before).interval)
        return change, self.measure.chief_items(old, new, shards)


def _at(start: WeightSet, strength: float) -> WeightSet:
    return with_tradeoff(start, strength) if strength else start


def _share_lost(score: float, first: float) -> float:
    return 1 - score / first if first else 0.0


def _best_steps(by_base: Sequence[Sequence[_Step]], least: float) -> list[_Step]:
    """The very first step, and then those with more of the measure that no other base's curve beats."""
    curves = [_rising(sorted(steps, key=lambda step: step.strength)) for steps in by_base]

    def score_at(measure: float, curve: Sequence[_Step]) -> float:
        return float(np.interp(measure, [step.measure for step in curve], [step.score for step in curve]))

    def is_beaten(step: _Step, own: Sequence[_Step], other: Sequence[_Step]) -> bool:
        """Past the end of the other curve, a step that may be chosen stays. The rest go by that end."""
        measure = min(step.measure, other[-1].measure)
        if measure < step.measure and step.score >= least:
            return False
        return score_at(measure, own) < score_at(measure, other)

    kept = [
        step
        for own in curves
        for step in own[1:]
        if not any(is_beaten(step, own, other) for other in curves if other is not own)
    ]
    return _rising([curves[0][0], *sorted(kept, key=lambda step: step.measure)])


def _rising(steps: Sequence[_Step]) -> list[_Step]:
    """Those with more of the measure than all before. Coverage falls once all lists have the same items."""
    kept = [steps[0]]
    for step in steps[1:]:
        if step.measure > kept[-1].measure and not math.isclose(step.measure, kept[-1].measure):
            kept.append(step)
    return kept
