"""A study's input files, read and checked, as arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.data import Attribute, Indices, Mask, tie_key
from factors.events.attributes import Attributes, comes_from_events, read_attributes
from factors.events.options import DataOptions
from factors.events.rows import read_rows
from factors.tables.coding import most_frequent, positions, respelled
from factors.tables.names import fold
from factors.tables.overlap import count_matches
from factors.tables.table import read_ids
from factors.tables.times import Times


@dataclass(frozen=True)
class Log:
    """Every event that counts, sorted by user, item and time. Users and items are indexed in tie order."""

    options: DataOptions
    folder: Path
    user_ids: list[str]
    item_ids: list[str]
    # One entry for each event:
    users: Indices
    items: Indices
    steps: Indices  # the time's rank in `times`; all 0 when the log has no time order
    targets: Mask
    in_test_file: Mask

    times: Times | None  # distinct and ascending
    allowed: Mask  # for each item
    spellings: dict[str, str]  # of item IDs whose case was folded
    user_attributes: Attributes
    item_attributes: Attributes
    rows_left_out: dict[str, int]
    notes: list[str]

    def item_labels(self) -> list[str]:
        """How to write each of `item_ids`."""
        return [self.spellings.get(item, item) for item in self.item_ids]

    def input_files(self) -> list[Path]:
        events, users, items = self.options.events, self.options.users, self.options.items
        test = [events.for_file(self.options.split.test)] if self.options.split.test else []
        files = [file for table in (events, users, items, *test) for file in table.files(self.folder)]
        return [*files, self.folder / items.only] if items.only else files


def read_log(options: DataOptions, folder: Path) -> Log:
    """Reads the files that `options` names, relative to `folder`."""
    from_events = any(comes_from_events(table, options, folder) for table in (options.users, options.items))
    rows = read_rows(options, folder, with_other_columns=from_events)
    user_ids, users = _in_tie_order(rows.users)
    item_ids, items = _in_tie_order(respelled(rows.items, fold) if options.items.fold_case else rows.items)

    spellings: dict[str, str] = {}
    if options.items.fold_case:
        usual = most_frequent(rows.items, items, len(item_ids))
        spellings = {item: usual.values[code] for item, code in zip(item_ids, usual.codes, strict=True)}
    allowed = np.ones(len(item_ids), dtype=bool)
    if options.items.only:
        listed = _read_only_list(options, folder / options.items.only, item_ids)
        allowed = positions(item_ids, list(listed)) >= 0
        spellings |= listed

    times, steps = None, np.zeros(len(users), dtype=np.int32)
    if rows.times:
        distinct, ranks = np.unique(rows.times.values, return_inverse=True)
        times, steps = Times(distinct, rows.times.are_dates), ranks.astype(np.int32)
    order = np.lexsort((steps, users.astype(np.int64) * len(item_ids) + items))
    columns = {name: Attribute(c.codes[order], c.values) for name, c in rows.other_columns.items()}
    user_attributes = read_attributes("user", options, folder, user_ids, columns)
    item_attributes = read_attributes("item", options, folder, item_ids, columns)
    notes = [*rows.notes, *user_attributes.notes, *item_attributes.notes]
    written = {*item_ids, *spellings, *(item_attributes.ids.values if item_attributes.ids else ())}
    if alike := len(written) - len(set(map(fold, written))):
        notes.append(
            f"Item IDs that differ from another only in case or accent coding: {alike:,}. "
            "items.fold_case joins them."
        )
    return Log(
        options=options,
        folder=folder,
        user_ids=user_ids,
        item_ids=item_ids,
        users=users[order],
        items=items[order],
        steps=steps[order],
        targets=rows.targets[order],
        in_test_file=rows.in_test_file[order],
        times=times,
        allowed=allowed,
        spellings=spellings,
        user_attributes=user_attributes,
        item_attributes=item_attributes,
        rows_left_out=rows.left_out,
        notes=notes,
    )


def _in_tie_order(column: Attribute) -> tuple[list[str], Indices]:
    order = np.argsort(np.frombuffer(b"".join(map(tie_key, column.values)), dtype=">u8"), kind="stable")
    return [column.values[n] for n in order.tolist()], np.argsort(order).astype(np.int32)[column.codes]


def _read_only_list(options: DataOptions, path: Path, item_ids: list[str]) -> dict[str, str]:
    """The listed IDs, each with its spelling in the list."""
    lines = sorted(read_ids(path, options.items.only_encoding, "items.only_encoding"), reverse=True)
    listed = {fold(line) if options.items.fold_case else line: line for line in lines}
    count_matches(str(path), "item", sorted(listed), item_ids)
    return listed
