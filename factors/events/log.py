"""A study's input files, read and checked, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Attribute, Indices, Mask, tie_key, tie_keys
from factors.events.attributes import Attributes, comes_from_events, read_attributes
from factors.events.draws import random_keys
from factors.events.holes import Holes
from factors.events.moments import place_among
from factors.events.options import DataOptions, SplitOptions
from factors.events.rows import read_rows
from factors.events.rules import rules_of_items
from factors.events.values import Values
from factors.histories import Expression
from factors.rules import ItemRules, RuleOptions
from factors.runs import run_starts
from factors.tables.coding import marked, most_frequent, positions, respelled
from factors.tables.formats import ColumnFormat
from factors.tables.names import count_folded_together, fold
from factors.tables.overlap import count_matches
from factors.tables.reading import read_ids
from factors.tables.times import Times

NEVER = np.iinfo(np.int32).max  # later than every step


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
    gains: NDArray[np.float32]  # empty unless relevance is graded
    parts: NDArray[np.int8]  # which file it is from
    values: Values

    times: Times | None  # distinct and ascending
    allowed: Mask  # for each item
    spellings: dict[str, str]  # of item IDs whose case was folded
    user_attributes: Attributes
    item_attributes: Attributes
    rows_left_out: dict[str, int]
    notes: list[str]
    columns: list[str]  # of the events' table
    formats: dict[str, ColumnFormat]  # of the time and the columns that SQL names, by their plain names
    first_dated_step: int = 0  # the steps before it are those of events whose times were false
    time_notes: Sequence[str] = ()  # those of the notes that name false times
    item_rules: ItemRules | None = None  # for each item, if [rules] read a table of the items' own
    reserved_items: Sequence[str] = ()  # that table's items that meet a quota, with or without events
    other_columns: dict[str, Attribute] = field(default_factory=dict)  # of the events, if they were asked for

    def item_labels(self, item_ids: list[str]) -> list[str]:
        """How outputs spell each of the IDs, which differs where their case was folded."""
        return [self.spellings.get(item, item) for item in item_ids] if self.spellings else item_ids

    @cached_property
    def seconds(self) -> NDArray[np.float64] | None:
        """Each step's time since 1970; None unless the times are dates or epoch values."""
        ticks = self.times and self.times.ticks
        return self.times.values / ticks if self.times and ticks else None

    @property
    def period(self) -> tuple[float, float] | None:
        """The first and the last time that is not false, in seconds since 1970; None with no calendar."""
        if self.seconds is None:
            return None
        return float(self.seconds[self.first_dated_step]), float(self.seconds[-1])

    @cached_property
    def holes(self) -> Holes:
        """The stretches in which events are missing. The log must have a calendar."""
        assert self.seconds is not None
        dated = slice(self.first_dated_step, None)
        return Holes.among(self.seconds[dated].repeat(self.events_at_steps[dated]))

    @cached_property
    def events_at_steps(self) -> NDArray[np.intp]:
        """How many events each step has."""
        return np.bincount(self.steps)

    @cached_property
    def span(self) -> float:
        """The period in seconds, less any pause that takes over a quarter of it; 0 with no calendar."""
        if self.seconds is None:
            return 0.0
        dated = self.seconds[self.first_dated_step :]
        whole, pauses = float(dated[-1] - dated[0]), np.diff(dated)
        # In a log of a few distinct times, every pause is long, and none is a hole.
        is_hole = (pauses > whole / 4) & (len(pauses) > 10)
        return whole - float(pauses[is_hole].sum())

    @cached_property
    def starts_pair(self) -> Mask:
        """Marks the first event of each user-item pair."""
        return run_starts(self.users, self.items)

    @cached_property
    def pairs(self) -> Indices:
        """Each event's user-item pair, numbered in order."""
        return np.cumsum(self.starts_pair, dtype=np.int32) - np.int32(1)

    @cached_property
    def user_starts(self) -> NDArray[np.intp]:
        """Where each user's events start, with shape (users,). Every user has one."""
        return np.flatnonzero(run_starts(self.users))

    @cached_property
    def first_steps(self) -> Indices:
        """The step of each user's first event, with shape (users,)."""
        return np.minimum.reduceat(self.steps, self.user_starts)

    @property
    def excluding(self) -> Mask:
        """The events that rule their item out for the user."""
        exclude_seen = self.options.split.exclude_seen
        return (
            self.values[exclude_seen]
            if isinstance(exclude_seen, str)
            else np.full(len(self.users), exclude_seen)
        )

    @cached_property
    def has_sequences(self) -> bool:
        """Whether any user has events at two different times."""
        return bool(np.any(~run_starts(self.users) & run_starts(self.steps)))

    @property
    def may_be_held_out(self) -> Mask:
        """Marks the events that count as hits, and whose item may be recommended."""
        return self.targets if self.allowed.all() else self.targets & self.allowed[self.items]

    def earliest_in_pair(self, moments: Indices, events: Mask) -> Indices:
        """For each event, the first of the `moments` of the given events in its pair, or NEVER."""
        if not events.any():
            return np.full(len(events), NEVER, np.int32)
        firsts = np.flatnonzero(self.starts_pair)
        return np.minimum.reduceat(np.where(events, moments, np.int32(NEVER)), firsts)[self.pairs]

    def in_pair_with(self, events: Mask) -> Mask:
        """Marks every event whose user-item pair has one of the given events."""
        if not events.any():
            return np.zeros(len(events), bool)
        return marked(self.pairs[events], self.pairs[-1] + 1)[self.pairs]

    def place_moment(self, written: object, key: str) -> tuple[int, float | None]:
        """Places a moment that the study gives under `key` among the log's times, as `place_among` does."""
        assert self.times is not None
        return place_among(self.times, written, self.options.events.time_format, key)

    def count_for_users(self, events: Mask) -> NDArray[np.intp]:
        """How many of the given events each user has."""
        return np.add.reduceat(events, self.user_starts, dtype=np.int32).astype(np.intp)

    def events_of_users(self, users: Mask) -> Mask:
        """Marks all events of the users that `users`, of shape (users,), marks."""
        return users.repeat(np.diff(self.user_starts, append=len(self.users)))

    def draw_keys(self, users: Indices) -> NDArray[np.uint64]:
        """The random key by which each of these users is drawn. Many windows ask, so each is made once."""
        keys, is_made = self._draw_keys
        new = np.flatnonzero(marked(users, len(keys)) & ~is_made)
        keys[new] = random_keys([self.user_ids[n] for n in new.tolist()], self.options.split.seed, "draw")
        is_made[new] = True
        return keys[users]

    @cached_property
    def _draw_keys(self) -> tuple[NDArray[np.uint64], Mask]:
        return np.zeros(len(self.user_ids), np.uint64), np.zeros(len(self.user_ids), bool)

    def latest_rows(self, events: Mask) -> NDArray[np.intp]:
        """The latest of the given events for each user-item pair, sorted by user and item."""
        rows = np.flatnonzero(events)
        return rows[np.roll(run_starts(self.pairs[rows]), -1)]


def read_log(
    options: DataOptions,
    folder: Path,
    expressions: Sequence[Expression] = (),
    *,
    with_other_columns: bool = False,
) -> Log:
    """Reads the files that `options` names, relative to `folder`, and works out the factors' SQL."""
    from_events = any(comes_from_events(table, options, folder) for table in (options.users, options.items))
    rows = read_rows(options, folder, expressions, with_other_columns=with_other_columns or from_events)
    user_ids, users = _in_tie_order(rows.users)
    item_ids, items = _in_tie_order(respelled(rows.items, fold) if options.items.fold_case else rows.items)

    spellings: dict[str, str] = {}
    if options.items.fold_case:
        usual = most_frequent(rows.items, items, len(item_ids))
        spellings = {item: usual.values[code] for item, code in zip(item_ids, usual.codes, strict=True)}

    times, steps = rows.times.ranked if rows.times else (None, np.zeros(len(users), dtype=np.int32))
    order = _in_order(users.astype(np.int64) * len(item_ids) + items, steps, list(rows.values.values()))
    columns = {name: Attribute(c.codes[order], c.values) for name, c in rows.other_columns.items()}
    user_attributes = read_attributes("user", options, folder, user_ids, columns)
    item_attributes = read_attributes("item", options, folder, item_ids, columns)
    with_events, item_rules, reserved = item_ids, None, list[str]()
    if options.rules and item_attributes.listed:
        ruled_ids = list(dict.fromkeys([*item_attributes.listed, *item_ids]))
        item_rules, reserved = _rules_from_table(options.rules, item_attributes, ruled_ids)
    if joining := item_attributes.listed if options.items.include_new else reserved:
        item_ids = sorted({*item_ids, *joining}, key=tie_key)
        items = positions(with_events, item_ids)[items]
    allowed = np.ones(len(item_ids), dtype=bool)
    if options.items.only:
        listed = _read_only_list(options, folder / options.items.only, item_ids)
        allowed = positions(item_ids, list(listed)) >= 0
        spellings |= listed
    notes = [*rows.notes, *rows.time_notes, *user_attributes.notes, *item_attributes.notes]
    notes += _notes_on_unused_keys(options.split)
    if alike := count_folded_together([*item_ids, *spellings, *item_attributes.listed]):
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
        gains=rows.gains[order] if len(rows.gains) else rows.gains,
        parts=rows.parts[order],
        values={sql: column[order] for sql, column in rows.values.items()},
        times=times,
        allowed=allowed,
        spellings=spellings,
        user_attributes=user_attributes,
        item_attributes=item_attributes,
        rows_left_out=rows.left_out,
        notes=notes,
        columns=rows.columns,
        formats=rows.formats,
        first_dated_step=int(steps[rows.undated].max(initial=-1)) + 1,
        time_notes=rows.time_notes,
        item_rules=item_rules and item_rules.of(positions(item_ids, ruled_ids)),
        reserved_items=reserved,
        other_columns=columns if with_other_columns else {},
    )


def _rules_from_table(options: RuleOptions, table: Attributes, ids: list[str]) -> tuple[ItemRules, list[str]]:
    """The rules for these IDs, which start with the table's, and those of the table's that meet a quota."""
    rules = rules_of_items(options, table, ids, table.of(ids, np.empty(0, np.int32)))
    return rules, [ids[n] for n in np.flatnonzero(rules.meets[:, : len(table.listed)].any(axis=0)).tolist()]


def _notes_on_unused_keys(split: SplitOptions) -> list[str]:
    """Stored studies may have these keys, so they are named and not refused."""
    kind = "forward" if split.window or split.test_from is not None else split.kind
    if kind in (None, "last", "random"):
        return []
    return [
        f'split.{key} has no effect: it is for "last" and "random", and the split is "{kind}". Remove it.'
        for key in ("n", "min_items")
        if key in split.model_fields_set
    ]


def _in_tie_order(column: Attribute) -> tuple[list[str], Indices]:
    """The distinct IDs sorted by `tie_key`, and each row's place among them."""
    order = np.argsort(tie_keys(column.values), kind="stable")
    # These are new strings, which lie in memory in this order. Any pass over a million is then much quicker.
    ids = np.array(column.values, np.dtypes.StringDType())[order].tolist()
    return ids, np.argsort(order).astype(np.int32)[column.codes]


def _in_order(pairs: NDArray[np.int64], steps: Indices, values: list[NDArray[Any]]) -> NDArray[np.intp]:
    """Sorts events by pair, time and values, so that the order of the file changes no fingerprint."""
    n_steps = int(steps.max()) + 1
    if int(pairs.max() + 1) * n_steps >= 1 << 63:
        pairs = np.unique(pairs, return_inverse=True)[1]
    keys = pairs * n_steps + steps
    order = np.argsort(keys)
    if values:
        firsts = run_starts(keys[order])
        tied = order[places := np.flatnonzero(~(firsts & np.roll(firsts, -1)))]
        order[places] = tied[np.lexsort((*(column[tied] for column in values), keys[tied]))]
    return order


def _read_only_list(options: DataOptions, path: Path, item_ids: list[str]) -> dict[str, str]:
    """The listed IDs, each with its spelling in the list."""
    lines = sorted(read_ids(path, options.items.only_encoding, "items.only_encoding"), reverse=True)
    listed = {fold(line) if options.items.fold_case else line: line for line in lines}
    count_matches(str(path), "item", sorted(listed), item_ids)
    return listed
