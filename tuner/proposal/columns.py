"""Guesses which columns of a log hold the user, the item and the time."""

import re
from collections.abc import Sequence
from pathlib import Path

from factors.errors import InputError
from factors.events.options import EventsOptions
from factors.tables.names import plain
from factors.tables.table import Table, read_table
from factors.tables.times import epoch_ticks, is_dated

ROLES = ["user", "item", "time"]
# For each role, groups of words from the surest to the least sure. Two hits in one group are a tie.
WORDS = {
    "user": [
        "user uid",
        "customer cust client member visitor account buyer shopper reviewer reader listener player person "
        "subscriber kunde kunden nutzer",
        "session profile device",
    ],
    "item": [
        "item iid",
        "product sku stock asin article movie film book isbn track song video game content document news "
        "recipe business venue place course artikel produkt",
        "artist page url title name",
    ],
}
ID_ENDINGS = ("id", "code", "no", "nr", "number", "key", "idx", "uuid")
TIME_NAMES = [
    r"time|timestamp|datetime|ts",
    r".*(timestamp|time|date|datum)(ms|utc)?|(created|occurred|viewed|clicked|rated|ordered|purchased)(at|on)",
    r"day|when|position|step|sequence|seq",
]
KNOWN_NAMES = [
    word + ending
    for groups in WORDS.values()
    for word in " ".join(groups).split()
    for ending in ("", *ID_ENDINGS)
]
FEW_VALUES = 20  # a column with no more holds ratings or kinds of event, not items


def find_columns(options: EventsOptions) -> tuple[EventsOptions, list[str]]:
    given = {role: getattr(options, role) for role in ROLES if role in options.model_fields_set}
    with read_table(options, Path(), "events", [*given.values(), *KNOWN_NAMES]) as table:
        if table.delimiter and not options.delimiter and len(table.names) == 1 and "::" in table.names[0]:
            return find_columns(options.model_copy(update={"delimiter": "::"}))
        if table.delimiter and not options.columns and _header_is_data(table):
            columns = tuple(f"column{n + 1}" for n in range(len(table.names)))
            return find_columns(options.model_copy(update={"columns": columns}))
        if len(table.names) == 1:
            raise InputError(
                f'{table.source}: found only the column "{table.names[0]}". Set events.delimiter.'
            )
        roles, findings = _find_roles(table, given, options.ordered)
    order = f', and the time is "{roles["time"]}"' if "time" in roles else ""
    findings.append(f'The user is "{roles["user"]}", the item is "{roles["item"]}"{order}.')
    if not order and not options.ordered:
        findings.append(
            "Found no time column. Name one with --time, or add --ordered if rows are in time order."
        )
    return options.model_copy(update=roles), findings


def _header_is_data(table: Table) -> bool:
    named = _named_like("user", table.names) or _named_like("item", table.names)
    return not named and any(re.match(r"[0-9][-0-9.,/]*($|[ T][0-9])", name) for name in table.names)


def _find_roles(table: Table, given: dict[str, str], ordered: bool) -> tuple[dict[str, str], list[str]]:
    roles = {role: table.names[table.column(name, role)] for role, name in given.items()}
    nameless = table.names[0] == "column1" and table.form.columns is not None
    unclear = []
    for role in ("user", "time", "item"):
        if role in roles or (role == "time" and ordered):
            continue
        free = [name for name in table.names if name and name not in roles.values()]
        if role == "time":
            found = _like_times(table, free) or _like_epochs(table, free[1:] if nameless else [])
        elif nameless:
            found = free[:1] if role == "user" else _with_many_values(table, free)
        else:
            found = _named_like(role, free)
        if len(found) == 1:
            roles[role] = found[0]
        elif found or role != "time":
            unclear.append(role)
    if unclear:
        raise _cannot_tell(table, sorted(unclear, key=ROLES.index))
    caution = "The file has no header, so check the columns: they were told by their values."
    return roles, [caution] if nameless else []


def _named_like(role: str, names: Sequence[str]) -> list[str]:
    """The names that fit the role best. "product_id" beats "product", which beats "product_name"."""
    for words in WORDS[role]:
        for endings in (ID_ENDINGS, ("",), ("name",)):
            spellings = {word + ending for word in words.split() for ending in endings}
            if found := [name for name in names if plain(name) in spellings]:
                return found
    return []


def _like_times(table: Table, names: Sequence[str]) -> list[str]:
    """The best-named of the columns that hold numbers or dates; failing that, any dates or epoch values."""
    for pattern in TIME_NAMES:
        named = [name for name in names if re.fullmatch(pattern, plain(name))]
        if found := [name for name in named if _could_be_times(table, table.column(name, "time"))]:
            return found
    return [name for name in names if is_dated(table, table.names.index(name))]


def _like_epochs(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if epoch_ticks(_median(table, table.names.index(name)) or 0)]


def _with_many_values(table: Table, names: Sequence[str]) -> list[str]:
    counts = {name: table.row(f"count(DISTINCT c{table.names.index(name)})")[0] for name in names}
    return [name for name in names if len(names) == 1 or counts[name] > FEW_VALUES]


def _cannot_tell(table: Table, roles: Sequence[str]) -> InputError:
    examples = table.row(", ".join(f"arg_min({table.text(n)}, rowid)" for n in range(len(table.names))))
    listed = [f"  {name}: {(text or '')[:40]}" for name, text in zip(table.names, examples, strict=True)]
    flags = " ".join(f"--{role} COLUMN" for role in roles)
    return InputError(
        f"{table.source}: can't tell which column is the {' or the '.join(roles)}. "
        "These are the columns, each with a value:\n" + "\n".join(listed) + f"\nAdd {flags}."
    )


def _could_be_times(table: Table, column: int) -> bool:
    if table.form.time_format or is_dated(table, column):
        return True
    numbers_or_days = r"[-+]?[0-9][-+0-9.,/eE]*( .*)?"  # not a clock time alone, such as 08:26
    return bool(table.row(f"avg(regexp_full_match({table.text(column)}, '{numbers_or_days}')::INT) > 0.5")[0])


def _median(table: Table, column: int) -> float | None:
    (median,) = table.row(f"median(try_cast({table.text(column)} AS DOUBLE))")
    return None if median is None else float(median)
