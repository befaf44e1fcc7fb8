"""Finds the columns that tell one event from another: its kind, its rating and its amount."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.errors import InputError
from factors.events.options import EventsOptions
from factors.histories import Expression
from factors.tables.expressions import condition, evaluate
from factors.tables.names import plain
from factors.tables.sql import literal
from factors.tables.table import Table
from tuner.proposal import names
from tuner.proposal.values import RATING_STEPS, distinct, in_sql, is_unnamed

MOST_KINDS = 20
RARE_KIND = 0.002  # of the events
FEW_HIGH = 0.05  # of the events
LIKED = 0.6  # of the top rating, which a hit exceeds: 4 of 5 stars, or 7 of 10


@dataclass
class Feedback:
    """SQL on the events, and what to tell the user about it."""

    goal: str | None = None  # a condition: the kinds of event worth predicting
    liked: str | None = None  # a condition: the ratings that are hits
    no_returns: str | None = None  # a condition: the rows that count at all
    weight: str | None = None
    kinds: dict[str, str] = field(default_factory=dict)  # conditions for the other kinds, commonest first
    reasons: list[str] = field(default_factory=list)  # for `targets`

    @property
    def targets(self) -> str | None:
        return all_of(self.goal, self.liked)

    def expressions(self) -> list[Expression]:
        conditions = filter(None, [self.goal, self.liked, *self.kinds.values()])
        weights = [Expression("event_weight", self.weight, False)] if self.weight else []
        return [Expression("where", sql, True) for sql in conditions] + weights


def all_of(*conditions: str | None) -> str | None:
    given = list(filter(None, conditions))
    return " AND ".join(f"({sql})" for sql in given) if given[1:] else next(iter(given), None)


def find_feedback(table: Table, events: EventsOptions) -> Feedback:
    ids = [table.column(events.user, "user"), table.column(events.item, "item")]
    time = table.find(events.time) if events.time else None
    kept = table.array(" AND ".join(f"c{column} IS NOT NULL" for column in ids))
    if events.where:
        kept = kept & condition(table, events.where, "events.where", ids, time)
    free = [
        column
        for column, name in enumerate(table.names)
        if name and column not in (*ids, time) and table.names.count(name) == 1
    ]
    found = Feedback()
    if kept.any():
        columns = _Columns(table, free, kept)
        _read_kinds(columns, found)
        _read_ratings(columns, found)
        _read_amounts(columns, found)
    if found.goal and found.liked and not condition(table, found.targets or "", "", ids, time)[kept].any():
        found.liked = None  # the ratings belong to other kinds of event
        found.reasons.pop()
    return found


@dataclass(frozen=True)
class _Columns:
    """Those that have no role yet, in the rows that count."""

    table: Table
    free: list[int]
    kept: Mask

    def named(self, pattern: str) -> list[int]:
        return [column for column in self.free if re.fullmatch(pattern, plain(self.table.names[column]))]

    def with_few_values(self, most: int) -> list[int]:
        """Judged by the first rows before all are counted, which spares a large log most of the work."""
        head = "SELECT count(DISTINCT c{}) FROM (FROM cells LIMIT 10000)"
        few = [n for n in self.free if self.table.connection.sql(head.format(n)).fetchall()[0][0] <= most]
        return [column for column in few if 2 <= distinct(self.table, column) <= most]

    def numbers(self, columns: list[int]) -> Iterator[tuple[int, str, NDArray[np.float64]]]:
        """Each column that holds several numbers, with the SQL that reads it so. Other cells are NaN."""
        for column in columns:
            name = in_sql(self.table, column)
            for sql in (name, f"try_cast({name} AS DOUBLE)"):
                with suppress(InputError):
                    if (cells := evaluate(self.table, sql, "", ())).dtype.kind in "iuf":
                        values = np.ma.filled(cells[self.kept].astype(np.float64), np.nan)
                        known = values[~np.isnan(values)]
                        if len(known) and -np.inf < known.min() < known.max() < np.inf:
                            yield column, sql, values
                        break


def _read_kinds(columns: _Columns, found: Feedback) -> None:
    table, named = columns.table, columns.named(names.KIND_COLUMNS)
    for column in sorted(columns.with_few_values(MOST_KINDS), key=lambda column: column not in named):
        cells = table.codes(column)
        counts = np.bincount(cells.codes[columns.kept] + 1, minlength=len(cells.values) + 1)[1:]
        kinds = [cells.values[n] for n in np.argsort(-counts, kind="stable") if counts[n]]
        strengths = {kind: names.strength_of(kind) for kind in kinds}
        known = [kind for kind in kinds if strengths[kind] is not None]
        # Under another name, such as "category", a word or two may look like events by chance.
        if len(kinds) < 2 or not (column in named or 2 * len(known) > len(kinds)):
            continue
        common = {cells.values[n] for n in np.flatnonzero(counts >= RARE_KIND * counts.sum())}
        wanted = [kind for kind in kinds if kind in common and strengths[kind] != names.UNWANTED]
        if not wanted:
            continue
        name = in_sql(table, column)
        if evaluate(table, name, "", ()).dtype.kind != "O":
            name += "::VARCHAR"
            if not set(kinds) <= set(evaluate(table, name, "", ()).tolist()):
                continue  # SQL spells them otherwise, so they are no codes
        if best := max(strengths[kind] or 0 for kind in wanted):
            goals, why = [kind for kind in wanted if strengths[kind] == best], "means the most"
        elif len(wanted) > 1 and not set(wanted) & set(known):
            goals, why = wanted[-1:], "is the rarest, and so may mean the most"
        else:
            goals, why = wanted, "is not a refusal"
        if len(goals) < len(kinds) and (best or goals != wanted or set(wanted) < common):
            listed = ", ".join(map(literal, goals))
            found.goal = f"{name} IN ({listed})" if goals[1:] else f"{name} = {listed}"
            found.reasons.append(
                f'"{table.names[column]}" holds kinds of event ({", ".join(kinds)}), of which '
                f"{' or '.join(goals)} {why}."
            )
        found.kinds = {kind: f"{name} = {literal(kind)}" for kind in wanted if kind not in goals}
        columns.free.remove(column)
        return


def _read_ratings(columns: _Columns, found: Feedback) -> None:
    table, named = columns.table, columns.named(names.RATING_COLUMNS)
    unnamed = columns.with_few_values(RATING_STEPS) if is_unnamed(table) else []
    for column, sql, values in columns.numbers([*named, *unnamed]):
        steps, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        lowest, top = steps[0], steps[-1]
        if column not in named and (top > 10 or len(steps) < 3 or counts.argmax() == 0):
            continue  # counts and codes are mostly at their lowest, and ratings are not
        if top <= 0 or (len(steps) > RATING_STEPS and np.mean(values > LIKED * top) < FEW_HIGH):
            continue  # a long tail, as of counts
        # Some logs write 0 or -1 for an event that has no rating, and then that is no step of the scale.
        has_code = lowest in (0, -1) and top >= 5 and counts[0] > counts[1] + counts[2:3].sum()
        is_signed = lowest <= -top / 2
        least = steps[steps > (0 if is_signed else LIKED * top)][0]
        unrated = [f"{sql} IS NULL"] * bool(np.isnan(values).any())
        unrated += [f"{sql} = {lowest:g}"] * bool(has_code and not is_signed)
        if least > lowest:
            bound = (
                f">= {least:g}" if float(f"{least:g}") == least else f"> {0 if is_signed else LIKED * top:g}"
            )
            found.liked = " OR ".join([f"{sql} {bound}", *unrated])
            found.reasons.append(
                f'"{table.names[column]}" holds ratings from {lowest:g} to {top:g}, and a low one is no hit.'
            )
        weight = f"greatest({sql}, 0)" if lowest < 0 else sql
        if unrated:
            weight = f"CASE WHEN {' OR '.join(unrated)} THEN {least:g} ELSE {weight} END"
        found.weight = weight
        columns.free.remove(column)
        return


def _read_amounts(columns: _Columns, found: Feedback) -> None:
    quantities = columns.named(names.QUANTITY_COLUMNS)
    others = columns.named(f"{names.AMOUNT_COLUMNS}|{names.RATING_COLUMNS}")
    for column, sql, values in columns.numbers([*quantities, *others]):
        has_gaps, is_negative = np.isnan(values).any(), values < 0
        if column in quantities and 0 < is_negative.mean() < 0.5 and not found.goal:
            found.no_returns = f"{sql} > 0" + (f" OR {sql} IS NULL" if has_gaps else "")
        elif is_negative.any():
            sql = f"greatest({sql}, 0)"
        found.weight = found.weight or f"ln(1 + {f'coalesce({sql}, 1)' if has_gaps else sql})"
        return
