"""Reorders lists of candidates by a blend of their score columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from factors.candidates.lists import WORDS, Lists, by_list_and_item, repeated, tie_ranks
from factors.data import Attribute
from factors.errors import InputError
from factors.kinds.outside.finite import rankable, refuse_unrankable
from factors.tables.coding import coded
from factors.tables.names import places_of
from factors.tables.options import is_frame
from tuner.ranking.blending import RankedList
from tuner.serving.arguments import as_id
from tuner.serving.lists import FittedBlend, Request

Frame = nw.DataFrame[Any]


@dataclass(frozen=True)
class Reranker:
    blend: FittedBlend
    user: str  # the names of these columns
    item: str

    @property
    def columns(self) -> list[str]:
        """The score columns that the blend reads."""
        factors = [term.fitted.factor for term in self.blend.terms.values() if term.fitted]
        return list(dict.fromkeys(e.sql for factor in factors for e in factor.expressions()))

    def lists(
        self, lists: Lists, some: NDArray[np.integer], k: int | None, with_shares: bool = False
    ) -> Iterator[RankedList]:
        """Their `items` are rows of `lists`."""
        block = lists.requests(some)
        request = Request(k or len(lists.histories.items), with_shares)
        ranked = self.blend.lists(block, request, repeat(None, len(some)))
        for first, found in zip(lists.histories.starts[some], ranked, strict=True):
            yield found._replace(items=first + found.items)

    def rerank(self, given: Any, k: int | None) -> Any:
        frame = _opened(given)
        items = _ids(_column(frame, self.item))
        has_lists = places_of(self.user, list(map(str, frame.columns)))
        users = _ids(_column(frame, self.user)) if has_lists else coded(["the only one"] * len(frame))
        ranks = tie_ranks(items.values)[items.codes]
        order, twice = by_list_and_item(users.codes, ranks)
        if twice:
            names = (ids.values[ids.codes[twice[0]]] for ids in (items, users))
            raise InputError(f"candidates, row {twice[1] + 1}: {repeated(*names)}")
        scores = {name: _scores(_column(frame, name))[order] for name in self.columns}
        lists = Lists.of(users.values, np.bincount(users.codes), ranks[order], scores)
        as_they_came = np.unique(users.codes, return_index=True)[1].argsort()
        found = list(self.lists(lists, as_they_came, k)) if len(frame) else []
        none = np.empty(0, np.intp)
        frame = frame[order[np.concatenate([none, *(f.items for f in found)])]]
        added = {
            "rank": np.concatenate([none, *(np.arange(len(f.items)) + 1 for f in found)]),
            "score": np.concatenate([np.empty(0), *(f.scores for f in found)]),
        }
        return frame.with_columns(
            nw.new_series("blend_" * (name in frame.columns) + name, values, backend=frame.implementation)
            for name, values in added.items()
        ).to_native()


def _opened(given: Any) -> Frame:
    if not is_frame(given):
        raise InputError(f"candidates: give a pandas, Polars or Arrow table, not a {type(given).__name__}.")
    if hasattr(given, "reset_index"):  # as in a study, pandas' named index levels are columns
        levels = [name for name in given.index.names if name is not None and name not in given.columns]
        given = given.reset_index(levels) if levels else given
    try:
        frame: Frame = nw.from_native(given, eager_only=True)
    except nw.exceptions.DuplicateError:
        raise InputError("candidates: two columns have the same name. Rename one.") from None
    return frame


def _column(frame: Frame, name: str) -> nw.Series[Any]:
    names = list(map(str, frame.columns))
    if len(found := places_of(name, names)) != 1:
        raise InputError(f'candidates: the model needs one column "{name}". Found {", ".join(names)[:500]}.')
    return frame.get_column(frame.columns[found[0]])


def _texts(column: nw.Series[Any]) -> list[str]:
    cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return ["" if is_null or cell != cell else as_id(cell) for cell, is_null in cells]


def _ids(column: nw.Series[Any]) -> Attribute:
    ids = coded(_texts(column))
    if (ids.codes < 0).any():
        raise InputError(f"candidates, row {ids.codes.argmin() + 1}: {column.name} is empty. Give it an ID.")
    return ids


def _scores(column: nw.Series[Any]) -> NDArray[np.float32]:
    def cell(row: int) -> str:
        return f'candidates, row {row + 1}: "{str(column.item(row))[:80]}" in column {column.name}'

    if column.dtype.is_numeric():
        scores = column.cast(nw.Float64).to_numpy()
    else:
        scores = np.empty(len(column))
        for row, text in enumerate(_texts(column)):
            try:
                scores[row] = float(WORDS.get(text.lower(), text or "nan"))
            except ValueError:
                raise InputError(f"{cell(row)} is not a number. Leave a missing score empty.") from None
    refuse_unrankable(scores, ~np.isnan(scores), cell)
    return rankable(scores)
