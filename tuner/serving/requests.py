"""Turns the events that come with a request into a history like those that the factors were fitted on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError
from factors.histories import Histories
from factors.tables.names import plain
from factors.tables.options import is_frame
from tuner.serving.catalogue import Catalogue, as_id, listed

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

    @classmethod
    def of(
        cls, events: "EventsOptions", log: "Log", until: float | None, expressions: Iterable[str]
    ) -> "EventForm":
        def named_in(sql: str) -> list[str]:
            words = re.findall(r'"([^"]+)"|(\w+)', re.sub(r"'[^']*'", "", sql))
            spellings = {(quoted or bare).lower(): quoted or bare for quoted, bare in words}
            return [word for word in spellings.values() if plain(word) in map(plain, log.columns)]

        ticks = log.times.ticks if log.times and not log.times.are_dates else 1
        columns = {sql: named_in(sql) for sql in expressions}
        return cls(events.item, events.time or "time", events.time_format, ticks or 1, until, columns)

    def extend(self, known: Histories, history: Any, catalogue: Catalogue) -> Histories:
        """One user's history with more events, oldest first. Those with an unknown item are left out."""
        events = [self._event(event) for event in _rows(history)]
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

    def _event(self, given: object) -> Event:
        item, time = plain(self.item), plain(self.time)
        if isinstance(given, tuple | list) and len(given) == 2:
            given = {item: given[0], time: given[1]}
        if not isinstance(given, Mapping):
            return {item: as_id(given)}
        cells = {plain(name): None if cell != cell else cell for name, cell in given.items()}  # NaN is empty
        if (found := cells.get(item, cells.get("item"))) is None:
            raise InputError(f'history: an event has no "{self.item}". Found {", ".join(given)}.')
        return (
            cells
            | {item: as_id(found)}
            | ({time: cells["time"]} if "time" in cells and time not in cells else {})
        )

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
            raise InputError(
                f'history: "{sql}" gives {value} for {cells}. A weight is finite and not negative.'
            )
        return float(value)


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
