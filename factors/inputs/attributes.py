"""Attributes of users and items: from a table of their own, from the events, or derived in SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from factors.data import Attribute, Indices
from factors.errors import InputError
from factors.inputs.coding import coded, look_up, most_frequent, positions, respelled
from factors.inputs.expressions import evaluate
from factors.inputs.gender import add_gender_if_used
from factors.inputs.names import fold, plain
from factors.inputs.options import AttributeOptions, DataOptions, FileForm, TableOptions
from factors.inputs.tables import read_table, table_of

Noun = Literal["user", "item"]
ALMOST_NONE = 0.05  # of the shorter list of IDs


@dataclass(frozen=True)
class Attributes:
    """Where the attributes of users, or of items, come from."""

    noun: Noun
    options: AttributeOptions
    form: FileForm
    id_name: str
    ids: Attribute | None = None  # each row's ID; None when the rows are the log's own
    columns: dict[str, Attribute] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def of(self, ids: list[str], event_owners: Indices) -> dict[str, Attribute]:
        """One value for each ID. `event_owners` has each event's index in `ids`, or -1 to ignore it."""
        owners = (
            event_owners if self.ids is None else look_up(positions(self.ids.values, ids), self.ids.codes)
        )
        found = {name: most_frequent(column, owners, len(ids)) for name, column in self.columns.items()}
        for name, sql in self.options.derive.items():
            derived = self._derive(f"{self.noun}s.derive.{name}", sql, ids, found)
            found = {other: c for other, c in found.items() if plain(other) != plain(name)} | {name: derived}
        return found

    def _derive(self, key: str, sql: str, ids: list[str], known: Mapping[str, Attribute]) -> Attribute:
        taken = {plain(name) for name in known}
        id_names = {plain(name): name for name in (self.noun, self.id_name) if plain(name) not in taken}
        columns = dict.fromkeys(id_names.values(), coded(ids)) | dict(known)
        section = f"{self.noun}s" if self.form is self.options else "events"
        with table_of(columns, key, section, self.form, lambda row: f'{self.noun} "{ids[row]}"') as table:
            add_gender_if_used(table.connection, sql, key)
            return coded(evaluate(table, sql, key, range(len(id_names)), as_text=True).tolist())


def comes_from_events(options: AttributeOptions, data: DataOptions, folder: Path) -> bool:
    return options.path is not None and same_file(folder / options.path, folder / data.events.path)


def same_file(path: Path, other: Path) -> bool:
    return path.exists() and other.exists() and path.samefile(other)


def read_attributes(
    noun: Noun, data: DataOptions, folder: Path, log_ids: list[str], event_columns: dict[str, Attribute]
) -> Attributes:
    options = data.users if noun == "user" else data.items
    in_events = data.events.user if noun == "user" else data.events.item
    if options.path is None:
        return Attributes(noun, options, options, in_events)
    if comes_from_events(options, data, folder):
        if plain(options.id or noun) not in (noun, plain(in_events)):
            raise InputError(f'{noun}s.id: in the events file the {noun} is "{in_events}". Use that name.')
        return Attributes(noun, options, data.events, in_events, None, event_columns)
    if data.split.test and same_file(folder / options.path, folder / data.split.test):
        raise InputError(f"{noun}s.path: attributes from the test file would leak it. Use the events file.")

    names = [options.id] if options.id else [in_events, noun]
    file = TableOptions(**options.model_dump(include=set(TableOptions.model_fields)))
    with read_table(file, folder, f"{noun}s", names) as table:
        id_name = next((name for name in names if table.find(name) is not None), names[-1])
        id_column = table.column(id_name, "id")
        ids = table.codes(id_column)
        others = [name for column, name in enumerate(table.names) if name and column != id_column]
        columns = {name: table.codes(table.column(name, "columns")) for name in others}
    if noun == "item" and data.items.fold_case:
        ids = respelled(ids, fold)
    matched = count_matches(table.source, noun, ids.values, log_ids)
    name, no_id = Path(options.path).name, int(np.sum(ids.codes < 0))
    notes = [*table.notes, f"{name} describes {matched:,} of the {len(log_ids):,} {noun}s."]
    if no_id:
        notes.append(f"Rows of {name} left out: {no_id:,} with no {noun}.")
    if repeats := len(ids.codes) - no_id - len(ids.values):
        notes.append(f"Rows of {name} that repeat an ID: {repeats:,}. The most frequent value counts.")
    return Attributes(noun, options, options, id_name, ids, columns, notes)


def count_matches(source: str, noun: Noun, theirs: Sequence[str], ours: Sequence[str]) -> int:
    """How many of a file's distinct IDs are in the events. Almost none is an error."""
    if not theirs:
        raise InputError(f"{source}: the file has no {noun} IDs. Export it again.")
    shared = set(theirs).intersection(ours)
    if len(shared) > ALMOST_NONE * min(len(theirs), len(ours)):
        return len(shared)
    lookalikes = {_loosely(text): text for text in ours if text not in shared}
    strangers = [text for text in theirs if text not in shared]
    their = next((text for text in strangers if _loosely(text) in lookalikes), strangers[0])
    our = lookalikes.get(_loosely(their)) or min(lookalikes.values())
    mend = "IDs are text, so write them alike in both files"
    if noun == "item" and fold(their) == fold(our):
        mend = "Set items.fold_case = true"
    raise InputError(
        f"{source}: only {len(shared):,} of its {len(theirs):,} {noun} IDs are in the events. "
        f'It has "{their}"; the events have "{our}". {mend}.'
    )


def _loosely(text: str) -> str:
    """Only for choosing the pair of IDs that shows what went wrong."""
    return fold(text).removesuffix(".0").lstrip("0")
