"""Chooses a list that keeps the rules from a pool of items, in compiled code.

It goes down the pool, and takes an item whenever the list can still be completed with it. The proof of that
is a *completion*: later items that fill the remaining slots within all the rules. Completions are found
greedily. That never misses one under a cap on single values and a quota, but may under more.

A *position* is an item's place in the pool.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices, Mask

Numbers = NDArray[np.int64]

MOST_TRIALS = 256  # of other completions. After that, the list is finished with the one in hand.
_FREE = -1  # marks an unused cell of the hash table


class RuleArrays(NamedTuple):
    """The arrays of `ItemRules`, which compiled code can read."""

    starts: Numbers
    values: Indices
    cap_of_value: Indices
    meets: Mask


class _Draft(NamedTuple):
    """A list in the making. Only the values in the pool get a cell, so its size is the pool's."""

    starts: Numbers  # (positions + 1,): where each one's `cells` start
    cells: Numbers  # the cell of each of a position's values
    room: Numbers  # (cells,): how many more items may have the value
    meets: Mask  # (positions, quotas)
    owed: Numbers  # (quotas,): how many more items each needs
    is_open: Mask  # (positions,): neither taken nor passed over


@compiled
def choose(
    pool: Numbers, n_leading: int, k: int, rules: RuleArrays, limits: Numbers, order: Numbers, known: Numbers
) -> Numbers:
    """Returns the positions of k items that keep the `limits`, ascending, or none if it finds no such list.

    Only the first `n_leading` of the pool may take any slot. The others, which may repeat earlier items, are
    there for the quotas. Completions try the positions in `order`, which is the pool's own if it is empty.
    `known` holds the positions of a list that keeps the limits, or is empty.
    """
    draft = _empty_draft(pool, rules, limits)
    chosen, completion, trial = np.empty(k, np.int64), np.empty(k, np.int64), np.empty(k, np.int64)
    if not len(order):
        order = np.arange(len(pool))
    if not len(known) and not _complete(draft, n_leading, order, completion):
        return chosen[:0]
    in_completion = np.zeros(len(pool), np.bool_)
    for position in known if len(known) else completion:
        in_completion[position] = True

    count = trials = 0
    for position in range(len(pool)):
        if count == k:
            break
        if not _fits(draft, position):
            continue
        is_wanted = position < n_leading or _quotas_served(draft, position) > 0
        _take(draft, position, 1)
        if not in_completion[position] and is_wanted and trials < MOST_TRIALS:
            rest = trial[: k - count - 1]
            if _most_owed(draft) <= len(rest):
                trials += 1
                if _complete(draft, n_leading, order, rest):
                    in_completion[:] = False
                    in_completion[position] = True
                    for later in rest:
                        in_completion[later] = True
        if in_completion[position]:
            chosen[count] = position
            count += 1
        else:
            _take(draft, position, -1)
            draft.is_open[position] = False
    return chosen


@compiled
def find_any(pool: Numbers, k: int, rules: RuleArrays, limits: Numbers, order: Numbers) -> Numbers:
    """Returns the positions of some k items that keep the limits, or none if it finds no such list."""
    found = np.empty(k, np.int64)
    return found if _complete(_empty_draft(pool, rules, limits), len(pool), order, found) else found[:0]


@compiled
def order_of_pool(items: Numbers, scores: NDArray[np.float64], n_leading: int, k: int) -> Numbers:
    """Orders the items after the leading ones by falling score, and shuffles those that tie.

    New items often have no score but the floor, and the shuffle keeps one of them from getting every reserved
    slot. The first k items seed it. Returns the positions of all the items.
    """
    seed = 0
    for position in range(k):
        seed = _mixed(seed + items[position])
    draws, order = np.empty(len(items), np.int64), np.arange(len(items))
    for position in range(n_leading, len(items)):
        draws[position] = _mixed(seed + items[position])
    # This is Shell's sort, which compiles in a fraction of the time that NumPy's sorts take.
    gap = len(items) - n_leading
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for position in range(n_leading + gap, len(items)):
            moved = order[position]
            while position - gap >= n_leading:
                other = order[position - gap]
                if (scores[other], draws[other]) >= (scores[moved], draws[moved]):
                    break
                order[position] = other
                position -= gap
            order[position] = moved
    return order


@compiled_inner
def _mixed(number: int) -> int:
    """A hash of 32 bits, with MurmurHash3's constants."""
    number = (number ^ number >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    number = (number ^ number >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return number ^ number >> 16


@compiled
def _empty_draft(pool: Numbers, rules: RuleArrays, limits: Numbers) -> _Draft:
    n_quotas, starts = len(rules.meets), np.zeros(len(pool) + 1, np.int64)
    for position, item in enumerate(pool):
        starts[position + 1] = starts[position] + rules.starts[item + 1] - rules.starts[item]
    size = 2
    while size < 2 * (len(pool) + min(starts[-1], len(rules.cap_of_value))):
        size *= 2
    keys, room, cells = np.full(size, _FREE), np.empty(size, np.int64), np.empty(starts[-1], np.int64)
    meets, is_open = np.empty((len(pool), n_quotas), np.bool_), np.empty(len(pool), np.bool_)
    for position, item in enumerate(pool):
        key = len(rules.cap_of_value) + item  # Items share the table with the values, to find repeats.
        cell = _cell(keys, key)
        is_open[position], keys[cell] = keys[cell] == _FREE, key
        for quota in range(n_quotas):
            meets[position, quota] = rules.meets[quota, item]
        for n in range(starts[position + 1] - starts[position]):
            value = rules.values[rules.starts[item] + n]
            cells[starts[position] + n] = cell = _cell(keys, np.int64(value))
            keys[cell], room[cell] = value, limits[rules.cap_of_value[value]]
    return _Draft(starts, cells, room, meets, limits[len(limits) - n_quotas :].copy(), is_open)


@compiled_inner
def _cell(keys: Numbers, key: int | np.int64) -> int:
    """The cell of a hash table that holds the key, or else the free one where it belongs."""
    last = len(keys) - 1
    cell = _mixed(int(key)) & last
    while keys[cell] != _FREE and keys[cell] != key:
        cell = (cell + 1) & last
    return int(cell)


@compiled
def _complete(draft: _Draft, n_leading: int, order: Numbers, found: Numbers) -> bool:
    """Fills `found` with a completion, and says whether it could. The draft is left as it was."""
    count = 0
    for slot in range(len(found)):
        found[slot] = _best_for_quotas(draft, order)
        if found[slot] < 0:
            break
        _take(draft, found[slot], 1)
        count += 1
    has_quotas = _most_owed(draft) == 0
    for position in order:
        if count == len(found) or not has_quotas:
            break
        if position < n_leading and _fits(draft, position):
            _take(draft, position, 1)
            found[count] = position
            count += 1
    for n in range(count):
        _take(draft, found[n], -1)
    return has_quotas and count == len(found)


@compiled_inner
def _best_for_quotas(draft: _Draft, order: Numbers) -> int:
    """The first position that fits and serves the most quotas that are still owed, or -1 if none does."""
    best, most, n_owed = -1, 0, 0
    for quota in range(len(draft.owed)):
        n_owed += draft.owed[quota] > 0
    for n in range(len(order)):
        if most == n_owed:
            break
        served = _quotas_served(draft, order[n])
        if served > most and _fits(draft, order[n]):
            best, most = order[n], served
    return best


@compiled_inner
def _quotas_served(draft: _Draft, position: int) -> int:
    served = 0
    for quota in range(len(draft.owed)):
        served += draft.meets[position, quota] and draft.owed[quota] > 0
    return served


@compiled_inner
def _most_owed(draft: _Draft) -> int:
    most = 0
    for quota in range(len(draft.owed)):
        most = max(most, draft.owed[quota])
    return most


@compiled_inner
def _fits(draft: _Draft, position: int) -> bool:
    """Whether the item is open, and every one of its values has room for it."""
    for n in range(draft.starts[position], draft.starts[position + 1]):
        if draft.room[draft.cells[n]] == 0:
            return False
    return bool(draft.is_open[position])


@compiled_inner
def _take(draft: _Draft, position: int, count: int) -> None:
    """Puts the item into the list if `count` is 1, and takes it out again if it is -1."""
    draft.is_open[position] = count < 0
    for n in range(draft.starts[position], draft.starts[position + 1]):
        draft.room[draft.cells[n]] -= count
    for quota in range(len(draft.owed)):
        draft.owed[quota] -= count * draft.meets[position, quota]
