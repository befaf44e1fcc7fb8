"""Finds the few items that can lead a list through the scores that all requests share, such as popularity.

Most of a large catalogue has no personal score for a request. Such items differ only in the shared rows.
One item *outclasses* another if it is clearly higher in every shared row in which the other is above the
lowest. It then ranks first under any weights, unless the other has the lowest score of every weighted
row, and so comes after all earlier items. An item that k others outclass is thus never among the best k.
The items that remain are called the k-skyband (Papadias et al., "Progressive skyline computation", 2005).
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices, Mask
from factors.factor import MISSING
from factors.mapping import read_only
from tuner.ranking.scaling import BY_SPAN, RANKS, Column, Scaling

Raw = NDArray[np.float32]

CLEARLY = 2e-4  # Scaled scores that differ by this share have different log scores, whatever the rounding.
MOST_JUDGES = 8192  # An item is compared with no more than this many others, which may keep a few too many.
MOST_CORNERS = 512
BLOCK = 64  # comparisons that are made side by side
LEAST_USES = 8  # A mask gets skybands of its own only once this many requests have come with it.

Found = dict[tuple[int, int], Indices]  # skybands, by their k and that of the one they were looked for in

# By the id of each `lasting` mask: how often it was used, and its skybands under each set of columns. Those
# are filed under the id of the whole catalogue's, which the entry holds on to so that the id is not reused.
_uses: Counter[int] = Counter()
_of_masks: dict[int, dict[int, tuple[Found, Found]]] = {}


def lasting(wanted: Mask) -> Mask:
    """Returns a view of a mask that many requests will share. What is found out about it is then kept."""
    view = read_only(wanted)
    _of_masks[id(view)] = {}
    weakref.finalize(view, _forget, id(view))
    return view


def _forget(mask_id: int) -> None:
    del _of_masks[mask_id], _uses[mask_id]


class Skybands:
    """The skybands of some shared columns. Each is found once in a process, on first use."""

    def __init__(self, columns: Sequence[Column], allowed: Mask) -> None:
        distinct = {(column.rows.shared_key.tobytes(), column.scaling): column for column in columns}
        self._columns, self._allowed = list(distinct.values()), allowed
        self._found = _found_for(frozenset(distinct), np.packbits(allowed).tobytes())
        self._within: tuple[Mask, Indices] | None = (
            None  # the wanted items, and the whole catalogue's skyband
        )

    def of(self, k: int, widest: int) -> Indices:
        """The k-skyband, ascending. To save time it is looked for within a wider one."""
        if (k, widest) not in self._found:
            wanted, scaled_by = self._within or (True, None)
            among = np.flatnonzero(self._allowed & wanted) if k == widest else self.of(widest, widest)
            self._found[k, widest] = read_only(_skyband(self._columns, among, k, scaled_by))
        return self._found[k, widest]

    def within(self, wanted: Mask, leaders: Indices) -> "Skybands | None":
        """The skybands of the wanted items alone, if those are worth finding. `leaders` is one of its own."""
        if (kept := _of_masks.get(id(wanted))) is None:
            return None
        _uses[id(wanted)] += 1
        if _uses[id(wanted)] < LEAST_USES:
            return None
        own = object.__new__(Skybands)  # as `copy` would, at a tenth of its cost
        vars(own).update(vars(self), _found=kept.setdefault(id(self._found), (self._found, {}))[1])
        own._within = wanted, leaders
        return own


@lru_cache(maxsize=64)
def _found_for(*_key: object) -> Found:
    return {}


def _skyband(
    columns: Sequence[Column], items: NDArray[np.integer], k: int, scaled_by: Indices | None = None
) -> Indices:
    """Those of the items that matter to a request's best k, counting the items that it rules out.

    They include the items on which the scaling of a row depends, unless those are given as `scaled_by`.
    """
    if len(items) <= k:
        return items.astype(np.int32)
    kept = np.arange(len(items)) < k  # These win the ties.
    rows, bars = [], []
    for column in columns:
        row = column.rows.values.take(items)
        kept[_extreme_places(row, k)] = True
        if column.scaling.scale in BY_SPAN:
            rows.append(row)
            whole_row = row if scaled_by is None else column.rows.values.take(scaled_by)
            bars.append(_bars(row, whole_row, column.scaling))
        else:  # All other items get the floor.
            kept |= (row >= np.sort(row)[-(RANKS + k) :][:1]) & (row > row.min(initial=np.inf))
    if rows:
        kept |= _not_outclassed(np.array(rows), np.array(bars), k)
    return items[kept].astype(np.int32)


def _extreme_places(row: Raw, k: int) -> NDArray[np.intp]:
    """Enough places to keep the highest and the three lowest distinct scores if fewer than k are left out."""
    rising = np.sort(row)
    if len(row) <= k:
        return np.arange(len(row))
    places = [np.flatnonzero(row > rising[-k]), np.flatnonzero(row == rising[-k])[:k]]
    start = 0
    while start < len(row) and len(places) < 2 * 4:
        last = rising[min(start + k, len(row)) - 1]
        places += [np.flatnonzero((row >= rising[start]) & (row < last)), np.flatnonzero(row == last)[:k]]
        start = int(rising.searchsorted(last, side="right"))
    return np.concatenate(places)


def _bars(row: Raw, whole_row: Raw, scaling: Scaling) -> Raw:
    """For each item, the raw score above which another is clearly higher. It is −∞ for the lowest."""
    scored = whole_row[whole_row > MISSING]
    low, high = float(scored.min(initial=0)), float(scored.max(initial=0))
    # A scaled score is in proportion to the raw score plus this.
    offset = max(high - low, scaling.typical_span) * scaling.floor / (1 - scaling.floor) - low
    with np.errstate(over="ignore"):
        bars = row * np.float32(1 + CLEARLY) + np.float32(CLEARLY * offset)
    return np.where(row > row.min(initial=np.inf), np.maximum(bars, np.nextafter(row, np.inf)), MISSING)


def _not_outclassed(rows: Raw, bars: Raw, k: int) -> Mask:
    """Marks the items that fewer than about k others outclass. Both arrays are rows × items."""
    rows = np.maximum(rows, np.finfo(np.float32).min)  # so that every score passes a bar of −∞
    strength = np.zeros(rows.shape[1], np.float32)
    for row in rows:  # Only speed depends on this order: strong items should come first.
        sample = np.sort(row[:: len(row) // 1024 + 1]).astype(np.float64)
        strength -= np.log1p(np.abs((row - sample[0]) / (sample[-1] - sample[0] + 1e-30)) * 100)
    return _judge(rows, np.ascontiguousarray(bars.T), np.argsort(strength), k)


@compiled
def _judge(rows: Raw, bars: Raw, order: NDArray[np.intp], k: int) -> Mask:
    """Compares each item with the *judges*, which are the items kept before it. `bars` are items × rows.

    The lowest scores of k judges that outclass an item form a *corner*. One comparison with a corner then
    settles most of the weaker items.
    """
    kept, passes = np.zeros(len(order), np.bool_), np.empty(BLOCK, np.int32)
    judges = np.full((len(rows), MOST_JUDGES), MISSING, np.float32)
    corners, corner = np.full((len(rows), MOST_CORNERS), MISSING, np.float32), np.empty(len(rows), np.float32)
    n_judges = n_corners = 0
    for item in order:
        bar, count = bars[item], 0
        for start in range(0, min(n_corners, MOST_CORNERS), BLOCK):
            if _count_passing(corners, start, bar, passes):
                count = k
                break
        if count:
            continue
        corner[:] = np.inf
        for start in range(0, n_judges, BLOCK):
            passing = _count_passing(judges, start, bar, passes)
            if passing:
                _lower_to_passing(corner, judges, start, passes)
                count += passing
            if count >= k:
                break
        if count >= k:
            for row in range(len(rows)):
                corners[row, n_corners % MOST_CORNERS] = corner[row]
            n_corners += 1
            continue
        kept[item] = True
        if n_judges < MOST_JUDGES:
            for row in range(len(rows)):
                judges[row, n_judges] = rows[row, item]
            n_judges += 1
    return kept


@compiled_inner
def _count_passing(points: Raw, start: int, bar: Raw, passes: Indices) -> int:
    """Marks and counts those of a block of points, rows × points, that are above the bar in every row."""
    for n in range(BLOCK):
        passes[n] = 1
    for row in range(len(bar)):
        scores, least = points[row, start : start + BLOCK], bar[row]
        for n in range(BLOCK):
            passes[n] &= np.int32(scores[n] > least)
    count = 0
    for n in range(BLOCK):
        count += passes[n]
    return count


@compiled_inner
def _lower_to_passing(corner: Raw, points: Raw, start: int, passes: Indices) -> None:
    for n in range(BLOCK):
        if passes[n]:
            for row in range(len(corner)):
                corner[row] = min(corner[row], points[row, start + n])
