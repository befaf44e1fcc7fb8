"""Finds an order for a log that has repeats but no times.

A random split hides all of a user's events with an item at once, so it can't predict a repeat. A split by
order can, and any order will do in which a user's repeats are spread among their other events.
"""

from typing import Any

import numpy as np

from factors.events.options import EventsOptions
from factors.runs import run_starts
from factors.tables.expressions import condition
from factors.tables.names import has_word
from factors.tables.table import Table
from tuner.proposal import names, values
from tuner.proposal.feedback import all_of
from tuner.proposal.problem import MANY_REPEATS

NO_TIME = "Found no time column. Name one with --time, or add --ordered if rows are in time order."


def order_for_repeats(table: Table, events: EventsOptions, goal: str | None) -> tuple[dict[str, Any], str]:
    """Returns the keys of [events] that give the log an order, if its repeats need one, and the finding.

    `goal` is the condition for the kinds of event to predict. A view before a purchase is no repeat.
    """
    ids = [table.column(events.user, "user"), table.column(events.item, "item")]
    users, items = (table.codes(column).codes for column in ids)
    kept = (users >= 0) & (items >= 0)
    if counted := all_of(events.where, goal):
        kept &= condition(table, counted, "events.where", ids)
    if "ordered" in events.model_fields_set or not kept.any():
        return {}, NO_TIME
    users, items = users[kept], items[kept]
    _, counts = np.unique(users.astype(np.int64) * (items.max() + 1) + items, return_counts=True)
    repeats = len(users) - len(counts)
    # Exports that overlap hold some rows twice, whereas real habits bring some items back more often.
    if repeats < MANY_REPEATS * len(users) or counts.max() <= 2 or np.gcd.reduce(counts) > 1:
        return {}, NO_TIME

    start = f"Found no time column, but {repeats / len(users):.0%} of the events repeat a user's item"
    if name := _order_column(table, *ids):
        return {"time": name}, f'{start}. So "{name}" gives the order. Name a better column with --time.'
    by_user = np.argsort(users, kind="stable")
    adjacent_repeats = np.sum(~run_starts(users[by_user], items[by_user]))
    if adjacent_repeats >= 0.95 * repeats:
        return {}, (
            f"{start}. The rows seem to be sorted by item, so they give no order, and repeats can't be "
            "predicted without one. Export the log with its times, or add --ordered if it is in time order."
        )
    return {"ordered": True}, (
        f"{start}. Predicting those needs an order, so the study takes that of the rows: ordered = true. "
        "If they are not in time order, name a column with --time."
    )


def _order_column(table: Table, user: int, item: int) -> str | None:
    """Finds a column that numbers each user's orders, or else one of the orders' IDs."""
    free = {name: n for n, name in enumerate(table.names) if n not in (user, item)}
    counters = [name for name in free if has_word(name, names.NUMBER_WORDS)]
    order_ids = [name for name in free if names.is_named(name, names.ORDER_ID_COLUMNS)]
    for name in counters + order_ids:
        if values.are_whole_numbers(table, free[name]) and (
            name in order_ids or _counts_orders(table, free[name], user, item)
        ):
            return name
    return None


def _counts_orders(table: Table, column: int, user: int, item: int) -> bool:
    """Whether each user's values count up from 0 or 1, and an item comes once under each.

    The number of a line within its order counts up too, but an item comes again under the same one.
    """
    number = f"{table.text(column)}::BIGINT"
    ((counts_up, of_rows_distinct),) = table.connection.sql(
        f"""SELECT avg(counts_up::INTEGER), sum(pairs) / sum(rows) FROM (
                SELECT min({number}) IN (0, 1) AND max({number}) <= count(DISTINCT {number}) AS counts_up,
                       count(DISTINCT ({number}, c{item})) AS pairs, count(*) AS rows
                FROM cells GROUP BY c{user})"""
    ).fetchall()
    return bool(counts_up >= 0.9 and of_rows_distinct >= 0.98)
