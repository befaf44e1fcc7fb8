"""Scores in a table: a row for each user and item, in full or for each user's top items, or for each item."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Attribute, Indices, Mask, Side, Training
from factors.errors import InputError
from factors.fingerprint import fingerprint
from factors.kinds.outside.finite import as_float32, rankable, refuse_unrankable, ruled_out_pairs
from factors.kinds.outside.masks import without_masks
from factors.kinds.outside.matching import AlignedScores, Match, file_stamps, match
from factors.kinds.outside.survey import Survey, survey_block, survey_rows
from factors.tables.names import places_of
from factors.tables.numbers import read_numbers
from factors.tables.options import TableOptions
from factors.tables.reading import read_table
from factors.tables.table import Table

USER = "user"  # a table without a column of this default name has one number an item


@dataclass(frozen=True)
class Cells:
    """The IDs and numbers of a table, kept for all the factors and folds that use it."""

    source: str
    users: Attribute | None
    items: Attribute
    names: list[str]
    numbers: dict[int, NDArray[np.float32]]  # by column
    notes: list[str]

    def column(self, name: str) -> NDArray[np.float32] | None:
        places = places_of(name, self.names)
        return self.numbers.get(places[0]) if len(places) == 1 else None


# Each file's latest reading, with a stamp of all that went into it.
_readings: dict[tuple[Path, str, str], tuple[str, Cells]] = {}


def read_score_table(
    options: TableOptions, user: str, item: str, score: str, missing: Sequence[float], train: Training
) -> AlignedScores:
    """`user`, `item` and `score` name the columns. A file is read again only after it has changed."""

    def opened() -> Table:
        return read_table(options, train.folder, "factors.NAME", expected=[item, score], likely=[user])

    slot = (train.folder / options.label).absolute(), user, item
    stamp = fingerprint(file_stamps(options.files(train.folder)), options.model_dump())
    kept_stamp, cells = _readings.get(slot, (None, None))
    if cells is None or kept_stamp != stamp or cells.column(score) is None:
        with opened() as table:
            cells = _cells(table, user, item, score, every_number=options.data is None)
        if options.data is None:
            _readings[slot] = stamp, cells
    values = cells.column(score)
    assert values is not None
    if missing:  # now, or such a number could win as a repeated pair's highest score
        values = without_masks(values, missing)

    def refuse_at(counted: Mask) -> None:
        if not values[counted].max(initial=0) < np.inf:
            with opened() as table:  # only the table can name the line
                column = table.column(score, key="score")
                refuse_unrankable(read_numbers(table, column), counted, lambda row: table.cell(row, column))

    lined_up = _of_items if cells.users is None else _of_pairs
    return lined_up(cells, values, options.label, train, refuse_at)


def _cells(table: Table, user: str, item: str, score: str, *, every_number: bool) -> Cells:
    column = table.column(score, key="score")
    if not len(table):
        raise InputError(f"{table.source}: there are no rows. Write one for each user, item and score.")
    users = None if user == USER and table.find(user) is None else _ids(table, user, "user")
    items = _ids(table, item, "item")
    if users is None and len(items.values) < len(items.codes):
        raise InputError(
            f'{table.source}: the item "{items.values[np.bincount(items.codes).argmax()]}" has several rows, '
            f'and there is no column "{user}". Found {", ".join(table.names)[:500]}. '
            f"Set {table.section}.user, or give each item one row."
        )
    numbers = {column: as_float32(read_numbers(table, column))}
    if every_number:  # other factors may want them
        for other in set(range(len(table.names))) - {column, table.find(user), table.find(item)}:
            with suppress(InputError):
                numbers[other] = as_float32(read_numbers(table, other))
    return Cells(table.source, users, items, table.names, numbers, table.notes)


def _ids(table: Table, name: str, side: Side) -> Attribute:
    column = table.column(name, key=side)
    ids = table.check_ids(column, side, table.codes(column))
    if ids.codes.min() < 0:
        raise InputError(f"{table.place(int(ids.codes.argmin()))}: no {side}. Give one, or remove the row.")
    return ids


def _indices(ids: Attribute, side: Side, train: Training, source: str) -> Match:
    """The log's index of each row's user or item."""
    found = match(ids.values, side, train, Path(source))
    return Match(found.index[ids.codes], found.summary)


def _of_items(
    cells: Cells, values: NDArray[np.float32], label: str, train: Training, refuse_at: Callable[[Mask], None]
) -> AlignedScores:
    """For a table with one number an item. `refuse_at` raises if one of the rows marked can't be ranked."""
    items = _indices(cells.items, "item", train, cells.source)
    known = items.index >= 0
    refuse_at(known & train.allowed[items.index])
    numbers = np.full(len(train.item_ids), -np.inf, np.float32)
    np.maximum.at(numbers, items.index[known], rankable(values[known]))  # IDs may fold into one
    found = survey_block(numbers[None], train.allowed[None], ())
    masks = found.masks + int(np.isneginf(values[known]).sum())
    survey = Survey(masks=masks, possible_placeholders=found.possible_placeholders)
    summary = " ".join([f"{label}: one number an item; matched {items.summary}.", *cells.notes])
    return AlignedScores({"numbers": numbers}, fingerprint(numbers), summary, survey)


def _of_pairs(
    cells: Cells, values: NDArray[np.float32], label: str, train: Training, refuse_at: Callable[[Mask], None]
) -> AlignedScores:
    """For a table of users and items. It gives a sparse matrix, with an empty last row for strangers."""
    assert cells.users is not None
    users = _indices(cells.users, "user", train, cells.source)
    items = _indices(cells.items, "item", train, cells.source)
    height, width = train.matrix.shape
    rows = np.flatnonzero((users.index >= 0) & (items.index >= 0))
    pairs = users.index[rows].astype(np.int64) * width + items.index[rows]
    order = np.argsort(pairs)
    rows, pairs = rows[order], pairs[order]
    ruled_out = ruled_out_pairs(train.histories)
    at_candidate = np.zeros(len(values), np.bool_)
    at_candidate[rows] = np.append(ruled_out, -1)[ruled_out.searchsorted(pairs)] != pairs
    at_candidate &= train.allowed[items.index]
    refuse_at(at_candidate)

    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    highest = np.maximum.reduceat(rankable(values[rows]), firsts)
    # Built from its parts, so that a score of 0 stays apart from a missing one.
    starts = np.searchsorted(pairs[firsts], np.arange(height + 2) * width)
    columns: Indices = items.index[rows[firsts]]
    scores = csr_array((highest, columns, starts), shape=(height + 1, width))

    lost = np.bincount(ruled_out[train.allowed[ruled_out % width]] // width, minlength=height)
    survey = survey_rows(highest, at_candidate[rows[firsts]], starts, train.allowed.sum() - lost, ())
    summary = f"{label}: matched {users.summary} and {items.summary}."
    if repeats := len(pairs) - len(firsts):
        summary += f" Repeated pairs keep their highest score (rows left out: {repeats:,})."
    return AlignedScores(
        {"table": scores},
        fingerprint(starts[:-1], columns, highest),
        " ".join([summary, *cells.notes]),
        survey.plus(Survey(masks=int(np.isneginf(values[rows]).sum()))),
    )
