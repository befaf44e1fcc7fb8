"""Reads a table of candidates, checks its rows and sorts them. Scores are read a column at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from factors.candidates.lists import WORDS, CandidateLists, by_list_and_item, repeated, tie_ranks
from factors.data import Attribute, Indices, Mask
from factors.errors import InputError
from factors.events.false_times import RedatedTimes, redate_false_times
from factors.events.options import CandidatesOptions
from factors.events.rules import rules_of_rows
from factors.events.summary import in_words, sift
from factors.histories import Expression
from factors.kinds.outside.finite import as_float32, rankable, refuse_unrankable
from factors.kinds.outside.masks import is_mask
from factors.options import nearest
from factors.rules import RuleOptions
from factors.tables.coding import take
from factors.tables.expressions import condition
from factors.tables.formats import DecimalMark
from factors.tables.later_rows import refuse_values_from_later_rows
from factors.tables.numbers import decimal_mark, number_sql
from factors.tables.options import is_frame
from factors.tables.reading import read_table
from factors.tables.table import Table
from factors.tables.times import Times, read_times

ScoreColumns = Mapping[str, Sequence[float]]  # by name, each with the numbers that mean "no score" in it


def score_columns(expressions: Iterable[Expression]) -> dict[str, list[float]]:
    """The columns that retrieve rows. A number is no score only if no factor takes it for one."""
    columns: dict[str, list[float]] = {}
    for expression in (expression for expression in expressions if expression.retrieves):
        so_far = columns.get(expression.sql, expression.missing)
        columns[expression.sql] = [number for number in so_far if number in expression.missing]
    return columns


@dataclass(frozen=True)
class CandidateRows:
    """The rows that passed the filters, sorted by list and then by item. Lists are sorted by their IDs.

    `rows` and `items.codes` have shape (rows,), and `lengths` has shape (lists,).
    """

    table: Table
    options: CandidatesOptions
    rows: Indices  # each row's number in the table
    list_ids: list[str]
    lengths: NDArray[np.intp]  # the number of rows in each list
    items: Attribute
    item_ranks: Indices  # the place of each of `items.values` in tie order
    left_out: dict[str, int]  # the number of rows that were left out, by reason

    @property
    def firsts(self) -> NDArray[np.intp]:
        """The position of each list's first row."""
        return np.append(0, self.lengths.cumsum()[:-1])

    def only(self, lists: Mask) -> "CandidateRows":
        """Keeps the lists that a mask of shape (lists,) marks, with all their rows."""
        return self.only_rows(lists.repeat(self.lengths))

    def only_rows(self, kept: Mask) -> "CandidateRows":
        """Keeps the rows that a mask of shape (rows,) marks. A list that has none of them is dropped."""
        if kept.all():
            return self
        lengths = np.add.reduceat(kept, self.firsts, dtype=np.intp)
        return replace(
            self,
            rows=self.rows[kept],
            list_ids=[self.list_ids[n] for n in np.flatnonzero(lengths).tolist()],
            lengths=lengths[lengths > 0],
            items=Attribute(self.items.codes[kept], self.items.values),
        )

    def retrieved(self, columns: ScoreColumns) -> Mask:
        """Which rows have a score in any of these columns. The others are only there for their labels."""
        if not columns:
            return np.ones(len(self.rows), bool)
        has_score = np.zeros(len(self.rows), bool)
        for name, missing in columns.items():
            scores, unreadable = _numbers(self.table, self._score_column(name))
            is_filled = ~np.isnan(scores) & ~is_mask(as_float32(scores), missing)
            if unreadable:  # Such a cell counts here, so that it is refused when the scores are read.
                is_filled |= self.table.array(unreadable)
            has_score |= is_filled[self.rows]
            if has_score.all():
                break
        return has_score

    def require_numbers(self, expression: Expression) -> None:
        """Refuses a column that a factor's SQL names if it is absent or holds text."""
        table, (key, name) = self.table, expression[:2]
        if (column := table.find(name)) is None:
            raise InputError(f'{key}: {table.source} has no column "{name}". {nearest(name, table.names)}')
        if unreadable := _numbers(table, column)[1]:
            bad = self.rows[table.array(unreadable)[self.rows]]
            if len(bad):
                raise InputError(
                    f"{key}: {table.cell(int(bad.min()), column)} is not a number, and this SQL reads only "
                    "numbers. Correct the cell, or give the table a column of numbers to use."
                )

    def refuse_scores_from_later_rows(self, columns: Iterable[str]) -> None:
        table, options = self.table, self.options
        user, item = table.column(options.user, "user"), table.column(options.item, "item")
        time = table.column(options.time, "time") if options.time else None
        refuse_values_from_later_rows(table, user, item, time, dict.fromkeys(columns, "its factor"))

    def labels(self) -> NDArray[np.float32]:
        """Each row's label. One that is empty or not a number is an error."""
        column = self.table.column(self.options.label_column, "label")
        labels = _numbers(self.table, column)[0][self.rows]
        if not (readable := np.abs(labels) < np.finfo(np.float32).max).all():
            cell = self.table.cell(int(self.rows[~readable].min()), column)
            raise InputError(
                f"{cell} is not a number. A label is 0 for an item that was not chosen, and 1 or a grade for "
                "one that was. Fix the row, or set candidates.label."
            )
        return labels.astype(np.float32)

    def times(self) -> RedatedTimes | None:
        """Each list's time, which is that of its latest row. False times are moved to the past."""
        if (times := self._written_times()) is None:
            return None
        if self.options.trust_times:
            return RedatedTimes.as_written(times)
        return redate_false_times(times, np.arange(len(self.lengths), dtype=np.int32), None, "candidates")

    def _written_times(self) -> Times | None:
        if self.options.ordered:
            return Times(np.maximum.reduceat(self.rows, self.firsts) + 1, are_dates=False)
        if self.options.time is None:
            return None
        needed = np.zeros(len(self.table), bool)
        needed[self.rows] = True
        times = read_times(self.table, self.table.column(self.options.time, "time"), needed)
        of_rows = times.values[needed.cumsum(dtype=np.int32)[self.rows] - 1]
        return Times(np.maximum.reduceat(of_rows, self.firsts), times.are_dates)

    def with_scores(self, columns: Iterable[str], rules: RuleOptions | None = None) -> CandidateLists:
        """Reads the scores and what the rules need, and returns the lists as factors score them."""
        used = np.zeros(len(self.item_ranks), bool)
        used[ranks := self.item_ranks[self.items.codes]] = True
        items = (used.cumsum(dtype=np.int32) - np.int32(1))[ranks]
        scores = {name: self._scores(name) for name in columns}
        lists = CandidateLists.of(self.list_ids, self.lengths, items, scores)
        if not rules:
            return lists
        ids = [self.table.column(self.options.user, "user"), self.table.column(self.options.item, "item")]
        return replace(lists, rules=rules_of_rows(rules, self.table, ids).of(self.rows))

    def _score_column(self, name: str) -> int:
        if (column := self.table.find(name)) is None:
            raise InputError(
                f'{self.table.source}: no column "{name}" for the factor that reads it. Found '
                f"{', '.join(self.table.names)[:500]}. Add the column, or set that factor's `column`."
            )
        return column

    def _scores(self, name: str) -> NDArray[np.float32]:
        table, column = self.table, self._score_column(name)
        scores, unreadable = _numbers(table, column)
        scores = scores[self.rows]
        if unreadable and len(bad := self.rows[np.isnan(scores) & table.array(unreadable)[self.rows]]):
            raise InputError(
                f"{table.cell(int(bad.min()), column)} is not a number. Leave the cell empty for a missing "
                "score, or set candidates.decimal."
            )
        refuse_unrankable(scores, ~np.isnan(scores), lambda n: table.cell(int(self.rows[n]), column))
        return rankable(scores)


@contextmanager
def read_candidate_rows(options: CandidatesOptions, folder: Path) -> Iterator[CandidateRows]:
    """Opens the table, which stays open so that its labels and scores can be read."""
    with read_table(options, folder, "candidates", [options.user, options.item]) as table:
        yield _checked_rows(table, options)


def list_times(options: CandidatesOptions, folder: Path) -> Times | None:
    """Returns the lists' distinct times, ascending, or None if they have none."""
    with read_candidate_rows(options, folder) as candidates:
        redated = candidates.times()
    return Times(np.unique(redated.times.values), redated.times.are_dates) if redated else None


def decimal_marks(options: CandidatesOptions, folder: Path, names: Iterable[str]) -> dict[str, DecimalMark]:
    """The decimal mark of each of these score columns for which the study or its table settles one."""
    if options.decimal:
        return dict.fromkeys(names, options.decimal)
    if not all(file.exists() for file in options.files(folder)):  # a blend of columns is fitted without them
        return {}
    with read_table(options, folder, "candidates", [options.user, options.item]) as table:
        columns = {name: column for name in names if (column := table.find(name)) is not None}
        return {name: mark for name, column in columns.items() if (mark := decimal_mark(table, column))}


def read_lists(
    options: CandidatesOptions,
    folder: Path,
    new: object,
    columns: Sequence[str],
    retrieving: ScoreColumns,
    rules: RuleOptions,
) -> tuple[CandidateLists, NDArray[np.object_]]:
    """Lists to reorder, and each row's item: those of a new file or frame, or else the study's own.

    `columns` are the scores to read. The study's own rows that have no score in the `retrieving` columns
    were not retrieved, and are left out as they are in testing.
    """
    if new is not None:
        path = (fspath(new),) if isinstance(new, str | PathLike) else ()
        if not path and not is_frame(new):
            raise InputError(f"candidates: give a file or a frame, not a {type(new).__name__}.")
        source = {"path": path, "data": None if path else new, "where": None}
        options, folder = options.model_copy(update=source), Path()
    with read_candidate_rows(options, folder) as candidates:
        if new is not None and any(candidates.left_out.values()):
            row = int(np.setdiff1d(np.arange(len(candidates.table)), candidates.rows)[0])
            raise InputError(
                f"{candidates.table.place(row)}: {options.user} or {options.item} is empty. Fill it."
            )
        if new is None:
            candidates = candidates.only_rows(candidates.retrieved(retrieving))
        items = candidates.items
        return candidates.with_scores(columns, rules), np.array(items.values, object)[items.codes]


def _checked_rows(table: Table, options: CandidatesOptions) -> CandidateRows:
    user, item = ids = table.column(options.user, "user"), table.column(options.item, "item")
    if user == item:
        raise InputError(
            f'{table.source}: candidates.user and candidates.item are both "{options.user}". Change one.'
        )
    lists, items = table.codes(user), table.codes(item)
    if not len(lists.codes):
        raise InputError(f"{table.source}: the file has a header but no rows. Export it again.")
    passes = {"no_user": lists.codes >= 0, "no_item": items.codes >= 0}
    if options.where:
        time = table.column(options.time, "time") if options.time else None
        passes["candidates_where"] = condition(table, options.where, "candidates.where", ids, time)
    kept, left_out = sift(passes)
    if not kept.any():
        raise InputError(f"{table.source}: no rows are left: {in_words(left_out)}. Check [candidates].")

    lists = table.check_ids(user, "user", take(lists, kept))
    items = table.check_ids(item, "item", take(items, kept))
    rows, ranks = np.arange(len(kept), dtype=np.int32)[kept], tie_ranks(items.values)
    order, twice = by_list_and_item(lists.codes, ranks[items.codes])
    if twice:
        names = (column.values[column.codes[twice[0]]] for column in (items, lists))
        raise InputError(f"{table.place(int(rows[twice[1]]))}: {repeated(*names)}")
    lengths, items = np.bincount(lists.codes), Attribute(items.codes[order], items.values)
    return CandidateRows(table, options, rows[order], lists.values, lengths, items, ranks, left_out)


def number_or_flag_sql(table: Table, column: int) -> str:
    """Returns SQL as `number_sql` does, which also reads the WORDS, such as "true" and "NA"."""
    number = number_sql(table, column)
    if table.types[column] != "VARCHAR":
        return number
    cases = " ".join(f"WHEN '{word}' THEN '{value}'::DOUBLE" for word, value in WORDS.items())
    return f"coalesce({number}, CASE lower(c{column}) {cases} END)"


def _numbers(table: Table, column: int) -> tuple[NDArray[np.float64], str | None]:
    """Returns a column with NaN for each empty or unreadable cell, and SQL that finds any unreadable ones."""
    number = number_or_flag_sql(table, column)
    unreadable = f"({number} IS NULL AND c{column} IS NOT NULL)"
    numbers = table.array(f"coalesce({number}, 'NaN'::DOUBLE)")
    return numbers, unreadable if np.isnan(numbers).any() and table.row(f"bool_or({unreadable})")[0] else None
