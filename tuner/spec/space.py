"""The search space of one combination, and what a sampler is."""

import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from factors.factor import OptionValue, Shortlist
from tuner.spec.weights import Choices, Combination, WeightSet, rounded

JOINER = "+"


@dataclass(frozen=True)
class Axis:
    """One option of one factor, with the values to choose from.

    Options whose ranges were searched together share one axis, such as "dimensions+l2". Each of its values is
    a list in JSON, such as "[64, 0.1]".
    """

    factor: str
    option: str
    values: tuple[OptionValue, ...]

    @property
    def label(self) -> str:
        """Its name as an Optuna parameter."""
        return f"{self.factor}.{self.option}"

    @property
    def options(self) -> list[str]:
        return self.option.split(JOINER)

    def choices(self, value: OptionValue) -> Choices:
        """What one of its values stands for."""
        values = json.loads(str(value)) if JOINER in self.option else [value]
        return dict(zip(self.options, values, strict=True))

    def value_in(self, choices: Choices) -> OptionValue:
        """The reverse of `choices`."""
        if JOINER in self.option:
            return json.dumps([choices[option] for option in self.options])
        return choices[self.option]

    def index_in(self, weight_set: WeightSet) -> int:
        return self.values.index(self.value_in(weight_set.options[self.factor]))


def axis_values(
    lists: Mapping[str, tuple[OptionValue, ...]], shortlist: Shortlist
) -> dict[str, tuple[OptionValue, ...]]:
    """One factor's lists by axis."""
    if not shortlist:
        return dict(lists)
    shared = Axis("", JOINER.join(shortlist[0]), ())
    others = {option: values for option, values in lists.items() if option not in shared.options}
    return {shared.option: tuple(map(shared.value_in, shortlist)), **others}


@dataclass(frozen=True)
class Space:
    """The weight sets of one combination: a weight for each factor, and a value on each axis."""

    factors: Combination
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, lists: Mapping[str, Mapping[str, tuple[OptionValue, ...]]]) -> "Space":
        names = tuple(sorted(lists))
        return cls(names, tuple(Axis(name, *entry) for name in names for entry in lists[name].items()))

    @property
    def weight_labels(self) -> dict[str, str]:
        """Each factor's weight as an Optuna parameter."""
        return {name: f"{name}.weight" for name in self.factors}

    def point(self, weights: Sequence[float], indices: Sequence[int], *, inside: bool = True) -> WeightSet:
        """Builds a weight set from a weight for each factor and an index on each axis.

        With `inside`, every weight stays above 0, so that the kernel can score a whole generation together.
        """
        options: dict[str, Choices] = {}
        for axis, index in zip(self.axes, indices, strict=True):
            options.setdefault(axis.factor, {}).update(axis.choices(axis.values[index]))
        return WeightSet(rounded(dict(zip(self.factors, weights, strict=True)), int(inside)), options)

    def even(self) -> WeightSet:
        """Returns equal weights, with the first value on each axis."""
        return self.point([1] * len(self.factors), [0] * len(self.axes))


@dataclass(frozen=True)
class SamplerContext:
    """All that a sampler's proposals may depend on, besides the scores that it is sent."""

    space: Space
    start: WeightSet
    random: np.random.Generator
    budget: int
    tried: Sequence[WeightSet]  # by the combination before the sampler began


# Yields a generation of weight sets, is sent their scores, and ends if it runs out of points.
Sampler = Generator[list[WeightSet], list[float], None]
