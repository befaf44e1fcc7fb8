"""Compiled passes over histories, which are as quick for one user as for a million."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled

Numbers = NDArray[np.int32]


@compiled
def find_pairs(starts: Numbers, items: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Returns where each user's pairs start, each pair's item, and where each pair's events start and end.

    The n-th user's events are `items[starts[n]:starts[n + 1]]`, in the order of their items.
    """
    pair_starts, event_starts, count = np.zeros(len(starts), np.int32), np.empty(len(items) + 1, np.int32), 0
    pair_items = np.empty(len(items), np.int32)
    for user in range(len(starts) - 1):
        previous = -1
        for event in range(starts[user], starts[user + 1]):
            event_starts[count], pair_items[count] = event, items[event]
            count, previous = count + int(items[event] != previous), items[event]
        pair_starts[user + 1] = count
    event_starts[count] = len(items)
    return pair_starts, pair_items[:count], event_starts[: count + 1]


@compiled
def ages(starts: Numbers, steps: Numbers, ends: Numbers) -> Numbers:
    """For each entry, how many of its user's distinct times are newer.

    The n-th user's entries are `starts[n]:starts[n + 1]`. An entry's time is the step just before its end.
    """
    longest = 0
    for user in range(len(starts) - 1):
        longest = max(longest, starts[user + 1] - starts[user])
    found, keys = np.empty(len(ends), np.int32), np.empty(longest, np.int64)
    for user in range(len(starts) - 1):
        own = keys[: starts[user + 1] - starts[user]]
        for n in range(len(own)):
            own[n] = (-np.int64(steps[ends[starts[user] + n] - 1]) << 32) + n
        own.sort()
        age = -1
        for n in range(len(own)):
            age += int(n == 0 or own[n] >> 32 != own[n - 1] >> 32)
            found[starts[user] + (own[n] & 0xFFFFFFFF)] = age
    return found


@compiled
def summed(of_events: NDArray[np.float64], event_starts: Numbers) -> NDArray[np.float64]:
    """Adds up the values of each pair's events."""
    sums = np.empty(len(event_starts) - 1)
    for pair in range(len(sums)):
        first, end = np.uint32(event_starts[pair]), np.uint32(event_starts[pair + 1])
        sums[pair] = of_events[first]
        for event in range(first + 1, end):
            sums[pair] += of_events[event]
    return sums
