"""The paper's grid: whole-number steps of the simplex, as fine as the budget allows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, pairwise, product

from tuner.ranking.kernel.generation import LANES
from tuner.spec.space import Sampler, SamplerContext, Space
from tuner.spec.weights import WEIGHT_STEPS, WeightSet


def sample(context: SamplerContext) -> Sampler:
    tried = {_identity(point) for point in context.tried}
    space = context.space
    if finest_steps(space, context.budget) < len(space.factors):
        # With every choice from the lists, no point would hold all the factors. Keep the start's choices.
        space = Space(
            space.factors,
            tuple(replace(a, values=(a.values[a.index_in(context.start)],)) for a in space.axes),
        )
    points = grid(space, finest_steps(space, context.budget))
    if len(context.space.factors) == 1:
        # A budget too small for all its choices should still see some of each list.
        choices = list(points)
        if len(choices) > context.budget + len(tried):
            context.random.shuffle(choices)
        points = iter(choices)
    fresh = (point for point in points if _identity(point) not in tried)
    while generation := list(islice(fresh, LANES)):
        yield generation


def grid(space: Space, steps: int) -> Iterator[WeightSet]:
    """Yields every weight set whose weights are multiples of 1 / steps.

    Those with the same factors above 0, a face of the simplex, come together because the kernel scores one
    face at a time. A factor at 0 keeps its first options.
    """
    for size in range(min(steps, len(space.factors)), 0, -1):
        for face in combinations(space.factors, size):
            ranges = [range(len(axis.values) if axis.factor in face else 1) for axis in space.axes]
            for cuts in combinations(range(1, steps), size - 1):
                shares = dict(zip(face, (b - a for a, b in pairwise((0, *cuts, steps))), strict=True))
                for indices in product(*ranges):
                    yield space.point([shares.get(name, 0) for name in space.factors], indices, inside=False)


def finest_steps(space: Space, budget: int) -> int:
    """Returns the largest number of steps whose grid fits the budget."""
    # by_size[s]: the choices from lists, summed over the faces of s factors.
    by_size = [1]
    for name in space.factors:
        choices = math.prod(len(axis.values) for axis in space.axes if axis.factor == name)
        by_size = [without + choices * extended for extended, without in pairwise([0, *by_size, 0])]

    def n_points(steps: int) -> int:
        return sum(count * math.comb(steps - 1, size) for size, count in enumerate(by_size[1:]))

    steps = 1
    while len(space.factors) > 1 and steps < WEIGHT_STEPS and n_points(steps + 1) <= budget:
        steps += 1
    return steps


def _identity(point: WeightSet) -> tuple[object, ...]:
    point = point.reduced()
    return (*point.weights.items(), *(tuple(sorted(choices.items())) for choices in point.options.values()))
