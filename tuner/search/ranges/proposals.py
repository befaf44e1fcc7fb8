"""Proposes values from a factor's ranges. A batch depends only on the seed and on the batches before it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from factors.fingerprint import fingerprint
from factors.ranges import Range
from tuner.spec.weights import Choices
from tuner.trials.records import RangeTrial

Ranges = Mapping[str, Range]

LEAST_BATCH, BATCHES = 4, 6  # A larger budget makes larger batches, which keep more workers busy.
# TPE hardly narrows its search in so few trials, so it is kept this close to the best place so far.
FIRST_REACH, LAST_REACH = 0.35, 0.12


def batch_size(fits: int) -> int:
    """It doesn't depend on the number of workers, or the result would."""
    return max(LEAST_BATCH, fits // BATCHES)


def values_at(ranges: Ranges, places: Sequence[float]) -> Choices:
    """The values at a place from 0 to 1 in each range."""
    return {
        name: of_option.at(place) for (name, of_option), place in zip(ranges.items(), places, strict=True)
    }


def places_of(ranges: Ranges, values: Choices) -> list[float]:
    return [of_option.place_of(values[name]) for name, of_option in ranges.items()]


def possible_fits(ranges: Ranges, fits: int) -> int:
    """Narrow ranges of whole numbers may have fewer values than the budget."""
    return min(fits, math.prod(len(of_option.values()) for of_option in ranges.values()))


def next_values(
    ranges: Ranges, start: Choices, trials: Sequence[RangeTrial], fits: int, seed: Sequence[object]
) -> list[Choices]:
    """What is left of the batch that follows these trials. No value is proposed twice.

    The first batch is twice as large. It begins with `start`, and covers the ranges evenly.
    """
    size = batch_size(fits)
    first = len(trials) - len(trials) % size if len(trials) >= 2 * size else 0
    end = min(first + size if first else 2 * size, fits)
    random = np.random.default_rng(int(fingerprint(*seed, first), 16))
    if first:
        reach = FIRST_REACH * (LAST_REACH / FIRST_REACH) ** ((first - 2 * size) / max(fits - 3 * size, size))
        places = _near_the_best(ranges, trials[:first], reach, size, random)
    else:
        places = _latin_hypercube(len(ranges), end, random)
    proposed = chain([start], (values_at(ranges, place) for place in places), _at_random(ranges, random))
    known = [trial.values for trial in trials]
    while len(known) < end:
        if (values := next(proposed)) not in known:
            known.append(values)
    return known[len(trials) :]


def _latin_hypercube(n_ranges: int, count: int, random: np.random.Generator) -> Iterator[list[float]]:
    """The centre, and then places that take each of the other even steps of each range once."""
    yield [0.5] * n_ranges
    steps = np.delete(np.linspace(0, 1, count), count // 2)
    yield from np.transpose([random.permutation(steps) for _ in range(n_ranges)]).tolist()


def _near_the_best(
    ranges: Ranges, trials: Sequence[RangeTrial], reach: float, size: int, random: np.random.Generator
) -> Iterator[list[float]]:
    """Optuna's TPE proposes places, with some to spare for repeats. A failed fit counts as the worst."""
    from optuna.distributions import BaseDistribution, FloatDistribution
    from optuna.trial import create_trial

    from tuner.search.samplers.tpe import new_study

    worst = min((trial.score for trial in trials if trial.score is not None), default=0.0)
    scores = [worst - 1 if trial.score is None else trial.score for trial in trials]
    places = np.array([places_of(ranges, trial.values) for trial in trials])  # trials × ranges
    best = places[np.argmax(scores)]
    lows, highs = np.maximum(best - reach, 0), np.minimum(best + reach, 1)
    box: dict[str, BaseDistribution] = dict(zip(ranges, map(FloatDistribution, lows, highs), strict=True))

    study = new_study(int(random.integers(1 << 31)), n_startup_trials=1)
    for place, score in zip(places, scores, strict=True):
        if np.all((lows <= place) & (place <= highs)):
            parameters = dict(zip(ranges, place.tolist(), strict=True))
            study.add_trial(create_trial(params=parameters, distributions=box, value=score))
    for _ in range(4 * size):
        asked = study.ask(box).params
        yield [asked[name] for name in ranges]


def _at_random(ranges: Ranges, random: np.random.Generator) -> Iterator[Choices]:
    lists = {name: of_option.values() for name, of_option in ranges.items()}
    while True:
        yield {name: values[random.integers(len(values))] for name, values in lists.items()}
