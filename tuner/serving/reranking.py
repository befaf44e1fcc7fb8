"""Reorders lists of candidates by a blend of their score columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from itertools import repeat
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from factors.candidates.lists import WORDS, CandidateLists, by_list_and_item, repeated, tie_ranks
from factors.data import Attribute
from factors.errors import InputError
from factors.events.rules import item_rules
from factors.kinds.outside.finite import rankable, refuse_unrankable
from factors.rules import ItemRules, RuleOptions
from factors.tables.coding import coded
from factors.tables.formats import DecimalMark, cleaned, read_numbers
from factors.tables.frames import with_index_as_columns
from factors.tables.names import places_of
from factors.tables.options import FileForm, is_frame
from tuner.ranking.blending import RankedList
from tuner.rules.keeping import RuleKeeper
from tuner.serving.arguments import as_id
from tuner.serving.frame_rules import as_texts, rows_meeting
from tuner.serving.lists import FittedBlend, Request

Frame = nw.DataFrame[Any]


@dataclass(frozen=True)
class Reranker:
    """A blend of score columns, as both `tuner recommend` and a served model apply it."""

    blend: FittedBlend
    user: str  # the names of these columns
    item: str
    tested_k: int | None = None  # the k of the study's metric
    rules: RuleOptions = field(default_factory=RuleOptions)
    form: FileForm = field(default_factory=FileForm)  # how the rules read numbers and dates that are text

    @property
    def columns(self) -> list[str]:
        """The score columns that the blend reads."""
        factors = [term.fitted.factor for term in self.blend.terms.values() if term.fitted]
        return list(dict.fromkeys(e.sql for factor in factors for e in factor.expressions()))

    def lists(
        self, lists: CandidateLists, some: NDArray[np.integer], k: int | None, with_shares: bool = False
    ) -> Iterator[RankedList]:
        """The best k rows of the lists whose indices are `some`. Their `items` are row numbers in `lists`."""
        block, rules = lists.requests(some), lists.rules
        if (
            rules and k is None
        ):  # A whole list holds every row, so the rules are for the part that was tested.
            rules = replace(rules, within=rules.within or self.tested_k)
        keeper = RuleKeeper(rules, lists.allowed) if rules else None
        request = Request(k or len(lists.histories.items), with_shares, keeper=keeper)
        ranked = self.blend.lists(block, request, repeat(None, len(some)))
        for first, found in zip(lists.histories.starts[some], ranked, strict=True):
            yield found._replace(items=first + found.items)

    def rerank(self, given: Any, k: int | None, decimal_marks: Mapping[str, DecimalMark]) -> Any:
        """The frame's best k rows of each list, in order. `decimal_marks` are for scores that are text."""
        frame = _opened(given)
        items = _ids(_column(frame, self.item))
        has_lists = _find_column(frame, self.user) is not None
        users = _ids(_column(frame, self.user)) if has_lists else coded(["the only one"] * len(frame))
        ranks = tie_ranks(items.values)[items.codes]
        order, twice = by_list_and_item(users.codes, ranks)
        if twice:
            names = (ids.values[ids.codes[twice[0]]] for ids in (items, users))
            raise InputError(f"candidates, row {twice[1] + 1}: {repeated(*names)}")
        scores = {n: _scores(_column(frame, n), decimal_marks.get(n))[order] for n in self.columns}
        lists = CandidateLists.of(users.values, np.bincount(users.codes), ranks[order], scores)
        if self.rules and len(frame):
            lists = replace(lists, rules=self._rules_of(frame).of(order))
        as_they_came = np.unique(users.codes, return_index=True)[1].argsort()
        found = list(self.lists(lists, as_they_came, k)) if len(frame) else []
        none = np.empty(0, np.intp)
        frame = _rows_of(frame, order[np.concatenate([none, *(f.items for f in found)])])
        added = {
            "rank": np.concatenate([none, *(np.arange(len(f.items)) + 1 for f in found)]),
            "score": np.concatenate([np.empty(0), *(f.scores for f in found)]),
        }
        free_names = [f"blend_{name}" if name in frame.columns else name for name in added]
        new_column = partial(nw.new_series, backend=frame.implementation)
        ranked = frame.with_columns(*map(new_column, free_names, added.values())).to_native()
        if _is_record_batch(given):
            return given.from_arrays([part.combine_chunks() for part in ranked.columns], schema=ranked.schema)
        return ranked

    def _rules_of(self, frame: Frame) -> ItemRules:
        """The rules for each of the frame's rows."""
        capped = [as_texts(_column(frame, name)) for name in self.rules.at_most]
        find, ids = partial(_find_column, frame), [self.item, self.user]
        meets = [rows_meeting(sql, find, ids, self.form) for sql in self.rules.at_least]
        return item_rules(self.rules, capped, meets)


def _is_record_batch(given: Any) -> bool:
    return type(given).__name__ == "RecordBatch"


def _opened(given: Any) -> Frame:
    if not is_frame(given):
        raise InputError(f"candidates: give a pandas, Polars or Arrow table, not a {type(given).__name__}.")
    if _is_record_batch(given):
        given = import_module("pyarrow").Table.from_batches([given])
    try:
        frame: Frame = nw.from_native(with_index_as_columns(given), eager_only=True)
    except nw.exceptions.DuplicateError:
        raise InputError("candidates: two columns have the same name. Rename one.") from None
    return frame


def _rows_of(frame: Frame, rows: NDArray[np.intp]) -> Frame:
    """These rows of the frame, with every column's type as it was."""
    if not frame.implementation.is_pyarrow():
        return frame[rows]
    arrow, table = import_module("pyarrow"), frame.to_native()

    def taken(column: Any) -> Any:
        try:
            return column.take(rows)
        except NotImplementedError:  # Arrow has no `take` for string views, which Polars gives it
            cells = column.to_pylist()
            return arrow.array([cells[row] for row in rows.tolist()], column.type)

    return _opened(arrow.table([taken(column) for column in table.columns], schema=table.schema))


def _column(frame: Frame, name: str) -> nw.Series[Any]:
    if (column := _find_column(frame, name)) is None:
        names = ", ".join(map(str, frame.columns))
        raise InputError(f'candidates: the model needs one column "{name}". Found {names[:500]}.')
    return column


def _find_column(frame: Frame, name: str) -> nw.Series[Any] | None:
    """The column of that name, or else the values at that path in a column of objects."""
    found = places_of(name, list(map(str, frame.columns)))
    if len(found) > 1:
        raise InputError(f'candidates: the model needs one column "{name}", and {len(found)} have that name.')
    if found:
        return frame.get_column(frame.columns[found[0]])
    outer, _, key = name.rpartition(".")
    if not outer or (column := _find_column(frame, outer)) is None:
        return None
    objects = [cell if isinstance(cell, dict) else {} for cell in column.to_list()]
    keys = list({known for cell in objects for known in cell})
    if not (found := places_of(key, list(map(str, keys)))):
        return None
    cells = [cell.get(keys[found[0]]) for cell in objects]
    # As objects, pandas' integers stay exact beside an empty cell.
    dtype = nw.Object if frame.implementation.is_pandas() else None
    return nw.new_series(name, cells, dtype, backend=frame.implementation)


def _ids(column: nw.Series[Any]) -> Attribute:
    # A list of Python floats would hide that float32 rounds IDs much sooner.
    cells = column.to_numpy() if column.dtype == nw.Float32 else column.to_list()
    ids = coded([as_id(cell) for cell in cells])
    if (ids.codes < 0).any():
        raise InputError(f"candidates, row {ids.codes.argmin() + 1}: {column.name} is empty. Give it an ID.")
    return ids


def _scores(column: nw.Series[Any], decimal: DecimalMark | None) -> NDArray[np.float32]:
    """A score for each row, which is -inf where it is missing."""

    def place(row: int) -> str:
        return f'candidates, row {row + 1}: "{str(column.item(row))[:80]}" in column {column.name}'

    if column.dtype.is_numeric():
        scores = column.cast(nw.Float64).to_numpy()
    else:
        cells = [cleaned(cell) for cell in column.to_list()]
        cells = [WORDS.get(cell.lower(), cell) if isinstance(cell, str) else cell for cell in cells]
        scores = np.array(read_numbers(cells, decimal, place), np.float64)
    refuse_unrankable(scores, ~np.isnan(scores), place)
    return rankable(scores)
