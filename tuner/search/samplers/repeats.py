"""Keeps a long search from spending its budget on weight sets that it has already scored."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from tuner.spec.space import Sampler, Space
from tuner.spec.weights import WeightSet
from tuner.trials.records import Trial

SHORT_SEARCH = 1000  # trials; so far repeats cost little, and to skip them would change what a seed gives
RECENT, LEAST_NEW = 1000, 100  # it ends when fewer of so many proposals in a row were new


def without_repeats(sampler: Sampler, space: Space, before: Sequence[Trial]) -> Sampler:
    """Answers the sampler's repeats from memory, and ends once it proposes little else."""

    def identity(point: WeightSet) -> tuple[object, ...]:
        choices = [axis.value_in(point.options[axis.factor]) for axis in space.axes]
        return (*map(point.weights.get, space.factors), *choices)

    known = {identity(trial.weight_set): trial.score for trial in before}
    n_trials, were_new = len(before), deque([True] * RECENT, RECENT)
    with suppress(StopIteration):
        points = next(sampler)
        while True:
            proposed = list(map(identity, points))
            new = {key: point for key, point in zip(proposed, points, strict=True) if key not in known}
            keys, asked = (proposed, points) if n_trials < SHORT_SEARCH else (list(new), list(new.values()))
            if asked:
                known.update(zip(keys, (yield asked), strict=True))
            n_trials += len(asked)
            were_new.extend([True] * len(new) + [False] * (len(points) - len(new)))
            if were_new.count(True) < LEAST_NEW:
                return
            points = sampler.send([known[key] for key in proposed])
