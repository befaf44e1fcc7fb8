"""Narrows a large catalogue to a request's *contenders*: the items that can be among its best few.

Those are the items that a personal factor scores, and the skyband of the shared rows (see `skyband.py`).
Under any weights, the best contenders are the catalogue's best items, with the same scores. So a request
costs as much as its factors have scores, however many items there are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices, Mask
from factors.folds import UNKNOWN_ITEM, Requests
from factors.mapping import read_only
from tuner.ranking.rows import Row, Rows
from tuner.ranking.scaling import Column
from tuner.ranking.skyband import Skybands

Bits = NDArray[np.uint64]  # a set of items, with 64 of them in each word

LEAST_ITEMS = 32_768  # A smaller catalogue is ranked whole, which is quicker.
MOST_SHARE = 0.5  # The same goes if more than this share of the items contend.
NARROWEST, USUALLY_WIDEST = 32, 512  # the k of the skybands, which are powers of 2
MOST_DEPTH = 1024


class Contenders(NamedTuple):
    """The items that are ranked for one request, in tie order. An *entry* is a place among them."""

    candidates: Mask  # (entries,): those that may be listed
    items: Indices | None = None  # (entries,); None if the entries are the whole catalogue
    lookup: tuple[Bits, Indices] | None = None  # the same items, and the entry at which each word starts

    def row(self, rows: Rows, request: int) -> Row:
        """The request's raw scores, with entries in the place of items."""
        row = rows.row(request)
        if self.items is None:
            return row
        if len(rows.shared_key):
            return Row(read_only(row.values.take(self.items)), row.items, row.keeps_order)
        return Row(row.values, read_only(self.entries_of(row.items)), row.keeps_order)

    def entries_of(self, items: NDArray[np.integer]) -> Indices:
        """Each item's entry, or UNKNOWN_ITEM if it doesn't contend."""
        items = items.astype(np.int32, copy=False)
        return items if self.lookup is None else _entries(read_only(items), *self.lookup)

    def items_at(self, entries: NDArray[np.intp]) -> NDArray[np.intp]:
        return entries if self.items is None else self.items[entries].astype(np.intp)

    def among(self, of_items: Mask) -> Mask:
        """Turns a mask of the catalogue into one of the entries."""
        return of_items if self.items is None else of_items.take(self.items)


class Narrower:
    """Finds the contenders of a block's requests, for any blend of some columns."""

    def __init__(self, requests: Requests, columns: Sequence[Column]) -> None:
        self._requests = requests
        self._skybands: Skybands | None = None
        self._personal: list[Rows] = []
        if not requests.ranks_catalogue or len(requests.allowed) < LEAST_ITEMS:
            return
        personal = {}
        for rows, _ in columns:
            if not len(rows.shared_key):
                if len(rows.items) < len(rows.values):  # It is dense, so every item contends.
                    return
                personal[id(rows)] = rows
        self._personal = list(personal.values())
        self._skybands = Skybands([c for c in columns if len(c.rows.shared_key)], requests.allowed)

    def contenders(self, request: int, depth: int, masks: Sequence[Mask] = ()) -> Contenders:
        """Those for the request's best `depth` candidates, and for the best `depth` within each mask."""
        if self._skybands and depth <= MOST_DEPTH:
            found = self._narrowed(self._skybands, request, depth, masks)
            if found:
                return found
        return Contenders(self._requests.candidates(request))

    def _narrowed(
        self, skybands: Skybands, request: int, depth: int, masks: Sequence[Mask]
    ) -> Contenders | None:
        """Returns None if there would be too many."""
        allowed, ruled_out = self._requests.allowed, read_only(self._requests.histories.ruled_out(request))
        widest = max(USUALLY_WIDEST, _power_of_two(2 * depth))
        leaders = skybands.of(widest, widest)
        # A list must go deeper by each leader that it passes over.
        reach = deepest = depth + _count_among(ruled_out, leaders)
        if reach > widest:
            return None
        bits = np.zeros(len(allowed) // 64 + 1, np.uint64)
        for wanted in masks:
            own = skybands.within(wanted, leaders)
            if own and (own_reach := depth + _count_among(ruled_out, own.of(widest, widest))) <= widest:
                _add(bits, own.of(max(NARROWEST, _power_of_two(own_reach)), widest))
            elif (deeper := reach + len(leaders) - np.count_nonzero(wanted.take(leaders))) <= widest:
                deepest = max(deepest, int(deeper))
            else:
                packed = np.packbits(wanted, bitorder="little")
                bits.view(np.uint8)[: len(packed)] |= packed
        _add(bits, skybands.of(max(NARROWEST, _power_of_two(deepest)), widest))
        for rows in self._personal:
            _add(bits, rows.row(request).items)
        items, candidates, firsts = _listed(bits, read_only(allowed), ruled_out, MOST_SHARE * len(allowed))
        return Contenders(candidates, items, (bits, firsts)) if len(items) else None


def _power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()


@compiled
def _count_among(items: Indices, ascending: Indices) -> int:
    """Counts the items that are in `ascending`. A run of one item counts once."""
    count, previous = 0, UNKNOWN_ITEM
    for item in items:
        place = np.searchsorted(ascending, item)
        count += int(item != previous and place < len(ascending) and ascending[place] == item)
        previous = item
    return count


@compiled
def _add(bits: Bits, items: Indices) -> None:
    for item in items:
        bits[np.uint32(item) >> 6] |= np.uint64(1) << np.uint64(item & 63)


@compiled
def _listed(bits: Bits, allowed: Mask, ruled_out: Indices, most: float) -> tuple[Indices, Mask, Indices]:
    """Returns the items in the set, which of them are candidates, and each word's first entry.

    It returns no item if there are more than `most`. The set first gains a candidate that it lacks, because
    scaling asks whether any has no score.
    """
    _add(bits, ruled_out)
    for item in range(len(allowed)):
        if allowed[item] and not bits[item >> 6] >> np.uint64(item & 63) & np.uint64(1):
            bits[item >> 6] |= np.uint64(1) << np.uint64(item & 63)
            break
    firsts, count = np.empty(len(bits), np.int32), 0
    for word in range(len(bits)):
        firsts[word], count = count, count + _count_bits(bits[word])
    if count > most:
        return np.empty(0, np.int32), np.empty(0, np.bool_), firsts
    items, candidates = np.empty(count, np.int32), np.empty(count, np.bool_)
    for word in range(len(bits)):
        left, entry = bits[word], firsts[word]
        while left:
            items[entry] = item = int(64 * word + np.int64(trailing_zeros(left)))
            candidates[entry] = allowed[item]
            left, entry = left & (left - np.uint64(1)), entry + 1
    for entry in _entries(ruled_out, bits, firsts):
        candidates[entry] = False
    return items, candidates, firsts


@compiled
def _entries(items: Indices, bits: Bits, firsts: Indices) -> Indices:
    entries = np.empty(len(items), np.int32)
    for n in range(len(items)):
        word, bit = np.uint32(max(items[n], 0)) >> 6, np.uint64(1) << np.uint64(items[n] & 63)
        entry = firsts[word] + _count_bits(bits[word] & (bit - np.uint64(1)))
        entries[n] = entry if items[n] != UNKNOWN_ITEM and bits[word] & bit else UNKNOWN_ITEM
    return entries


@compiled_inner
def _count_bits(word: np.uint64) -> int:
    """The compiler turns this loop into one instruction."""
    count = 0
    while word:
        word, count = word & (word - np.uint64(1)), count + 1
    return count
