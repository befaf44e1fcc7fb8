"""Works on dictionary-encoded text columns: each row has an index into the sorted values, or -1 if empty."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Attribute, Indices, Mask


def positions(wanted: Iterable[str], among: Sequence[str]) -> Indices:
    """The index of each wanted text in `among`, or -1 where it is absent."""
    index = {text: n for n, text in enumerate(among)}
    return np.array([index.get(text, -1) for text in wanted], dtype=np.int32)


def look_up(mapping: Indices, codes: Indices) -> Indices:
    """`mapping[codes]`, where -1 stays -1."""
    return np.append(mapping, np.int32(-1))[codes]


def coded(cells: Sequence[str | None]) -> Attribute:
    """Encodes a column of text. None and "" are empty cells."""
    values = sorted({cell for cell in cells if cell})
    return Attribute(positions((cell or "" for cell in cells), values), values)


def respelled(column: Attribute, spelling: Callable[[str], str]) -> Attribute:
    """Rewrites every value. Values that become equal are merged."""
    values = coded([spelling(value) for value in column.values])
    return Attribute(look_up(values.codes, column.codes), values.values)


def marked(places: NDArray[np.integer], size: int) -> Mask:
    """A mask of this size that is true at the places."""
    mask = np.zeros(size, bool)
    mask[places] = True
    return mask


def take(column: Attribute, rows: NDArray[Any]) -> Attribute:
    """The rows that a mask or indices select. Values that they don't use are dropped."""
    codes = column.codes[rows]
    used = marked(codes, len(column.values) + 1)[:-1]  # The last entry stands for the code -1.
    if used.all():
        return Attribute(codes, column.values)
    renumbered = (np.cumsum(used) - 1).astype(np.int32)
    return Attribute(look_up(renumbered, codes), [column.values[n] for n in np.flatnonzero(used).tolist()])


def stacked(columns: Sequence[Attribute]) -> Attribute:
    """The rows of all the columns, one column after another."""
    if len(columns) == 1:
        return columns[0]
    values = sorted({value for column in columns for value in column.values})
    return Attribute(np.concatenate([look_up(positions(c.values, values), c.codes) for c in columns]), values)


def split_cells(column: Attribute, separator: str | None) -> tuple[csr_array, list[str]]:
    """Returns rows × the values in their cells, with a 1 where the row has the value, and those values."""
    column_of: dict[str, int] = {}
    starts = [0]
    columns: list[int] = []
    for cell in [*column.values, ""]:  # code -1, unknown, picks the empty cell
        parts = cell.split(separator) if separator else [cell]
        values = sorted({part.strip() for part in parts} - {""})
        columns += [column_of.setdefault(value, len(column_of)) for value in values]
        starts.append(len(columns))
    entries = (np.ones(len(columns)), np.array(columns, np.int32), np.array(starts, np.int32))
    return csr_array(entries, shape=(len(starts) - 1, len(column_of)))[column.codes], list(column_of)


def most_frequent(column: Attribute, owners: Indices, owner_count: int) -> Attribute:
    """The most frequent value of each user or item. `owners` has each row's user or item, or -1.

    Among equally frequent values the first in text order wins, so the order of the rows doesn't matter.
    """
    known = (column.codes >= 0) & (owners >= 0)
    width = max(len(column.values), 1)
    pairs, counts = np.unique(
        owners[known].astype(np.int64) * width + column.codes[known], return_counts=True
    )
    best = np.zeros(owner_count, dtype=np.int64)
    # One integer holds the count and, below it, the reversed code, so the maximum also breaks ties.
    np.maximum.at(best, pairs // width, counts * width + (width - 1 - pairs % width))
    codes = np.where(best > 0, width - 1 - best % width, -1).astype(np.int32)
    return take(Attribute(codes, column.values), np.arange(owner_count))
