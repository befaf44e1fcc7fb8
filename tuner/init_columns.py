"""Guesses which columns of a log hold the user, the item and the time."""

import re
from collections.abc import Sequence

from factors.errors import InputError
from factors.inputs.names import plain
from factors.inputs.tables import Table
from factors.inputs.times import epoch_ticks, is_dated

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


def named_like(role: str, names: Sequence[str]) -> list[str]:
    """The names that fit the role best. "product_id" beats "product", which beats "product_name"."""
    for words in WORDS[role]:
        for endings in (ID_ENDINGS, ("",), ("name",)):
            spellings = {word + ending for word in words.split() for ending in endings}
            if found := [name for name in names if plain(name) in spellings]:
                return found
    return []


def like_times(table: Table, names: Sequence[str]) -> list[str]:
    """The best-named of the columns that hold numbers or dates; failing that, any dates or epoch values."""
    for pattern in TIME_NAMES:
        named = [name for name in names if re.fullmatch(pattern, plain(name))]
        if found := [name for name in named if _could_be_times(table, table.column(name, "time"))]:
            return found
    return [name for name in names if is_dated(table, table.names.index(name))]


def like_epochs(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if epoch_ticks(_median(table, table.names.index(name)) or 0)]


def with_many_values(table: Table, names: Sequence[str]) -> list[str]:
    counts = {name: table.row(f"count(DISTINCT c{table.names.index(name)})")[0] for name in names}
    return [name for name in names if len(names) == 1 or counts[name] > FEW_VALUES]


def cannot_tell(table: Table, roles: Sequence[str]) -> InputError:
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
