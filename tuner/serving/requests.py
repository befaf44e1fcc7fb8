"""Turns the events that come with a request into a history like those that the factors were fitted on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError
from factors.histories import Expression, Histories
from factors.tables.names import columns_in, plain
from factors.tables.options import is_frame
from tuner.serving.arguments import as_id, listed
from tuner.serving.catalogue import Catalogue

if TYPE_CHECKING:
    from factors.events.log import Log
    from factors.events.options import EventsOptions

Event = Mapping[str, Any]  # by the plain spelling of each column's name


@dataclass(frozen=True)
class EventForm:
    """What the log's events looked like."""

    item: str  # the names of these columns
    time: str
    time_format: str | None
    ticks: int  # in a second, for a time that is given as a number
    until: float | None  # the last event, in seconds since 1970; None with no calendar
    columns: dict[str, list[str]]  # those that each expression names, by its SQL
    user: str = "user"
    where: str | None = None  # which events count at all
    # For each weight, the conditions of the factors that use it; None stands for all events.
    needed_where: dict[str, list[str | None]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, events: "EventsOptions", log: "Log", until: float | None, expressions: Sequence[Expression]
    ) -> "EventForm":
        ticks, time = log.times.ticks if log.times and not log.times.are_dates else 1, events.time or "time"
        # A condition on the time chooses the period to fit on, which a request comes after.
        where = events.where if events.where and not columns_in(events.where, [time]) else None
        all_sql = filter(None, [where, *(e.sql for e in expressions)])
        columns = {sql: columns_in(sql, log.columns) for sql in all_sql}
        needed = {sql: [e.needed_where for e in expressions if e.sql == sql] for sql in columns}
        return cls(
            events.item, time, events.time_format, ticks or 1, until, columns, events.user, where, needed
        )

    def extend(self, known: Histories, history: Any, catalogue: Catalogue) -> Histories:
        """One user's history with more events, oldest first. Unknown items and `where` leave some out."""
        events = [event for event in map(self._event, _rows(history)) if self._counts(event)]
        items = catalogue.find_items([event[plain(self.item)] for event in events])
        events = [event for event, item in zip(events, items, strict=True) if item >= 0]
        if not events:
            return known
        items = np.concatenate([known.items, items[items >= 0]])
        steps, elapsed = self._steps(known, [event.get(plain(self.time)) for event in events])
        order = np.lexsort((items,) if steps is None else (steps, items))
        values = {
            sql: np.concatenate(
                [own, np.array([self._value(sql, e, own.dtype == bool) for e in events], own.dtype)]
            )
            for sql, own in known.values.items()
        }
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
        item, time = plain(self.item), plain(self.time)
        if type(given) in (tuple, list) and len(given) == 2:
            given = {item: given[0], time: given[1]}
        if hasattr(given, "_asdict"):  # a named tuple
            given = given._asdict()
        if not hasattr(given, "items"):  # as a dict and a row of pandas have
            return {item: as_id(given)}
        cells = {plain(name): None if _is_empty(cell) else cell for name, cell in given.items()}
        if (found := cells.get(item, cells.get("item"))) is None:
            raise InputError(f'history: an event has no "{self.item}". Found {", ".join(given.keys())}.')
        if cells.get(user := plain(self.user)) is not None:
            cells[user] = as_id(cells[user])
        return ({time: cells["time"]} if "time" in cells else {}) | cells | {item: as_id(found)}

    def _counts(self, event: Event) -> bool:
        """Only an event with all the columns of `where` can fail it."""
        if self.where is None or len(event) == 1:
            return True
        has_all = all(plain(name) in event for name in self.columns[self.where])
        return not has_all or bool(self._value(self.where, event, is_condition=True))

    def _steps(
        self, known: Histories, times: list[Any]
    ) -> tuple[NDArray[np.int32] | None, NDArray[np.float64] | None]:
        """Each event's rank in time, and each rank's seconds until now. Undated events are the latest."""
        if known.steps is None:
            return None, None
        if None in times and set(times) != {None}:
            raise InputError(
                f'history: some events have a "{self.time}", and some have none. Give all or none.'
            )
        moments = (
            np.arange(len(times)) if times[0] is None else np.array([self._seconds(time) for time in times])
        )
        later = known.steps.max(initial=0) + 1 + np.unique(moments, return_inverse=True)[1]
        order = np.concatenate([known.steps, later])
        if known.elapsed is None or self.until is None:
            return order.astype(np.int32), None
        dated = np.full(len(times), self.until) if times[0] is None else moments
        seconds = np.concatenate([self.until - known.elapsed[known.steps], dated])
        _, firsts, steps = np.unique(
            order if times[0] is None else seconds, return_index=True, return_inverse=True
        )
        return steps.astype(np.int32), np.asarray(max(self.until, seconds.max()) - seconds[firsts], float)

    def _seconds(self, time: Any) -> float:
        try:
            if isinstance(time, Real) or (
                isinstance(time, str) and not self.time_format and time.isdecimal()
            ):
                seconds = float(time) / self.ticks
                if self.until and not self.until / 6 < seconds < self.until * 6:
                    raise InputError(f"history: the time {time} is not in the log's unit. Give a datetime.")
                return seconds
            if isinstance(time, str) and self.time_format:
                with suppress(ValueError):
                    time = datetime.strptime(time, self.time_format)
            moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time))
        except ValueError:
            raise InputError(
                f"history: {time!r} is not a time. Give a datetime, or 2024-06-01 12:00:00."
            ) from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def _value(self, sql: str, event: Event, is_condition: bool) -> float:
        """An event with none of the columns meets every condition, and weighs 1."""
        cells = {name: event.get(plain(name)) for name in self.columns[sql]}
        others = {plain(name) for name in cells} - {plain(self.item)}
        if others and not any(name in event for name in others):
            return 1
        value = float(sql) if sql.isdecimal() else _evaluate(sql, tuple(cells), *cells.values())
        if is_condition or value is None:
            return bool(value)
        if not 0 <= value < inf:
            if all(c and not self._value(c, event, True) for c in self.needed_where.get(sql, [None])):
                return 0  # no factor sees this event
            raise InputError(
                f'history: "{sql}" gives {value} for {cells}. A weight is finite and not negative.'
            )
        return float(value)


def _is_empty(cell: object) -> bool:
    """NaN, NaT, or pandas' NA, which can't be compared."""
    return type(cell).__name__ == "NAType" or bool(cell != cell)


def _rows(history: Any) -> Sequence[object]:
    if not is_frame(history):
        return [history] if isinstance(history, Mapping) else list(listed(history))
    rows = getattr(history, "to_pylist", None) or getattr(history, "to_dicts", None)  # Arrow, Polars
    return list(rows() if rows else history.to_dict("records"))


@lru_cache(maxsize=1 << 16, typed=True)
def _evaluate(sql: str, names: tuple[str, ...], *cells: object) -> Any:
    """Kinds of event and ratings have few values, so nearly every request is answered from the cache."""
    import duckdb

    from factors.tables.sql import explained, identifier

    columns = ", ".join(f"? AS {identifier(name)}" for name in names) or "1"
    mend = "Give each column as the log has it, and numbers as numbers"
    with _connection().cursor() as cursor, explained(f'history: can\'t evaluate "{sql}"', mend):
        query = f"SELECT try({duckdb.SQLExpression(sql)}) FROM (SELECT {columns})"
        return cursor.execute(
            query, [c.item() if isinstance(c, np.generic) else c for c in cells]
        ).fetchall()[0][0]


@cache
def _connection() -> Any:
    from factors.tables.sql import connect, seal

    seal(connection := connect())
    return connection
