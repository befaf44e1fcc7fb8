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

LEAST_BATCH, BATCHES = 3, 8  # A larger budget makes larger batches, which keep more workers busy.
MARGIN = 0.12  # The first batch keeps this far from the ends of a range, where the best values seldom are.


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
        places = _most_promising(ranges, trials[:first], size, random)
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
    steps = np.delete(np.linspace(MARGIN, 1 - MARGIN, count), count // 2)
    yield from np.transpose([random.permutation(steps) for _ in range(n_ranges)]).tolist()


def _most_promising(
    ranges: Ranges, trials: Sequence[RangeTrial], size: int, random: np.random.Generator
) -> Iterator[list[float]]:
    """Asks Optuna for places, with some to spare for repeats. A failed fit counts as the worst score."""
    # Optuna takes a second to load, and most commands need only the functions above.
    from optuna.trial import create_trial

    from tuner.search.ranges.gaussian_process import GaussianProcessSampler
    from tuner.search.samplers.tpe import new_study

    sampler = GaussianProcessSampler(list(ranges), random)
    study = new_study(sampler)
    worst = min((trial.score for trial in trials if trial.score is not None), default=0.0)
    for trial in trials:
        places = dict(zip(ranges, places_of(ranges, trial.values), strict=True))
        score = worst if trial.score is None else trial.score
        study.add_trial(create_trial(params=places, distributions=sampler.space, value=score))
    for _ in range(4 * size):
        asked = study.ask(sampler.space).params
        yield [asked[name] for name in ranges]


def _at_random(ranges: Ranges, random: np.random.Generator) -> Iterator[Choices]:
    lists = {name: of_option.values() for name, of_option in ranges.items()}
    while True:
        yield {name: values[random.integers(len(values))] for name, values in lists.items()}
