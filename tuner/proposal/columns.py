"""Guesses how to read a log, and which of its columns hold the user, the item and the time."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from factors.errors import InputError
from factors.events.options import EventsOptions
from factors.tables.delimited import StrayQuoteError
from factors.tables.options import OptionalTable
from factors.tables.sql import identifier, literal
from factors.tables.table import Table, read_table
from factors.tables.times import is_dated
from tuner.proposal import values
from tuner.proposal.feedback import Feedback, all_of, find_feedback
from tuner.proposal.names import LIKELY_NAMES, named_like, unknown_ids
from tuner.proposal.values import RATING_STEPS

Form = TypeVar("Form", bound=OptionalTable)

ROLES = ["user", "item", "time"]
FEW_VALUES = 20  # a column with no more values is taken for the item only if no other can be


def find_columns(options: EventsOptions) -> tuple[EventsOptions, Feedback, list[str]]:
    """The options with all that they left open filled in, what the other columns tell, and the findings."""
    given = {role: getattr(options, role) for role in ROLES if role in options.model_fields_set}
    asked, findings = options, []
    options, table = open_table(options, "events", list(given.values()))
    if options.quoted != asked.quoted:
        findings.append("The file's quotes don't enclose cells, so they are read as plain characters.")
    if options.columns != asked.columns:
        findings.append("The file has no header, so check the columns: they were told by their values.")
    with table:
        roles = _find_roles(table, given, options.ordered)
        findings += [
            f'The {role} is "{table.names[roles[role]]}": {values.examples(table, roles[role])}'
            for role in ROLES
            if role in roles
        ]
        conditions = []
        for role in ("user", "item"):
            for text, share in values.placeholders(table, roles[role]).items():
                conditions.append(f"{identifier(table.names[roles[role]])} <> {literal(text)}")
                findings.append(
                    f'The {role} "{text}" has {share:.0%} of the rows and seems to mean "unknown", '
                    "so `where` leaves it out."
                )
        found = {role: table.names[column] for role, column in roles.items()}
        options = options.model_copy(update=found | {"where": all_of(*conditions, asked.where)})
        feedback = find_feedback(table, options)
    if "time" not in roles and not options.ordered:
        findings.append(
            "Found no time column. Name one with --time, or add --ordered if rows are in time order."
        )
    if feedback.no_returns:
        options = options.model_copy(update={"where": all_of(*conditions, asked.where, feedback.no_returns)})
        findings.append(f"Negative quantities seem to be returns, so `where` asks for {feedback.no_returns}.")
    return options, feedback, findings


def open_table(
    options: Form, section: str, expected: Sequence[str], ids: Collection[str] = ()
) -> tuple[Form, Table]:
    """Reads a table, with the keys that it needs if it has no header or no quoting.

    A table that describes known `ids` has no header if one of them is in its first row.
    """
    files, likely = options.files(Path()), () if ids else LIKELY_NAMES
    first = options.model_copy(update={"path": tuple(map(str, files[:1]))})
    try:
        table = read_table(first, Path(), section, expected, likely)
        is_data = any(name in ids for name in table.names)
        if table.delimiter and not options.columns and (is_data or _header_is_data(table)):
            columns = tuple(f"column{n + 1}" for n in range(len(table.names)))
            options = options.model_copy(update={"columns": columns})
        if len(table.names) == 1:
            raise InputError(
                f'{table.source}: found only the column "{table.names[0]}". Set {section}.delimiter.'
            )
        if (options.path, options.columns) != (first.path, first.columns):
            table.connection.close()
            table = read_table(options, Path(), section, expected, likely)
    except StrayQuoteError:
        if "quoted" in options.model_fields_set:
            raise
        return open_table(options.model_copy(update={"quoted": False}), section, expected, ids)
    return options, table


def _header_is_data(table: Table) -> bool:
    named = (
        any(any(named_like(role, table.names)) for role in ("user", "item")) or table.find("id") is not None
    )
    return not named and any(re.match(r"[0-9][-0-9.,/]*($|[ T][0-9])", name) for name in table.names)


def _find_roles(table: Table, given: dict[str, str], ordered: bool) -> dict[str, int]:
    roles = {role: table.column(name, role) for role, name in given.items()}
    guess = _by_values if values.is_unnamed(table) else _by_name
    unclear = []
    for role in ("user", "time", "item"):
        if role in roles or (role == "time" and ordered):
            continue
        free = {name: n for n, name in enumerate(table.names) if name and n not in roles.values()}
        found = guess(table, role, free, roles.get("user"))
        if len(found) == 1:
            roles[role] = table.column(found[0], role)
        elif found or role != "time":
            unclear.append(role)
    if unclear:
        why = " (an item is not a time, and several users share it)" if unclear == ["item"] else ""
        raise cannot_tell(table, "events", sorted(unclear, key=ROLES.index), why)
    return roles


def _by_name(table: Table, role: str, free: dict[str, int], user: int | None) -> list[str]:
    """The best-named of the columns whose values suit the role."""

    def suits(name: str) -> bool:
        if role == "item":
            return values.could_be_items(table, free[name], user)
        return role == "user" or values.could_be_times(table, free[name])

    groups = list(named_like(role, list(free)))
    if role == "time":
        groups.append([name for name in free if is_dated(table, free[name])])
    elif not groups and (role == "item" or any(named_like("item", list(free)))):
        groups.append(unknown_ids(list(free)))
    return next(filter(None, (list(filter(suits, group)) for group in groups)), [])


def _by_values(table: Table, role: str, free: dict[str, int], user: int | None) -> list[str]:
    """With no names to go by, the user comes first unless the values speak against that."""
    free = {name: n for name, n in free.items() if re.fullmatch(r"column\d+", name)}
    if role == "user":
        first, *others = free
        others = [name for name in others if values.distinct(table, free[name]) > RATING_STEPS]
        return (
            [] if others and free[first] == 0 and values.seem_swapped(table, 0, free[others[0]]) else [first]
        )
    times = [name for name, n in free.items() if n and values.look_like_times(table, n)]
    if role == "time":
        return [name for name in times if is_dated(table, free[name])] or times
    found = [name for name, n in free.items() if name not in times and values.could_be_items(table, n, user)]
    found = [name for name in found if len(free) == 1 or values.distinct(table, free[name]) > RATING_STEPS]
    found = [name for name in found if not values.are_phrases(table, free[name])] or found
    return [name for name in found if values.distinct(table, free[name]) > FEW_VALUES] or found


def cannot_tell(table: Table, section: str, roles: Sequence[str], why: str) -> InputError:
    listed = [f"  {name}: {values.examples(table, n)}" for n, name in enumerate(table.names)]
    keys = " and ".join(f"{section}.{role}" for role in roles)
    return InputError(
        f"{table.source}: can't tell which column is the {' or the '.join(roles)}{why}. "
        "These are the columns, with some values:\n"
        + "\n".join(listed)
        + f"\nSet {keys} to the right column{'s' * (len(roles) > 1)}."
    )
