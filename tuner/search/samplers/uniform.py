"""Random search, uniform over the simplex and over each list."""

from tuner.ranking.kernel.generation import LANES
from tuner.spec.space import Sampler, SamplerContext


def sample(context: SamplerContext) -> Sampler:
    space, random = context.space, context.random
    while True:
        weights = random.exponential(size=(LANES, len(space.factors)))
        indices = random.integers([len(axis.values) for axis in space.axes], size=(LANES, len(space.axes)))
        yield [space.point(*pair) for pair in zip(weights.tolist(), indices.tolist(), strict=True)]
