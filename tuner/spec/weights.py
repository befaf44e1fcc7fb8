"""Weight sets: a weight for each factor, and a choice from each of its lists."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from factors.errors import InputError
from factors.factor import OptionValue

WEIGHT_STEPS = 1 << 16

Choices = dict[str, OptionValue]
Combination = tuple[str, ...]  # factor names, sorted


@dataclass(frozen=True)
class WeightSet:
    """Weights are multiples of 2⁻¹⁶ that sum to 1. `options` has an entry for each factor with a list."""

    weights: dict[str, float]
    options: dict[str, Choices] = field(default_factory=dict)

    @property
    def support(self) -> Combination:
        """The factors that count: a weight of 0 removes a factor."""
        return tuple(sorted(name for name, weight in self.weights.items() if weight > 0))

    def reduced(self) -> "WeightSet":
        """The same blend without the factors that weigh 0."""
        return WeightSet(
            {name: self.weights[name] for name in self.support},
            {name: self.options[name] for name in self.support if self.options.get(name)},
        )

    def as_json(self) -> dict[str, Any]:
        return {"weights": self.weights, "options": self.options}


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
