"""CMA-ES over the cube roots of the weights and one continuous axis for each list.

Good weights are often very unequal. Roots give 0.001 and 0.01 room of their own, and unlike logarithms
they reach 0 in a few steps.
"""

import warnings
from collections.abc import Generator

import numpy as np

from factors.data import Floats
from tuner.ranking.kernel.generation import LANES
from tuner.spec.space import Sampler, SamplerContext, Space
from tuner.spec.weights import WeightSet

with warnings.catch_warnings(action="ignore"):  # it misses matplotlib
    import cma

PARENTS = 8  # half of pycma's choice, because the default budget is only 19 generations
FIRST_SPREAD, RESTART_SPREAD = 0.15, 0.1  # of the roots; close weights are also faster to evaluate
AXIS_SPREAD = 0.35  # of a whole list
LEAST_AXIS_SPREAD = 0.3  # of one step, so that a list's next values are still tried
EVEN_SHARE = 0.1  # of the first mean; at a weight of 0 its root would have no side to prefer
LEAST_MIXED_IN = 0.003  # the share of a random blend in the smallest perturbation
PATIENCE, PROGRESS = 6, 1.0005  # a restart follows so many generations without such a rise in the score


class _Best:
    """Passes weight sets on to be scored, and remembers the best one."""

    def __init__(self, start: WeightSet) -> None:
        self.point, self.score = start, -1.0

    def ask(self, points: list[WeightSet]) -> Generator[list[WeightSet], list[float], list[float]]:
        scores = yield points
        if max(scores) > self.score:
            self.score = max(scores)
            self.point = points[scores.index(self.score)]
        return scores


def sample(context: SamplerContext) -> Sampler:
    space, random, best = context.space, context.random, _Best(context.start)
    yield from best.ask(_perturbations(space, context.start, random))
    spread = FIRST_SPREAD
    while True:
        strategy = _strategy(space, best.point, spread, random)
        record, stale = -1.0, 0
        while stale < PATIENCE:
            vectors = strategy.ask()
            scores = yield from best.ask([_decode(space, vector) for vector in vectors])
            strategy.tell(vectors, [-score for score in scores])
            record, stale = (max(scores), 0) if max(scores) > record * PROGRESS else (record, stale + 1)
        if any(len(axis.values) > 1 for axis in space.axes):
            yield from best.ask(_swaps(space, best.point, random))
        spread = RESTART_SPREAD


def _perturbations(space: Space, start: WeightSet, random: np.random.Generator) -> list[WeightSet]:
    """Mixes random weights into the starting point, in shares from a trace to the whole.

    A factor that the best subset lacks may help only at a very small weight.
    """
    weights, indices = _coordinates(space, start)
    shares = np.geomspace(LEAST_MIXED_IN, 1, LANES)[:, None]
    mixed = (1 - shares) * weights + shares * random.dirichlet([2] * len(weights), LANES)
    return [space.point(row, indices) for row in mixed.tolist()]


def _swaps(space: Space, centre: WeightSet, random: np.random.Generator) -> list[WeightSet]:
    """Changes one list at a time to any of its values, since a list need not have a single peak."""
    weights, indices = _coordinates(space, centre)
    swaps = [
        [*indices[:n], index, *indices[n + 1 :]]
        for n, axis in enumerate(space.axes)
        for index in range(len(axis.values))
        if index != indices[n]
    ]
    random.shuffle(swaps)
    # Lanes to spare try the same swaps with other weights.
    jitter = random.lognormal(0, 0.3, (LANES, len(weights)))
    jitter[: len(swaps)] = 1
    return [
        space.point(row, swaps[lane % len(swaps)]) for lane, row in enumerate((weights * jitter).tolist())
    ]


def _strategy(
    space: Space, centre: WeightSet, spread: float, random: np.random.Generator
) -> "cma.CMAEvolutionStrategy":
    weights, indices = _coordinates(space, centre)
    n, lengths = len(weights), np.array([len(axis.values) for axis in space.axes])
    roots = np.cbrt((1 - EVEN_SHARE) * weights + EVEN_SHARE / n)
    options = {
        "popsize": LANES,
        "CMA_mu": PARENTS,
        "CMA_stds": [spread] * n + [AXIS_SPREAD] * len(indices),
        "minstd": [0] * n + list(LEAST_AXIS_SPREAD / lengths),
        # Our own generator: pycma would reseed NumPy's global one.
        "seed": np.nan,
        "randn": lambda *shape: random.standard_normal(shape),
        # No output, and no files read or written.
        "verbose": -9,
        "verb_log": 0,
        "signals_filename": "",
    }
    return cma.CMAEvolutionStrategy([*roots, *(np.add(indices, 0.5) / lengths)], 1.0, options)


def _coordinates(space: Space, point: WeightSet) -> tuple[Floats, list[int]]:
    """Returns the weights, with shape (factors,), and the index of the chosen value on each axis."""
    weights = np.array([point.weights[name] for name in space.factors])
    return weights, [axis.index_in(point) for axis in space.axes]


def _decode(space: Space, vector: Floats) -> WeightSet:
    """Turns a vector of shape (factors + axes,) into a weight set.

    Values that are out of range are reflected back, so the strategy needs no bounds.
    """
    numbers, n = vector.tolist(), len(space.factors)
    indices = [
        min(int(abs((place + 1) % 2 - 1) * len(axis.values)), len(axis.values) - 1)
        for axis, place in zip(space.axes, numbers[n:], strict=True)
    ]
    return space.point([abs(root) ** 3 for root in numbers[:n]], indices)
