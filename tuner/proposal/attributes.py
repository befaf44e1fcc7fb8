"""Reads a table of users or of items, and finds its column of IDs and the attributes that can serve."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from factors.data import Attribute, Indices, Side
from factors.errors import InputError
from factors.events.attributes import read_attributes
from factors.events.log import Log
from factors.events.options import AttributeOptions, ItemOptions
from factors.tables.coding import look_up, most_frequent, positions
from factors.tables.names import places_of
from factors.tables.table import Table
from factors.tables.times import is_dated
from tuner.proposal import values
from tuner.proposal.columns import open_table
from tuner.proposal.names import named_like

SEPARATORS = ("|", ";", ",")
WORDS = " "
MOST_UNUSUAL = 0.2  # of the rows without a column's commonest value may differ from their ID's usual value
LEAST_SHARED = 0.2  # of the table's IDs have a value that another has too
GROUP_SIZE = 10  # users, on average
MOST_CODES = 120  # a column with more numbers measures something, as a price does
SAMPLE = 5_000  # cells


@dataclass(frozen=True)
class AttributeTable:
    """A table of attributes. Each usable one has the separator that splits its cells, or None."""

    options: AttributeOptions
    usable: dict[str, str | None]
    notes: list[str]


def find_attributes(side: Side, source: dict[str, Any], log: Log) -> AttributeTable:
    """Finds the IDs and the usable attributes in the table whose `path` or `data` is in `source`."""
    events, ids = log.options.events, log.user_ids if side == "user" else log.item_ids
    options = (AttributeOptions if side == "user" else ItemOptions).model_validate(source)
    in_events = events.user if side == "user" else events.item
    if is_log := options.has_same_rows(events, Path()):
        table = open_table(events, "events", [events.user, events.item])[1]
    else:
        options, table = open_table(options, f"{side}s", [in_events, side], set(ids))
    with table:
        id_column = table.column(in_events, side) if is_log else _id_column(table, side, in_events, ids)
        listed = table.codes(id_column)
        owners = look_up(positions(listed.values, ids), listed.codes)
        roles = [events.user, events.item, events.time] if is_log else [table.names[id_column]]
        usable: dict[str, str | None] = {}
        for column, name in enumerate(table.names):
            if not name or name in roles or table.names.count(name) > 1 or is_dated(table, column):
                continue
            cells = table.codes(column)
            usual = most_frequent(cells, owners, len(ids))
            if _is_steady(cells, usual, owners):
                usable |= _as_attribute(side, name, usual)
        options = options.model_copy(update={"id": table.names[id_column]})
    notes = read_attributes(side, log.options.model_copy(update={f"{side}s": options}), Path(), ids, {}).notes
    if not usable:
        notes = [
            *notes,
            f"No column of {options.label} has values that enough {side}s share, so it gets no factor.",
        ]
    return AttributeTable(options, usable, notes)


def _id_column(table: Table, side: Side, in_events: str, ids: list[str]) -> int:
    """Finds the column that is named as in the events, or else the one that holds most of their IDs."""
    if not values.is_unnamed(table) and (named := places_of(in_events, table.names)):
        return named[0]
    likely, known = next(named_like(side, table.names), []), set(ids)
    shared = [len(known.intersection(table.codes(column).values)) for column in range(len(table.names))]
    best = max(range(len(shared)), key=lambda column: (shared[column], table.names[column] in likely))
    if not shared[best]:
        raise InputError(
            f'{table.source}: no column holds the {side}s of the events, such as "{ids[0][:80]}". Found '
            f"{', '.join(table.names)[:500]}. IDs are text, so write them alike in both files."
        )
    return best


def _is_steady(cells: Attribute, usual: Attribute, owners: Indices) -> bool:
    """Whether rows mostly hold their ID's usual value. `owners`, of shape (rows,), has each row's ID."""
    rows = (owners >= 0) & (cells.codes >= 0)
    expected = look_up(positions(usual.values, cells.values), usual.codes)[owners[rows]]
    uncommon = rows.sum() - np.bincount(cells.codes[rows]).max(initial=0)
    return bool(np.sum(expected != cells.codes[rows]) <= MOST_UNUSUAL * uncommon)


def _as_attribute(side: Side, name: str, column: Attribute) -> dict[str, str | None]:
    """Maps the name to the separator within its cells, or returns nothing if the column can't serve."""
    codes = column.codes[column.codes >= 0]
    counts = np.bincount(codes)
    if len(counts) < 2:
        return {}
    cells = [column.values[code] for code in codes[:: 1 + len(codes) // SAMPLE].tolist()]
    if (
        len(counts) > MOST_CODES
        and np.mean([bool(re.fullmatch(r"[-+]?\d*[.,]?\d+", c)) for c in cells]) > 0.9
    ):
        return {}
    if side == "user":
        return {name: None} if len(codes) >= GROUP_SIZE * len(counts) else {}
    is_shared = counts[counts > 1].sum() >= LEAST_SHARED * len(codes)
    for separator in SEPARATORS:
        # Sentences have commas too, but what stands between those is seldom said again.
        if (
            np.mean([separator in cell for cell in cells]) >= 0.1
            and _share_recurring(cells, separator) >= 0.7
        ):
            return {name: separator}
    are_phrases = np.mean([WORDS in cell for cell in cells]) > 0.5
    if are_phrases and 2 * len(counts) > len(codes) and _share_recurring(cells, WORDS) >= LEAST_SHARED:
        return {name: WORDS}
    return {name: None} if is_shared else {}


def _share_recurring(cells: list[str], separator: str) -> float:
    """The share of the distinct cells' parts that are in another cell too."""
    parts = Counter(part for cell in set(cells) for part in set(map(str.strip, cell.split(separator))))
    return sum(count for count in parts.values() if count > 1) / parts.total()
