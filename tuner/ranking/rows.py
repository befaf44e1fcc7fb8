"""One layout for dense, sparse and shared raw scores, so that one loop reads them all."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from factors.data import Indices, Mask
from factors.errors import InputError
from factors.factor import MISSING, GivenScores, ListScores, Scores, SharedRows
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor, read_only
from factors.histories import Histories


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
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    keeps_order: Mask  # true for `GivenScores`; an array of one, so that it is stored with the rest
    # If one row serves every request of a fit, this is its fingerprint, and there are no starts and stops.
    shared_key: NDArray[np.uint8] = read_only(np.empty(0, np.uint8))

    def row(self, n: int) -> Row:
        if len(self.shared_key):
            return Row(self.values, self.items, False)
        part = slice(self.starts[n], self.stops[n])
        return Row(self.values[part], self.items[part], self.keeps_order[0])

    def only(self, rows: NDArray[np.intp]) -> "Rows":
        """Keeps some of the rows, without copying their values."""
        if len(self.shared_key):
            return self
        return self._replace(starts=read_only(self.starts[rows]), stops=read_only(self.stops[rows]))


def score_block(fitted: FittedFactor, histories: Histories) -> list[Rows]:
    """Scores the histories, and returns the rows of each of the factor's variants."""
    if not fitted.factor.is_same_for_everyone():
        return _checked_rows(fitted, histories)
    if "rows" not in fitted.memo:
        fitted.memo["rows"] = [_shared(rows.row(0).values) for rows in _checked_rows(fitted, histories)]
    return list(fitted.memo["rows"])


def _checked_rows(fitted: FittedFactor, histories: Histories) -> list[Rows]:
    keeps_order = isinstance(fitted.factor, GivenScores)
    blocks = [as_rows(scores, keeps_order) for scores in fitted.score(histories)]
    if not all(block.values.max(initial=0) < np.inf for block in blocks):
        raise InputError(f'A factor of kind "{fitted.factor.kind}" gave NaN or infinity. Check its options.')
    return blocks


def _shared(values: NDArray[np.float32]) -> Rows:
    key = np.frombuffer(fingerprint(values).encode(), np.uint8)
    return _rows(values, [], [], [], [False])._replace(shared_key=key)


def as_rows(scores: Scores, keeps_order: bool = False) -> Rows:
    """Converts any form of scores that a factor may return. Sparse ones that are half full become dense."""
    if isinstance(scores, ListScores):
        return _rows(scores.values, [], scores.starts[:-1], scores.starts[1:], [keeps_order])
    if isinstance(scores, csr_array):
        users, n_items = scores.shape
        if 2 * scores.nnz <= users * n_items:
            return _rows(scores.data, scores.indices, scores.indptr[:-1], scores.indptr[1:], [keeps_order])
        dense = np.full(scores.shape, MISSING)
        for row, (start, stop) in zip(dense, pairwise(scores.indptr.tolist()), strict=True):
            row[scores.indices[start:stop]] = scores.data[start:stop]
        scores = dense
    if not isinstance(scores, SharedRows):
        rows, row_of = scores, np.arange(len(scores))
    elif len(scores.rows) == 1:
        rows, row_of = scores.rows, scores.row_of.astype(np.intp)
    else:
        used, row_of = np.unique(scores.row_of, return_inverse=True)
        rows = scores.rows if len(used) == len(scores.rows) else scores.rows[used]
    starts = row_of * rows.shape[1]
    return _rows(rows.ravel(), [], starts, starts + rows.shape[1], [keeps_order])


def _rows(*arrays: ArrayLike) -> Rows:
    dtypes = (np.float32, np.int32, np.int64, np.int64, np.bool_)
    return Rows(*map(read_only, map(np.ascontiguousarray, arrays, dtypes)))
