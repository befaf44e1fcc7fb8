"""One layout for dense, sparse and shared raw scores, so that one loop reads them all."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.data import Indices, Mask
from factors.errors import InputError
from factors.factor import MISSING, ListScores, Scores, SharedRows
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.histories import Histories
from factors.mapping import read_only

NO_ITEMS: Indices = np.empty(0, np.int32)
_KEEPS_ORDER = {False: np.array([False]), True: np.array([True])}


class Row(NamedTuple):
    """One request's raw scores."""

    values: NDArray[np.float32]
    items: Indices  # the item of each value; empty if the row has every item
    keeps_order: bool


class Rows(NamedTuple):
    """One variant's raw scores for a block of requests. The n-th row is `values[starts[n]:stops[n]]`.

    `starts` and `stops` have shape (requests,). Requests with the same scores may point to the same values.
    """

    values: NDArray[np.float32]
    items: Indices  # the item of each value; empty when every row lists all items
    starts: NDArray[np.integer]
    stops: NDArray[np.integer]
    keeps_order: Mask  # true for `GivenScores`; an array of one, so that it is stored with the rest
    # If one row serves every request of a fit, this is its fingerprint, and there are no starts and stops.
    shared_key: NDArray[np.uint8] = read_only(np.empty(0, np.uint8))

    def row(self, n: int) -> Row:
        if len(self.shared_key):
            return Row(self.values, self.items, False)
        part = slice(self.starts.item(n), self.stops.item(n))
        return Row(self.values[part], self.items[part], self.keeps_order.item())

    def only(self, rows: NDArray[np.intp]) -> "Rows":
        """Keeps some of the rows, without copying their values."""
        if len(self.shared_key):
            return self
        return self._replace(starts=self.starts[rows], stops=self.stops[rows])


def score_block(fitted: FittedFactor, histories: Histories) -> list[Rows]:
    """Scores the histories, and returns the rows of each of the factor's variants."""
    if not fitted.factor.is_same_for_everyone():
        return _checked_rows(fitted, histories)
    if "rows" not in fitted.memo:
        fitted.memo["rows"] = [_shared(rows.row(0).values) for rows in _checked_rows(fitted, histories)]
    return list(fitted.memo["rows"])


def _checked_rows(fitted: FittedFactor, histories: Histories) -> list[Rows]:
    blocks = []
    for scores in fitted.score(histories):
        blocks.append(as_rows(scores, fitted.factor.keeps_order))
        if _has_nan_or_infinity(blocks[-1].values):
            kind = fitted.factor.kind
            raise InputError(f'A factor of kind "{kind}" gave NaN or infinity. Check its options.')
    return blocks


@compiled
def _has_nan_or_infinity(values: NDArray[np.float32]) -> bool:
    """−∞ doesn't count, since it marks a missing score."""
    count = 0
    for n in range(len(values)):
        count += int(not values[n] < np.inf)
    return count > 0


def _shared(values: NDArray[np.float32]) -> Rows:
    key = np.frombuffer(fingerprint(values).encode(), np.uint8)
    return _rows(values, NO_ITEMS, np.empty(0, np.int64), np.empty(0, np.int64), False)._replace(
        shared_key=key
    )


def as_rows(scores: Scores, keeps_order: bool = False) -> Rows:
    """Converts any form of scores that a factor may return. Sparse ones that are half full become dense."""
    starts: NDArray[Any]
    if isinstance(scores, csr_array):
        starts = scores.indptr
        if 2 * len(scores.data) <= (len(starts) - 1) * scores.shape[1]:
            return _rows(scores.data, scores.indices, starts[:-1], starts[1:], keeps_order)
        scores = _dense(starts, scores.indices, scores.data, scores.shape[1])
    if isinstance(scores, ListScores):
        return _rows(scores.values, NO_ITEMS, scores.starts[:-1], scores.starts[1:], keeps_order)
    if isinstance(scores, SharedRows):
        used, row_of = np.unique(scores.row_of, return_inverse=True)
        rows = scores.rows if len(used) == len(scores.rows) else scores.rows[used]
        starts = row_of * rows.shape[1]
        return _rows(rows.ravel(), NO_ITEMS, starts, starts + rows.shape[1], keeps_order)
    starts = np.arange(0, scores.size + 1, scores.shape[1])
    return _rows(scores.ravel(), NO_ITEMS, starts[:-1], starts[1:], keeps_order)


@compiled
def _dense(
    starts: NDArray[Any], items: NDArray[Any], values: NDArray[Any], width: int
) -> NDArray[np.float32]:
    dense = np.full((len(starts) - 1, width), MISSING)
    for n, row in enumerate(dense):
        for entry in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
            row[np.uint32(items[entry])] = values[entry]
    return dense


def _rows(
    values: NDArray[Any], items: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], keeps_order: bool
) -> Rows:
    values, items = np.ascontiguousarray(values, np.float32), np.ascontiguousarray(items, np.int32)
    return Rows(read_only(values), read_only(items), starts, stops, _KEEPS_ORDER[keeps_order])
