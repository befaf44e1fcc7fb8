"""Reads the events file, and the files that a given split holds out, and keeps the rows that count."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from factors.data import Attribute, Mask, Side
from factors.errors import InputError
from factors.events.false_times import redate_false_times
from factors.events.options import DataOptions, EventsOptions
from factors.events.summary import in_words, sift
from factors.events.values import Values, event_values, plain_values
from factors.histories import Expression, exclusion_expressions
from factors.tables.coding import respelled, stacked, take
from factors.tables.expressions import condition
from factors.tables.formats import ColumnFormat
from factors.tables.later_rows import refuse_values_from_later_rows
from factors.tables.names import columns_in, fold, plain
from factors.tables.overlap import count_matches, loosely, refuse_damaged
from factors.tables.reading import read_table
from factors.tables.table import Table
from factors.tables.times import Times, read_times

EVENTS_FILE, TUNE_FILE, TEST_FILE = range(3)


@dataclass(frozen=True)
class EventRows:
    """Events in file order."""

    users: Attribute
    items: Attribute
    times: Times | None
    targets: Mask  # may be held out
    gains: NDArray[np.float32]  # empty unless relevance is graded
    parts: NDArray[np.int8]  # which file each is from
    values: Values
    other_columns: dict[str, Attribute]  # read only when attributes come from the events
    left_out: dict[str, int]
    notes: list[str]
    columns: list[str]
    formats: dict[str, ColumnFormat]  # of the time and the columns that SQL names, by their plain names
    # The rows whose times were false, and which now come before all others, and what to say about them:
    undated: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    time_notes: Sequence[str] = ()


def read_rows(
    options: DataOptions, folder: Path, expressions: Sequence[Expression], with_other_columns: bool
) -> EventRows:
    """Joins the files' rows, works out each expression for them, and redates their false times."""
    events, split = options.events, options.split
    expressions = [*expressions, *exclusion_expressions(split.exclude_seen)]
    with _open(events, folder) as table:
        rows = _rows(table, options, expressions, with_other_columns, EVENTS_FILE)
    parts_with_times = [EVENTS_FILE]
    for part, name in ((TUNE_FILE, split.tune), (TEST_FILE, split.test)):
        if name is None:
            continue
        with _open(events.model_copy(update={"path": (name,), "data": None}), folder) as table:
            lacking = [column for column in rows.columns if column and table.find(column) is None]
            possible = [e for e in expressions if not columns_in(e.sql, lacking)]
            later = _rows(table, options, possible, with_other_columns, part)
        for key in dict.fromkeys(e.key for e in expressions if e not in possible):
            later.notes.append(f"{name} lacks a column of {key}: its events meet that condition, or weigh 1.")
        later = replace(later, values=plain_values(expressions, len(later.parts)) | later.values)
        if events.ordered and rows.times and later.times:
            later = replace(later, times=Times(later.times.values + rows.times.values.max(), are_dates=False))
        if later.times:
            parts_with_times.append(part)
        _require_overlap(table.source, rows, later, options)
        rows = _joined(rows, later, table.source)
    _require_matches(rows, expressions)
    return rows if events.trust_times else _with_redated_times(rows, np.isin(rows.parts, parts_with_times))


def _with_redated_times(rows: EventRows, has_time: Mask) -> EventRows:
    """Moves the rows with false times to the past. Those of a file with no times stay after all others."""
    if rows.times is None:
        return rows
    written, users, items = rows.times, rows.users.codes, rows.items.codes
    if not has_time.all():
        written = replace(written, values=written.values[has_time])
        users, items = users[has_time], items[has_time]
    redated = redate_false_times(written, users, items, "events")
    if not redated.moved.any():
        return rows
    values = redated.times.values.max() + rows.parts.astype(np.int64)
    values[has_time] = redated.times.values
    undated = np.flatnonzero(has_time)[redated.moved]
    return replace(rows, times=replace(rows.times, values=values), undated=undated, time_notes=redated.notes)


def _require_overlap(source: str, earlier: EventRows, later: EventRows, options: DataOptions) -> None:
    """Refuses a held-out file whose IDs don't match those of the events."""
    items = [
        respelled(rows.items, fold) if options.items.fold_case else rows.items for rows in (later, earlier)
    ]
    sides: dict[Side, list[Attribute]] = {"user": [later.users, earlier.users], "item": items}
    for side, (theirs, ours) in sides.items():
        # Later sessions and orders are all new, and a few IDs may all be new by chance.
        may_be_new = side == "user" and options.split.predict != "window" and not _respells(theirs, ours)
        if len(theirs.values) >= 5 and not may_be_new:
            count_matches(source, side, theirs.values, ours.values)
        else:
            refuse_damaged(source, side, {*theirs.values, *ours.values})


def _respells(theirs: Attribute, ours: Attribute) -> bool:
    """Whether any of their IDs is ours only in another spelling."""
    return not set(map(loosely, ours.values)).isdisjoint(map(loosely, set(theirs.values) - set(ours.values)))


def _require_matches(rows: EventRows, expressions: Sequence[Expression]) -> None:
    conditions = {(e.key, e.sql): rows.values[e.sql] for e in expressions if e.is_condition}
    for (key, sql), met in conditions.items():
        if not met.any():
            raise InputError(f'{key}: "{sql}" matches no event. Check its values, and their letter case.')


def _open(events: EventsOptions, folder: Path) -> Table:
    return read_table(events, folder, "events", [events.user, events.item, events.time or "time"])


def _rows(
    table: Table, options: DataOptions, expressions: Sequence[Expression], with_other_columns: bool, part: int
) -> EventRows:
    events, split = options.events, options.split
    user, item = ids = table.column(events.user, "user"), table.column(events.item, "item")
    if user == item:
        raise InputError(f'{table.source}: events.user and events.item are both "{events.user}". Change one.')
    time = _time_column(table, events, part != EVENTS_FILE)
    users, items = table.codes(user), table.codes(item)
    if not len(table):
        raise InputError(f"{table.source}: the file has a header but no rows. Export it again.")

    passes = {"no_user": users.codes >= 0, "no_item": items.codes >= 0}
    if events.where:
        passes["where"] = condition(table, events.where, "events.where", ids, time)
    kept, left_out = sift(passes)
    if not kept.any():
        advice = "events.where" if left_out.get("where") else "events.user and events.item"
        raise InputError(f"{table.source}: no rows are left: {in_words(left_out)}. Check {advice}.")

    times = None if time is None else read_times(table, time, kept)
    if events.ordered:
        times = Times(np.flatnonzero(kept) + 1, are_dates=False)
    fed = {name: e.key for e in expressions for name in columns_in(e.sql, table.names)}
    refuse_values_from_later_rows(table, user, item, time, fed)
    values, targets = event_values(table, expressions, kept, ids, time), np.ones(int(kept.sum()), bool)
    gains = np.ones(len(targets) if split.gain else 0, np.float32)
    if part != EVENTS_FILE or split.test is None:  # under a given split, only its files' rows are held out
        held = [Expression("split.targets", split.targets, True)] if split.targets else []
        held += [Expression("split.gain", split.gain, False, split.targets)] if split.gain else []
        found = event_values(table, held, kept, ids, time)
        gains = found.get(split.gain or "", gains)
        for key, sql, *_ in held:
            targets &= found[sql] > 0
            if not targets.any():
                raise InputError(
                    f'{key}: "{sql}" matches no event of {table.source}, so nothing can be held out. '
                    "Check its values, and their letter case."
                )
    others = {
        name: take(table.codes(table.column(name, "columns")), kept)
        for column, name in enumerate(table.names)
        if with_other_columns and name and column not in ids
    }
    parts = np.full(len(targets), part, np.int8)
    return EventRows(
        table.check_ids(user, "user", take(users, kept)),
        table.check_ids(item, "item", take(items, kept)),
        times,
        targets,
        gains,
        parts,
        values,
        others,
        left_out,
        table.notes,
        table.names,
        {plain(table.names[column]): written for column, written in table.formats.items()},
    )


def _time_column(table: Table, events: EventsOptions, is_test: bool) -> int | None:
    if events.ordered:
        return None
    if events.time and not is_test:
        return table.column(events.time, "time")
    return table.find(events.time or "time")


def _joined(train: EventRows, test: EventRows, source: str) -> EventRows:
    in_test = {plain(name): column for name, column in test.other_columns.items()}
    unknown = Attribute(np.full(len(test.targets), -1, dtype=np.int32), [])
    return EventRows(
        stacked([train.users, test.users]),
        stacked([train.items, test.items]),
        train.times and _joined_times(train.times, test, source),
        np.concatenate([train.targets, test.targets]),
        np.concatenate([train.gains, test.gains]),
        np.concatenate([train.parts, test.parts]),
        {sql: np.concatenate([column, test.values[sql]]) for sql, column in train.values.items()},
        {name: stacked([c, in_test.get(plain(name), unknown)]) for name, c in train.other_columns.items()},
        {reason: count + test.left_out[reason] for reason, count in train.left_out.items()},
        train.notes + test.notes,
        train.columns,
        train.formats,
    )


def _joined_times(train: Times, test: EventRows, source: str) -> Times:
    """A test file with no times of its own comes after all training events."""
    later = test.times or Times(np.full(len(test.targets), train.values.max() + 1), train.are_dates)
    if (both := train.in_one_unit(later)) is None:
        raise InputError(
            f"{source}: of this file and the events, one has dates, the other numbers. Use one kind."
        )
    return Times(np.concatenate([times.values for times in both]), both[0].are_dates)
