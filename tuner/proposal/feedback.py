"""Finds the columns that tell one event from another: its kind, its rating and its amount."""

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
from factors.tables.sql import literal
from factors.tables.table import Table
from tuner.proposal import names
from tuner.proposal.ratings import find_scale
from tuner.proposal.values import distinct, has_few_values, in_sql, is_unnamed, may_be_categories, sample

MOST_KINDS = 20
RARE_KIND = 0.002  # of the events


@dataclass
class Feedback:
    """What the other columns say about each event, as SQL for the study, with the reasons for the user."""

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
    """Joins the conditions that are given with AND."""
    given = list(filter(None, conditions))
    if len(given) > 1:
        return " AND ".join(f"({sql})" for sql in given)
    return given[0] if given else None


def find_feedback(table: Table, events: EventsOptions) -> Feedback:
    """Looks at the columns besides the user, the item and the time, in the rows that `where` keeps."""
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
    """The columns that have no role yet. `kept`, of shape (rows,), marks the rows that count."""

    table: Table
    free: list[int]
    kept: Mask

    def named(self, pattern: str) -> list[int]:
        return [column for column in self.free if names.is_named(self.table.names[column], pattern)]

    def with_few_values(self, columns: list[int]) -> list[int]:
        """Keeps the columns that have from two to MOST_KINDS values."""
        table = self.table
        return [n for n in columns if has_few_values(table, n, MOST_KINDS) and distinct(table, n) >= 2]

    def numbers(self, columns: list[int]) -> Iterator[tuple[int, str, NDArray[np.float64]]]:
        """Yields each column that holds several numbers, its SQL, and its values in the kept rows, or NaN."""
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
    """Makes the kinds of event that mean the most the goal, and keeps the others as evidence."""
    table, named = columns.table, columns.named(names.KIND_COLUMNS)
    cells_of = sample(table)
    others = [n for n in columns.free if n not in named and may_be_categories(cells_of[n], MOST_KINDS)]
    for column in columns.with_few_values(named + others):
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
            found.goal = f"{name} IN ({listed})" if len(goals) > 1 else f"{name} = {listed}"
            found.reasons.append(
                f'"{table.names[column]}" holds kinds of event ({", ".join(kinds)}), of which '
                f"{' or '.join(goals)} {why}."
            )
        found.kinds = {kind: f"{name} = {literal(kind)}" for kind in wanted if kind not in goals}
        columns.free.remove(column)
        return


def _read_ratings(columns: _Columns, found: Feedback) -> None:
    """Makes the high ratings the hits, and offers the rating as a weight."""
    table, named = columns.table, columns.named(names.RATING_COLUMNS)
    unnamed = columns.with_few_values(columns.free) if is_unnamed(table) else []
    for column, sql, values in columns.numbers([*named, *unnamed]):
        if not (scale := find_scale(values, column in named)):
            continue
        least = scale.least_hit
        unrated = [f"{sql} = {code:g}" for code in scale.unrated]
        if np.isnan(values).any():
            unrated.insert(0, f"{sql} IS NULL")
        if least > scale.lowest:
            bound = f">= {least:g}" if float(f"{least:g}") == least else f"> {scale.threshold:g}"
            found.liked = " OR ".join([f"{sql} {bound}", *unrated])
            strays = ", ".join(f"{stray:g}" for stray in scale.strays[:5])
            found.reasons.append(
                f'"{table.names[column]}" holds ratings from {scale.lowest:g} to {scale.top:g}'
                + (f" (and a few strays: {strays})" if strays else "")
                + ", and a low one is no hit."
            )
        weight = f"greatest({sql}, 0)" if min([scale.lowest, *scale.strays]) < 0 else sql
        if max(scale.strays, default=0) > scale.top:
            weight = f"least({weight}, {scale.top:g})"
        if unrated:
            weight = f"CASE WHEN {' OR '.join(unrated)} THEN {least:g} ELSE {weight} END"
        found.weight = weight
        columns.free.remove(column)
        return


def _read_amounts(columns: _Columns, found: Feedback) -> None:
    """Offers a quantity or a duration as a weight, and takes negative quantities for returns."""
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
