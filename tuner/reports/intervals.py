"""95% intervals for means over users."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return self.high - self.mean

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> "Interval":
        """Student's interval. Given each user's difference between two blends, it is a paired one."""
        mean = float(values.mean())
        if len(values) < 2:
            return cls(mean, -1.0, 1.0)  # all that a score's range allows
        margin = float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values)))
        return cls(mean, mean - margin, mean + margin)


NO_GAIN = Interval(0.0, 0.0, 0.0)
