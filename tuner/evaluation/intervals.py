"""Means over requests, with 95% intervals that allow for requests which are not independent."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from factors.data import Floats

Labels = NDArray[np.integer]


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return self.high - self.mean


NO_GAIN = Interval(0.0, 0.0, 0.0)


class _Variance(NamedTuple):
    """An estimate of the variance of a mean."""

    value: float
    degrees_of_freedom: float


@dataclass(frozen=True)
class Sample:
    """A number for each request, such as its score. Subtracting two samples pairs them by request.

    Requests of one user are alike, and so are those of one window. The standard error is clustered by both.
    """

    values: Floats
    users: Labels | None = None  # by default, each request has a user of its own
    windows: Labels | None = None  # by default, all are in one

    def __len__(self) -> int:
        return len(self.values)

    def __sub__(self, other: "Sample") -> "Sample":
        return replace(self, values=self.values - other.values)

    def __getitem__(self, kept: NDArray[np.bool_] | Labels) -> "Sample":
        users, windows = (None if labels is None else labels[kept] for labels in (self.users, self.windows))
        return Sample(self.values[kept], users, windows)

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self._variance.value))

    @property
    def interval(self) -> Interval:
        """Student's interval for the mean."""
        if self._variance.value == np.inf:
            return Interval(self.mean, -1.0, 1.0)  # all that a score's range allows
        margin = float(stdtrit(self._variance.degrees_of_freedom, 0.975)) * self.standard_error
        return Interval(self.mean, self.mean - margin, self.mean + margin)

    def summed_by_user(self, values: Floats) -> Floats:
        """Adds up a number for each request into one for each user."""
        return values if self.users is None else _sums(self.users, values)

    @cached_property
    def _variance(self) -> _Variance:
        """Two-way clustering (Cameron, Gelbach and Miller, 2011), but never below either way alone."""
        users = np.arange(len(self)) if self.users is None else self.users
        by_user = _jackknife(self.values, users)
        if self.windows is None or np.ptp(self.windows) == 0 or by_user.value in (0, np.inf):
            return by_user
        by_window = _jackknife(self.values, self.windows)
        by_both = _jackknife(self.values, (self.windows.astype(np.int64) << 32) + users)
        value = max(by_user.value + by_window.value - by_both.value, by_user.value, by_window.value)
        return _Variance(value, min(by_user.degrees_of_freedom, by_window.degrees_of_freedom))


def _jackknife(values: Floats, clusters: Labels) -> _Variance:
    """Leaves out one cluster at a time. With a cluster for each value, this is the usual variance."""
    sizes = _sums(clusters, np.ones(len(values)))
    if len(sizes) < 2:
        return _Variance(np.inf, 1)
    shifts = _sums(clusters, values - values.mean()) / (len(values) - sizes)
    # A few large clusters count as few, however many small ones there are: this is Kish's effective number.
    effective = len(values) ** 2 / (sizes**2).sum()
    return _Variance((len(sizes) - 1) / len(sizes) * float((shifts**2).sum()), max(effective - 1, 1))


def _sums(labels: Labels, values: Floats) -> Floats:
    return np.asarray(np.bincount(np.unique(labels, return_inverse=True)[1], values), np.float64)
