"""Weight sets: a weight for each factor, and a choice from each of its lists."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from factors.errors import InputError
from factors.factor import OptionValue
from tuner.adaptive.coefficients import Coefficients

WEIGHT_STEPS = 1 << 16

Choices = dict[str, OptionValue]
Combination = tuple[str, ...]  # factor names, sorted


@dataclass(frozen=True)
class WeightSet:
    """Weights are multiples of 2⁻¹⁶ that sum to 1. `options` has an entry for each factor with a list.

    With `adaptive`, the best items under those weights are then reordered, also by factors that weigh 0.
    """

    weights: dict[str, float]
    options: dict[str, Choices] = field(default_factory=dict)
    adaptive: Coefficients | None = field(default=None, repr=False)

    @property
    def support(self) -> Combination:
        """The factors that count: a weight of 0 removes a factor."""
        return tuple(sorted(name for name, weight in self.weights.items() if weight > 0))

    @property
    def used(self) -> Combination:
        """The factors whose scores are needed."""
        return tuple(sorted({*self.support, *(self.adaptive.factors if self.adaptive else ())}))

    @property
    def plain(self) -> "WeightSet":
        return WeightSet(self.weights, self.options)

    def reduced(self) -> "WeightSet":
        """The same blend without the factors that it doesn't use."""
        return WeightSet(
            {name: self.weights.get(name, 0.0) for name in self.used},
            {name: self.options[name] for name in self.used if self.options.get(name)},
            self.adaptive,
        )

    def as_json(self) -> dict[str, Any]:
        coefficients = {"coefficients": self.adaptive.model_dump(mode="json")} if self.adaptive else {}
        return {"weights": self.weights, "options": self.options, **coefficients}


def rounded(weights: Mapping[str, float], least_steps: int = 0) -> dict[str, float]:
    """Rounds to multiples of 2⁻¹⁶ that sum to 1, by largest remainder. Rounding twice changes nothing."""
    for name, weight in weights.items():
        if not 0 <= weight < math.inf:
            raise InputError(f'The weight of "{name}" is {weight}. Weights are finite and not negative.')
    largest = max(weights.values(), default=0)
    if largest == 0:
        raise InputError("All weights are 0. Give at least one factor a weight above 0.")
    total = math.fsum(weight / largest for weight in weights.values())
    spare = WEIGHT_STEPS - least_steps * len(weights)
    exact = {name: least_steps + weights[name] / largest / total * spare for name in sorted(weights)}
    steps = {name: int(share) for name, share in exact.items()}
    by_remainder = sorted(exact, key=lambda name: steps[name] - exact[name])
    for name in by_remainder[: WEIGHT_STEPS - sum(steps.values())]:
        steps[name] += 1
    return {name: count / WEIGHT_STEPS for name, count in steps.items()}
