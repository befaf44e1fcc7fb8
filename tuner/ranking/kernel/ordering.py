"""Orders a request's rivals so that neighbours have similar scores. Only speed depends on this order."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_without_nan
from factors.data import Indices, Mask
from tuner.ranking.kernel.rivals import items_in
from tuner.ranking.scaling import UNITS_PER_NAT, LogScores

CELL_BITS = 7
REACH = np.float32(5 * UNITS_PER_NAT)  # about the range of log scores at the default floor
DIGIT_BITS = 10


def near_ones_together(is_rival: Mask, log_scores: LogScores, column_offsets: Indices) -> Indices:
    """Returns the rivals, strongest first: by which factors score them at all, and then along a Z-curve.

    `is_rival` has shape (items,), and `log_scores` (columns, items).
    """
    item_bits = log_scores.shape[1].bit_length()
    keys = _keys(is_rival, log_scores, column_offsets, _key_parts(len(column_offsets) - 1, item_bits))
    return _items_by_key(keys, item_bits)


@cache
def _key_parts(n_factors: int, item_bits: int) -> NDArray[np.int64]:
    """Returns what each cell of each factor adds to a sort key, with shape (factors, cells).

    The key's lowest `item_bits` bits are left free for the item.
    """
    n_factors = min(n_factors, (63 - item_bits) // 2)
    bits = min(CELL_BITS, (63 - item_bits) // n_factors - 1)
    cells = np.arange(1 << CELL_BITS)
    spread = sum((cells >> (CELL_BITS - bits + bit) & 1) << bit * n_factors for bit in range(bits))
    parts: NDArray[np.int64] = spread | (cells > 0) << bits * n_factors
    strongest_first: NDArray[np.int64] = parts[-1] - parts
    return strongest_first << item_bits + np.arange(n_factors)[:, None]


@compiled_without_nan
def _keys(
    is_rival: Mask, log_scores: LogScores, column_offsets: Indices, parts: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Returns each rival's sort key, with shape (rivals,)."""
    n_items, rivals = len(is_rival), items_in(is_rival)
    keys = np.empty(len(rivals), np.int64)
    for n in range(len(keys)):
        keys[n] = rivals[n]

    nothing, last = np.float32(0), np.float32((1 << CELL_BITS) - 1)
    strength, cells = np.zeros(n_items, np.float32), np.empty(n_items, np.uint8)
    for factor in range(len(parts)):
        # Items that the same variants score belong together: their leaves store fewer columns.
        for_scoring = np.float32(
            0.2 * REACH if column_offsets[factor + 1] - column_offsets[factor] > 1 else 0
        )
        for column in range(column_offsets[factor], column_offsets[factor + 1]):
            row = log_scores[column]
            for item in range(n_items):
                log_score = row[item] + (
                    REACH if row[item] < 0 else nothing
                )  # with no floor, log scores fall from 0
                strength[item] += log_score + for_scoring if log_score > 0 else nothing
        to_cells = last / REACH / np.float32(column_offsets[factor + 1] - column_offsets[factor])
        for item in range(n_items):
            cell = strength[item] * to_cells + np.float32(0.999)
            cells[item] = np.int32(cell if cell < last else last)
            strength[item] = 0
        part = parts[factor]
        for n in range(len(keys)):
            keys[n] += part[cells[rivals[n]]]
    return keys


@compiled
def _items_by_key(keys: NDArray[np.int64], item_bits: int) -> Indices:
    """Sorts the keys and returns their items. It is a radix sort: NumPy's can take four times as long."""
    spare, starts, shift = np.empty_like(keys), np.empty(1 << DIGIT_BITS, np.uint32), item_bits
    highest = keys.max()
    while shift < 63 and highest >> shift:
        starts[:] = total = 0
        for key in keys:
            starts[key >> shift & (1 << DIGIT_BITS) - 1] += 1
        for digit in range(len(starts)):
            starts[digit], total = total, total + starts[digit]
        for key in keys:
            digit = key >> shift & (1 << DIGIT_BITS) - 1
            spare[starts[digit]] = key
            starts[digit] += 1
        keys, spare, shift = spare, keys, shift + DIGIT_BITS
    return (keys & (1 << item_bits) - 1).astype(np.int32)
