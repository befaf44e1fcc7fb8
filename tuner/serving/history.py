"""Reads the events that come with a request as the log's were read, and adds them to the user's history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache
from math import inf, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError
from factors.histories import Histories
from factors.tables import names
from factors.tables.formats import ColumnFormat, Place, cleaned, query, read_numbers
from factors.tables.frames import with_index_as_columns
from factors.tables.options import is_frame
from tuner.serving.arguments import Catalogue, as_id, listed

Event = dict[str, Any]  # an event's cells, by the plain spelling of each column's name

EPOCH, SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
AS_GIVEN, DATES = ColumnFormat("other"), ColumnFormat("date")
# In seconds. A request's events may come this long after the log, however short the log is.
LEAST_FALSE_PAUSE = 14 * 86_400
YEAR_9999 = 253_370_764_800  # in seconds since 1970

plain = lru_cache(maxsize=1 << 12)(names.plain)


@dataclass(frozen=True)
class HistoryReader:
    """All that the fit settled about the log's events. It is saved with the model."""

    user: str  # the names of these three columns
    item: str
    time: str | None  # None if the log has a column of times that its order does not follow
    formats: dict[str, ColumnFormat]  # of the time and the columns that SQL names, by their plain names
    ticks: int  # how many make a second, for a time that is given as a number
    until: float | None  # the log's last event, in seconds since 1970; None if the log has no calendar
    where: str | None  # the condition that an event must meet to count at all
    # By the SQL of each condition and weight:
    columns: dict[str, list[str]]  # the columns that it names
    needed_where: dict[str, list[str | None]]  # the conditions of the factors that use it; None for no limit
    usual_values: dict[str, float]  # its value for the log's most usual kind of event; 1 if not listed

    def extend(self, known: Histories, history: Any, catalogue: Catalogue) -> Histories:
        """One user's history with the request's events. Unknown items and `where` leave some of them out."""
        events = [self._event(row) for row in _rows(history)]
        if not events:
            return known
        items = catalogue.find_items([event[plain(self.item)] for event in events], "history")
        kept = self._meeting_where(events, np.flatnonzero(items >= 0).tolist())
        if not kept:
            return replace(known, extended=True) if items.min() < 0 and not len(known.items) else known
        events, items = [events[n] for n in kept], np.concatenate([known.items, items[kept]])
        steps, elapsed = self._steps(known, events)
        values = {}
        for sql, own in known.values.items():
            new = self._conditions(sql, events) if own.dtype == bool else self._weights(sql, events)
            values[sql] = np.concatenate([own, np.array(new, own.dtype)])
        # As in the log, events are sorted by item, then by time, and then by their values.
        order = np.lexsort((*values.values(), items) if steps is None else (*values.values(), steps, items))
        return replace(
            known,
            starts=np.array([0, len(items)], np.int32),
            items=items[order],
            steps=None if steps is None else steps[order],
            elapsed=elapsed,
            values={sql: column[order] for sql, column in values.items()},
            extended=True,
        )

    def _event(self, given: Any) -> Event:
        """An item, a pair of an item and a time, or a row of the log, as an event."""
        if type(given) in (tuple, list) and len(given) == 2:
            given = {"item": given[0], "time": given[1]}
        elif hasattr(given, "_asdict"):  # a named tuple
            given = given._asdict()
        elif not hasattr(given, "items"):  # which a dict and a row of pandas have
            return {plain(self.item): given}
        event = _cells(given)
        for column, alias in ((self.item, "item"), (self.time, "time")):
            if column and alias in event:
                event.setdefault(plain(column), event[alias])
        if plain(self.item) not in event:
            found = ", ".join(map(str, given.keys()))
            raise InputError(f'history: an event has no "{self.item}". Found {found}.')
        return event

    def _meeting_where(self, events: list[Event], rows: list[int]) -> list[int]:
        """Those of the rows that count. Only an event that has all the columns of `where` can fail it."""
        if self.where is None:
            return rows
        needed = {plain(name) for name in self.columns[self.where]}
        complete = [n for n in rows if len(events[n]) > 1 and needed <= events[n].keys()]
        met = self._conditions(self.where, [events[n] for n in complete])
        failed = {n for n, is_met in zip(complete, met, strict=True) if not is_met}
        return [n for n in rows if n not in failed]

    def _steps(
        self, known: Histories, events: list[Event]
    ) -> tuple[NDArray[np.int32] | None, NDArray[np.float64] | None]:
        """The rank in time of each known and then each new event, and each rank's seconds until now."""
        if known.steps is None:
            return None, None
        times = self._times(events)
        # Without a calendar or without times, the new events follow the known ones.
        ranks = np.arange(len(events)) if times is None else np.unique(times, return_inverse=True)[1]
        order = np.concatenate([known.steps, known.steps.max(initial=0) + 1 + ranks])
        if known.elapsed is None or self.until is None:
            return order.astype(np.int32), None
        if times is None:
            new_seconds = np.full(len(events), self.until)
        else:
            longest = max(known.elapsed[0] / 2, LEAST_FALSE_PAUSE)  # half the age of the log's first event
            new_seconds = _without_long_pauses(times, self.until, longest)
        seconds = np.concatenate([self.until - known.elapsed[known.steps], new_seconds])
        _, firsts, steps = np.unique(
            order if times is None else seconds, return_index=True, return_inverse=True
        )
        now = max(self.until, seconds.max())
        return steps.astype(np.int32), np.asarray(now - seconds[firsts], float)

    def _times(self, events: list[Event]) -> NDArray[np.float64] | None:
        """Each event's time in seconds, or None if none has a time."""
        cells = [cleaned(event.get(plain(self.time))) for event in events] if self.time else []
        if all(cell is None for cell in cells):
            return None
        if None in cells:
            raise InputError(
                f'history: some events have a "{self.time}", and some have none. Give all or none.'
            )
        return np.array(self._seconds(cells))

    def _seconds(self, cells: list[Any]) -> list[float]:
        """Times as seconds since 1970. Each is written as in the log, or is a datetime or ISO 8601."""
        written = self.formats.get(plain(self.time or ""), DATES)
        return [
            self._number_as_seconds(cell, written) if moment is None else (moment - EPOCH) / SECOND
            for cell, moment in zip(cells, written.dates(cells), strict=True)
        ]

    def _number_as_seconds(self, cell: Any, written: ColumnFormat) -> float:
        try:
            number = read_numbers([cell], written.decimal, str)[0] if isinstance(cell, str) else cell
            seconds = float(number) / self.ticks
        except (InputError, TypeError, ValueError):
            seconds = inf
        if not isfinite(seconds):
            example = written.example or "2024-06-01 12:00:00"
            raise InputError(f"history: {cell!r:.80} is not a time. Give a datetime, or {example}.")
        is_placeholder = seconds <= 0 or YEAR_9999 <= seconds <= YEAR_9999 + 366 * 86_400
        if (
            self.until
            and self.until > 0
            and not (self.until / 6 < seconds < self.until * 6 or is_placeholder)
        ):
            raise InputError(f"history: the time {cell} is not in the log's unit. Give a datetime.")
        return seconds

    def _conditions(self, sql: str, events: list[Event]) -> list[bool]:
        return [bool(value) for value in self._values(sql, events)]

    def _weights(self, sql: str, events: list[Event]) -> list[float]:
        """Each event's weight. Only an event that no factor sees may have a negative or infinite one."""
        weights = [float(value or 0) for value in self._values(sql, events)]
        for n, (weight, event) in enumerate(zip(weights, events, strict=True)):
            if 0 <= weight < inf:
                continue
            conditions = self.needed_where.get(sql, [None])
            if any(where is None or self._conditions(where, [event])[0] for where in conditions):
                cells = {name: event.get(plain(name)) for name in self.columns[sql]}
                raise InputError(
                    f'history: "{sql}" gives {weight:g} for {cells}. A weight is finite and not negative.'
                )
            weights[n] = 0
        return weights

    def _values(self, sql: str, events: list[Event]) -> list[Any]:
        """The SQL's value for each event. One that doesn't say what kind it is counts as the usual kind."""
        columns = tuple(self.columns[sql])
        values: list[Any] = [self.usual_values.get(sql, 1)] * len(events)
        if not columns:  # a constant
            return values if sql in self.usual_values else [_evaluate_once(sql, ())] * len(events)
        others = {plain(name) for name in columns} - {plain(self.item)}
        telling = others - {plain(self.user), plain(self.time or "")} or others
        rows = [n for n, event in enumerate(events) if not telling or not telling.isdisjoint(event)]
        cells = [self._read(name, [events[n].get(plain(name)) for n in rows]) for name in columns]
        for n, row in zip(rows, zip(*cells, strict=True), strict=True):
            is_nested = any(isinstance(cell, list | Mapping) for cell in row)
            values[n] = (_evaluate if is_nested else _evaluate_once)(sql, columns, *row)
        return values

    def _read(self, name: str, cells: list[Any]) -> list[Any]:
        """A column's cells with the type that the log's had in SQL."""
        column = plain(name)
        if column in (plain(self.user), plain(self.item)):
            return [as_id(cell) or None for cell in cells]
        written = self.formats.get(column, AS_GIVEN)
        if self.time and column == plain(self.time) and written is not AS_GIVEN:
            cells = [self._as_log_time(cleaned(cell), written) for cell in cells]
        return written.read(cells, _place(name, cells))

    def _as_log_time(self, cell: Any, written: ColumnFormat) -> Any:
        """An epoch value for a log of dates becomes a date, and the reverse."""
        if written.type == "date" and isinstance(cell, int | float):
            return EPOCH + self._seconds([cell])[0] * SECOND
        if written.type != "date" and (moment := DATES.dates([cell])[0]):
            return (moment - EPOCH) / SECOND * self.ticks
        return cell


def _rows(history: Any) -> Sequence[object]:
    if not is_frame(history):
        return [history] if isinstance(history, Mapping) else listed(history)
    rows = getattr(history, "to_pylist", None) or getattr(history, "to_dicts", None)  # Arrow, Polars
    return list(rows() if rows else with_index_as_columns(history).to_dict("records"))


def _cells(row: Any, prefix: str = "") -> Event:
    """A row's cells by their plain names. Those of a nested dict are also under paths such as `cart.item`."""
    event = {}
    for name, cell in row.items():
        event[plain(f"{prefix}{name}")] = cell
        if isinstance(cell, dict):
            event |= _cells(cell, f"{prefix}{name}.")
    return event


def _place(column: str, cells: Sequence[Any]) -> Place:
    return lambda n: f'history: "{cells[n]!s:.80}" in column {column}'


def _evaluate(sql: str, columns: tuple[str, ...], *cells: object) -> Any:
    import duckdb

    from factors.tables.sql import explained, identifier

    row = ", ".join(f"? AS {identifier(name)}" for name in columns) or "1"
    with explained(f'history: can\'t evaluate "{sql}"', "Give each column as the log has it"):
        value = duckdb.SQLExpression(names.quote_paths(sql, columns))
        return query(f"SELECT try({value}) FROM (SELECT {row})", *cells)[0][0]


# Kinds of event and ratings have few values, so nearly every request is answered from this cache.
_evaluate_once = lru_cache(maxsize=1 << 16, typed=True)(_evaluate)


def _without_long_pauses(times: NDArray[np.float64], until: float, longest: float) -> NDArray[np.float64]:
    """Shortens each pause after `until` that is longer than `longest` to a second. All are in seconds.

    Half-lives count back from the latest event, so one with a stray time would fade all the others.
    """
    if times.max() - until <= longest:
        return times
    order = times.argsort()
    pauses = np.diff(np.maximum(times[order], until), prepend=until)
    closer = times.copy()
    closer[order] -= np.where(pauses > longest, pauses - 1, 0).cumsum()
    return closer
