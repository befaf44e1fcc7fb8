"""Conditions, weights and gains: the user's SQL, worked out for each event."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.errors import InputError
from factors.histories import Expression
from factors.tables.expressions import condition, evaluate, stray_text
from factors.tables.table import Table

Values = dict[str, NDArray[Any]]  # by SQL: booleans or float32


def event_values(
    table: Table, expressions: Sequence[Expression], kept: Mask, ids: Collection[int], time: int | None
) -> Values:
    """Each expression's value for the kept rows. A weight must be finite and not negative."""
    conditions = {e.sql: e.key for e in expressions if e.is_condition}
    values = {sql: condition(table, sql, key, ids, time) for sql, key in conditions.items()}
    for key, sql, is_condition, where, *_ in expressions:
        if is_condition:
            continue
        if sql in conditions:
            raise InputError(f'{key}: "{sql}" is a condition. Write it as a number: "({sql})::INTEGER".')
        weights = row_numbers(table, sql, key, ids, time)
        usable = (weights >= 0) & (weights < np.inf)
        if (wrong := ~usable & kept & values.get(where or "", True)).any():
            row = int(wrong.argmax())
            found = "no number" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise InputError(
                f'{key}: "{sql}" gives {found} at {table.place(row)}. It must be finite and not negative: '
                "use greatest(..., 0) or coalesce(..., 0), or leave such events out with a condition."
            )
        values[sql] = np.where(usable, weights, np.float32(0))
    return {sql: column[kept] for sql, column in values.items()}


def plain_values(expressions: Sequence[Expression], count: int) -> Values:
    """For events that lack the columns: they meet every condition, and weigh 1."""
    return {e.sql: np.ones(count, bool if e.is_condition else np.float32) for e in expressions}


def row_numbers(
    table: Table, sql: str, key: str, ids: Collection[int], time: int | None
) -> NDArray[np.float32]:
    """A numeric expression's value in each row of the table, with NaN where it has none."""
    try:
        found = evaluate(table, sql, key, ids, time)
    except InputError as error:
        try:  # a logarithm may fail only in rows that don't count
            found = evaluate(table, f"try({sql}\n)", key, ids, time)
        except InputError:
            raise error from None
    if found.dtype.kind not in "biuf":
        advice = stray_text(table, sql, ids) or 'Write one, such as "ln(1 + quantity)".'
        quoted = sql if sql.startswith('"') else f'"{sql}"'
        raise InputError(f"{key}: {quoted} is not a number. {advice}")
    with np.errstate(over="ignore"):
        return np.asarray(np.ma.filled(found.astype(np.float32), np.nan))
