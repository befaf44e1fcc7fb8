"""Scores in a long table: one row for each user and item, in full or for each user's top items."""

from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from factors.data import Indices, Side, Training
from factors.errors import InputError
from factors.fingerprint import fingerprint
from factors.kinds.outside.finite import finite_float32
from factors.kinds.outside.matching import Match, Model, match
from factors.tables.options import TableOptions
from factors.tables.table import Table, read_table


def read_score_table(options: TableOptions, user: str, item: str, score: str, train: Training) -> Model:
    with read_table(options, train.folder, "factors.NAME", expected=[user, item, score]) as table:
        column = table.column(score, key="score")
        if not len(table):
            raise InputError(f"{table.source}: there are no rows. Write one for each user, item and score.")
        users, items = _indices(table, user, "user", train), _indices(table, item, "item", train)
        values = finite_float32(table.numbers(column), lambda row: table.cell(row, column))
        notes = table.notes

    height, width = train.matrix.shape
    rows = np.flatnonzero((users.index >= 0) & (items.index >= 0))
    pairs = users.index[rows].astype(np.int64) * width + items.index[rows]
    order = np.argsort(pairs)
    pairs = pairs[order]
    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    highest = np.maximum.reduceat(values[rows[order]], firsts)
    # Built from its parts, so that a score of 0 stays apart from a missing one.
    starts = np.searchsorted(pairs[firsts], np.arange(height + 1) * width)
    scores = csr_array((highest, pairs[firsts] % width, starts), shape=(height, width))

    summary = f"{options.label}: matched {users.summary} and {items.summary}."
    if repeats := len(pairs) - len(firsts):
        summary += f" Repeated pairs keep their highest score (rows left out: {repeats:,})."

    def score_users(block: Indices) -> csr_array:
        return scores[block]

    return Model(score_users, fingerprint(starts, scores.indices, highest), " ".join([summary, *notes]))


def _indices(table: Table, name: str, side: Side, train: Training) -> Match:
    """The log's index of each row's user or item."""
    ids = table.codes(table.column(name, key=side))
    if ids.codes.min() < 0:
        raise InputError(f"{table.place(int(ids.codes.argmin()))}: no {side}. Give one, or remove the row.")
    found = match(ids.values, side, train, Path(table.source))
    return Match(found.index[ids.codes], found.summary)
