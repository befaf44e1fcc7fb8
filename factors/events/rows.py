"""The rows of the events file, and of a given test file, that count."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from factors.data import Attribute, Mask
from factors.errors import InputError
from factors.events.options import DataOptions, EventsOptions
from factors.events.summary import in_words, sift
from factors.tables.coding import stacked, take
from factors.tables.expressions import condition
from factors.tables.names import plain
from factors.tables.table import Table, read_table
from factors.tables.times import Times, read_times


@dataclass(frozen=True)
class EventRows:
    """Events in file order."""

    users: Attribute
    items: Attribute
    times: Times | None
    targets: Mask  # may be held out
    in_test_file: Mask
    other_columns: dict[str, Attribute]  # read only when attributes come from the events
    left_out: dict[str, int]
    notes: list[str]


def read_rows(options: DataOptions, folder: Path, with_other_columns: bool) -> EventRows:
    events = options.events
    with _open(events, folder) as table:
        rows = _rows(table, options, with_other_columns, is_test=False)
    if options.split.test is None:
        return rows
    with _open(events.model_copy(update={"path": (options.split.test,), "data": None}), folder) as table:
        test = _rows(table, options, with_other_columns, is_test=True)
    if events.ordered and rows.times and test.times:
        test = replace(test, times=Times(test.times.values + rows.times.values.max(), are_dates=False))
    return _joined(rows, test, table.source)


def _open(events: EventsOptions, folder: Path) -> Table:
    return read_table(events, folder, "events", [events.user, events.item, events.time or "time"])


def _rows(table: Table, options: DataOptions, with_other_columns: bool, is_test: bool) -> EventRows:
    events, split = options.events, options.split
    user, item = ids = table.column(events.user, "user"), table.column(events.item, "item")
    if user == item:
        raise InputError(f'{table.source}: events.user and events.item are both "{events.user}". Change one.')
    time = _time_column(table, events, is_test)
    users, items = table.codes(user), table.codes(item)
    if not len(table):
        raise InputError(f"{table.source}: the file has a header but no rows. Export it again.")

    passes = {"no_user": users.codes >= 0, "no_item": items.codes >= 0}
    if events.where:
        passes["where"] = condition(table, events.where, "events.where", ids, time)
    kept, left_out = sift(passes)
    if not kept.any():
        mend = "events.where" if left_out.get("where") else "events.user and events.item"
        raise InputError(f"{table.source}: no rows are left: {in_words(left_out)}. Check {mend}.")

    times = None if time is None else read_times(table, time, kept)
    if events.ordered:
        times = Times(np.flatnonzero(kept) + 1, are_dates=False)
    # Under a given split only the test file's rows are held out.
    targets_sql = split.targets if is_test or split.test is None else None
    targets = (condition(table, targets_sql, "split.targets", ids, time) if targets_sql else kept)[kept]
    others = {
        name: take(table.codes(table.column(name, "columns")), kept)
        for column, name in enumerate(table.names)
        if with_other_columns and name and column not in ids
    }
    in_test_file = np.full(len(targets), is_test)
    return EventRows(
        take(users, kept), take(items, kept), times, targets, in_test_file, others, left_out, table.notes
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
        np.concatenate([train.in_test_file, test.in_test_file]),
        {name: stacked([c, in_test.get(plain(name), unknown)]) for name, c in train.other_columns.items()},
        {reason: count + test.left_out[reason] for reason, count in train.left_out.items()},
        train.notes + test.notes,
    )


def _joined_times(train: Times, test: EventRows, source: str) -> Times:
    """A test file with no times of its own comes after all training events."""
    later = test.times or Times(np.full(len(test.targets), train.values.max() + 1), train.are_dates)
    if (both := train.in_one_unit(later)) is None:
        raise InputError(
            f"{source}: of this file and the events, one has dates, the other numbers. Use one kind."
        )
    return Times(np.concatenate([times.values for times in both]), both[0].are_dates)
