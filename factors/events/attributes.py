"""Attributes of users and items: from a table of their own, from the events, or derived in SQL."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from factors.data import Attribute, Indices, Side
from factors.errors import InputError
from factors.events.options import AttributeOptions, DataOptions
from factors.files import same_file
from factors.tables.coding import coded, look_up, most_frequent, positions, respelled
from factors.tables.expressions import evaluate
from factors.tables.gender import add_gender_if_used
from factors.tables.names import composed, fold, plain
from factors.tables.options import FileForm
from factors.tables.overlap import count_matches
from factors.tables.reading import read_table, table_of
from factors.tables.table import Table


@dataclass(frozen=True)
class Attributes:
    """Where the attributes of users, or of items, come from."""

    side: Side
    options: AttributeOptions
    form: FileForm
    id_name: str
    ids: Attribute | None = None  # each row's ID; None when the rows are the log's own
    columns: dict[str, Attribute] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def listed(self) -> list[str]:
        """The IDs in a table of their own."""
        return self.ids.values if self.ids else []

    def of(self, ids: list[str], event_owners: Indices) -> dict[str, Attribute]:
        """One value for each ID. `event_owners` has each event's index in `ids`, or -1 to ignore it."""
        owners = (
            event_owners if self.ids is None else look_up(positions(self.ids.values, ids), self.ids.codes)
        )
        found = {
            name: most_frequent(respelled(column, composed), owners, len(ids))
            for name, column in self.columns.items()
        }
        for name, sql in self.options.derive.items():
            derived = respelled(self._derive(f"{self.side}s.derive.{name}", sql, ids, found), composed)
            found = {other: c for other, c in found.items() if plain(other) != plain(name)} | {name: derived}
        return found

    def as_table(self, ids: list[str], known: Mapping[str, Attribute], key: str) -> tuple[Table, range]:
        """A table of the IDs and these attributes for the SQL under `key`, and its columns that hold IDs."""
        taken = {plain(name) for name in known}
        id_names = {plain(name): name for name in (self.side, self.id_name) if plain(name) not in taken}
        columns = dict.fromkeys(id_names.values(), coded(ids)) | dict(known)
        section = f"{self.side}s" if self.form is self.options else "events"
        table = table_of(columns, key, section, self.form, lambda row: f'{self.side} "{ids[row]}"')
        return table, range(len(id_names))

    def _derive(self, key: str, sql: str, ids: list[str], known: Mapping[str, Attribute]) -> Attribute:
        """Evaluates one `derive` expression on a table of the IDs and their attributes so far."""
        table, id_columns = self.as_table(ids, known, key)
        with table:
            add_gender_if_used(table.connection, sql, key)
            return coded(evaluate(table, sql, key, id_columns, as_text=True).tolist())


def comes_from_events(options: AttributeOptions, data: DataOptions, folder: Path) -> bool:
    """Whether the table of attributes is the events table itself, of which only training rows may count."""
    return options.has_same_rows(data.events, folder)


def read_attributes(
    side: Side, data: DataOptions, folder: Path, log_ids: list[str], event_columns: dict[str, Attribute]
) -> Attributes:
    """Reads the [users] or [items] table. `event_columns` stand in for it where it is the events table."""
    options = data.users if side == "user" else data.items
    in_events = data.events.user if side == "user" else data.events.item
    if not options.is_given:
        return Attributes(side, options, options, in_events)
    if comes_from_events(options, data, folder):
        if options.query not in (None, data.events.query):
            raise InputError(
                f"{side}s.query: attributes from the events' own rows are the columns that events.query "
                "gives, so that only training rows count. Select them there, and remove this query."
            )
        if plain(options.id or side) not in (side, plain(in_events)):
            raise InputError(f'{side}s.id: in the events file the {side} is "{in_events}". Use that name.')
        return Attributes(side, options, data.events, in_events, None, event_columns)
    with_held_out = [*data.events.files(folder), *data.held_out_files(folder)]
    if any(same_file(file, other) for file in options.files(folder) for other in with_held_out):
        raise InputError(
            f"{side}s.path: attributes from a file with held-out events would leak it. "
            "Give the same path as in [events]: then only the training rows count."
        )

    names = [options.id] if options.id else [in_events, side]
    with read_table(options, folder, f"{side}s", names) as table:
        id_name = next((name for name in names if table.find(name) is not None), names[-1])
        id_column = table.column(id_name, "id")
        ids = table.check_ids(id_column, side, table.codes(id_column))
        others = [name for column, name in enumerate(table.names) if name and column != id_column]
        columns = {name: table.codes(table.column(name, "columns")) for name in others}
    if side == "item" and data.items.fold_case:
        ids = respelled(ids, fold)
    matched = count_matches(table.source, side, ids.values, log_ids)
    name, no_id = Path(options.label).name, int(np.sum(ids.codes < 0))
    notes = [*table.notes, f"{name} describes {matched:,} of the {len(log_ids):,} {side}s."]
    if no_id:
        notes.append(f"Rows of {name} left out: {no_id:,} with no {side}.")
    if repeats := len(ids.codes) - no_id - len(ids.values):
        notes.append(f"Rows of {name} that repeat an ID: {repeats:,}. The most frequent value counts.")
    return Attributes(side, options, options, id_name, ids, columns, notes)
