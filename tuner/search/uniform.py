"""Random search, uniform over the simplex and over each list."""

from tuner.ranking.lanes import LANES
from tuner.search.space import Brief, Sampler


def sample(brief: Brief) -> Sampler:
    space, random = brief.space, brief.random
    while True:
        weights = random.exponential(size=(LANES, len(space.factors)))
        indices = random.integers([len(axis.values) for axis in space.axes], size=(LANES, len(space.axes)))
        yield [space.point(*pair) for pair in zip(weights.tolist(), indices.tolist(), strict=True)]
