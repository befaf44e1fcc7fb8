"""Finds the holes in a log: stretches in which events are missing, as after an outage or a lost export."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PARTS = 8  # each has a longest lull, and the median of those is the log's usual one
LONGER = 4  # a hole lasts this many usual lulls


@dataclass(frozen=True)
class Holes:
    """When each hole starts and ends, in seconds since 1970, ascending. Nights and weekends are no holes."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]

    @classmethod
    def among(cls, seconds: NDArray[np.float64]) -> "Holes":
        """`seconds` has each event's time, ascending."""
        few = 5 + len(seconds) // 10_000  # a lull is the time that so many events take, so a trickle is none
        since, until = seconds[:-few], seconds[few:]
        if len(since) < PARTS:
            return cls(seconds[:0], seconds[:0])
        lulls = until - since
        longest = [part.max() for part in np.array_split(lulls, PARTS) if part.any()]
        is_long = lulls > LONGER * np.median(longest or [0])
        since, until = since[is_long], until[is_long]
        if not len(since):
            return cls(since, until)
        is_apart = since[1:] >= until[:-1]  # lulls that overlap are one hole
        return cls(since[np.append(True, is_apart)], until[np.append(is_apart, True)])

    def seconds_after(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """How many seconds of holes come after each of the times."""
        if not len(self.starts):
            return np.zeros(len(times))
        lengths = self.ends - self.starts
        later = lengths.sum() - lengths.cumsum()
        edges, remaining = np.ravel([self.starts, self.ends], "F"), np.ravel([later + lengths, later], "F")
        return np.asarray(np.interp(times, edges, remaining))

    def spoiling(self, start: float, length: float, before: float) -> float | None:
        """The start of the last hole that spoils a window, among the holes that start before `before`.

        A hole of half the window's length leaves little to predict if it is in the window, and nothing
        recent to learn from if it is just before it.
        """
        half = length / 2
        spoils = (self.ends - self.starts > half) & (self.ends > start - half)
        spoils &= self.starts < min(start + half, before)
        return float(self.starts[spoils][-1]) if spoils.any() else None
