"""The stage after the search: finds what more of a measure costs in accuracy, and chooses a point.

Every point is one blend, with more or less of the factor that the trade-off adds. A point's *strength* is
that factor's weight, divided by all the other weights together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
        tune: Its score on the tuning requests, within the study's rules.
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
    """

    options: TradeoffOptions
    measure_name: str
    is_coverage: bool
    k: int
    measured_requests: int  # how many tuning requests the points' measures are from
    points: list[Point]
    chosen: Point
    test_measure: Change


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

    def run(self, start: WeightSet, may_lose: float, new_users: WeightSet | None) -> Tradeoff:
        """`may_lose` is the share of the tuning score of `start` that the chosen point may lose."""
        start = start.reduced()
        *strengths, strongest = 0.0, *self._first_strengths(start)
        ranks = self._tune_ranks(start, strengths or [0.0])
        first_score = ranks[0].mean(self.metric)
        least = (1 - max(may_lose, 0)) * first_score
        if ranks[max(ranks)].mean(self.metric) >= least:
            ranks |= self._tune_ranks(start, [strongest])
        within = max(strength for strength in ranks if ranks[strength].mean(self.metric) >= least)
        if beyond := min((strength for strength in ranks if strength > within), default=0):
            between = np.linspace(within, beyond, FINER_POINTS + 2)[1:-1].tolist()
            # Among close points, one may be back within the limit by luck, and it would lose more in the
            # test. So they count only up to the first that is beyond it.
            for strength, finer in self._tune_ranks(start, between).items():
                ranks[strength] = finer
                if finer.mean(self.metric) < least:
                    break

        strengths, shards = sorted(ranks), self._some_shards(MEASURED_REQUESTS)
        weight_sets = [_at(start, strength) for strength in strengths]
        all_lists, points = best_entries(self.measurer, weight_sets, shards, self.k), list[Point]()
        for strength, weight_set, lists in zip(strengths, weight_sets, all_lists, strict=True):
            measure, score = self.measure.sample(lists, shards).mean, ranks[strength].mean(self.metric)
            if points and (measure < points[-1].measure or math.isclose(measure, points[-1].measure)):
                continue  # Coverage, for one, falls again when every list has the same rare items.
            given_up = 1 - score / first_score if first_score else 0.0
            own = self.options.model_copy(update={"give_up": max(given_up, 0.0)}) if strength else None
            points.append(
                Point(len(points), weight_set, score, given_up, measure, ranks[strength], own, new_users)
            )
        chosen = [point for point in points if point.tune >= least][-1]
        if chosen.number:
            chosen = points[chosen.number] = replace(chosen, tradeoff=self.options)
        return Tradeoff(
            self.options,
            self.measure.name,
            self.measure.is_coverage,
            self.k,
            all_lists.shape[1],
            points,
            chosen,
            self._on_test(start, chosen.weight_set),
        )

    def _first_strengths(self, start: WeightSet) -> list[float]:
        """Strengths that span the curve, whatever the scales of the blend and of the added factor."""
        pilots = [_at(start.plain.reduced(), strength) for strength in (0, *PILOT_STRENGTHS)]
        own, *others = best_entries(self.measurer, pilots, self._some_shards(PILOT_REQUESTS), self.k)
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

    def _tune_ranks(self, start: WeightSet, strengths: Sequence[float]) -> dict[float, Ranks]:
        found = self.measurer.ruled([_at(start, strength) for strength in strengths], "tune")
        return dict(zip(strengths, found, strict=True))

    def _some_shards(self, n_requests: int) -> list[Shard]:
        """Tuning shards from all over the phase, with about so many requests."""
        shards = self.measurer.store.shards("tune")
        count = min(math.ceil(len(shards) * n_requests / shards[-1].in_phase.stop), len(shards))
        return [shards[n * len(shards) // count] for n in range(count)]

    def _on_test(self, start: WeightSet, chosen: WeightSet) -> Change:
        shards = self.measurer.store.shards("test")
        lists = best_entries(self.measurer, [start, chosen], shards, self.k)
        before, after = (self.measure.sample(own, shards) for own in lists)
        return Change(before.interval, after.interval, (after - before).interval)


def _at(start: WeightSet, strength: float) -> WeightSet:
    return with_tradeoff(start, strength) if strength else start
