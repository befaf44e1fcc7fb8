"""Finds the rows of a log that are no real events, and writes the conditions that leave them out."""

from collections.abc import Iterator
from dataclasses import dataclass

from factors.tables.names import columns_in, has_word
from factors.tables.sql import identifier, literal
from factors.tables.table import Table
from factors.tables.times import is_dated
from tuner.proposal import names, values

MOST_STATUSES = 30  # distinct values
MOST_VOID = 0.9  # of the rows; with more, the column means something else
FLAG_VALUES = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "ja", "oui", "si", "sí", "x"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", "nein", "non"), False),
}


@dataclass(frozen=True)
class Filter:
    """A part of `where`, with the sentence that explains it."""

    condition: str
    finding: str


def find_filters(table: Table, roles: dict[str, int], where: str | None) -> list[Filter]:
    """Proposes the parts of `where`. A status that the user's own `where` names is left to that."""
    found = [*_placeholders(table, roles)]
    settled = {*roles.values(), *map(table.find, columns_in(where or "", table.names))}
    for column, (name, cells) in enumerate(zip(table.names, values.sample(table), strict=True)):
        if not (names.is_void(name) or values.may_be_categories(cells, MOST_STATUSES)):
            continue
        is_free = name and column not in settled and table.names.count(name) == 1
        if is_free and (void := _void_orders(table, column, roles)):
            found.append(void)
    return found


def _placeholders(table: Table, roles: dict[str, int]) -> Iterator[Filter]:
    for role in ("user", "item"):
        for text, share in values.placeholders(table, roles[role]).items():
            yield Filter(
                f"{identifier(table.names[roles[role]])} <> {literal(text)}",
                f'The {role} "{text}" has {share:.0%} of the rows and seems to mean "unknown", '
                "so `where` leaves it out.",
            )


def _void_orders(table: Table, column: int, roles: dict[str, int]) -> Filter | None:
    """Leaves out the orders that a status, a flag or a date marks as cancelled, failed or refunded."""
    name, text = table.names[column], table.text(column)
    if names.is_void(name) and is_dated(table, column):
        is_void, what = f"{text} IS NOT NULL", "a date"
        condition = f"{values.in_sql(table, column)} IS NULL"
    elif void := _void_values(table, column):
        is_void, what = f"{text} IN ({', '.join(map(literal, void))})", " or ".join(void)
        condition = _none_of(table, column, void)
    else:
        return None
    (share,) = table.row(f"count(*) FILTER ({is_void}) / count(*)")
    if share > MOST_VOID or any(_belongs_to(table, is_void, role, roles) for role in ("user", "item")):
        return None
    return Filter(
        condition,
        f'"{name}" is {what} in {share:.1%} of the rows. Those orders did not go through, '
        "so `where` leaves them out.",
    )


def _void_values(table: Table, column: int) -> list[str]:
    """Lists the values of a column that mean that an order did not go through."""
    name = table.names[column]
    if names.is_named(name, names.KIND_COLUMNS) or not values.has_few_values(table, column, MOST_STATUSES):
        return []
    cells = table.codes(column).values
    if names.is_void(name) and all(cell.lower() in FLAG_VALUES for cell in cells):
        return [cell for cell in cells if FLAG_VALUES[cell.lower()]]
    void = [cell for cell in cells if names.is_void(cell)]
    if names.is_named(name, names.STATUS_COLUMNS):
        return void
    # Under another name the values must tell. Beside views and clicks, a refund is a kind of event.
    others = [cell for cell in cells if cell not in void]
    done = [cell for cell in others if has_word(cell, names.DONE_WORDS)]
    if any(names.strength_of(cell) in (0, 1, 2, 3) for cell in others if cell not in done):
        return []
    is_sure = any(has_word(cell, names.SURELY_VOID_WORDS) for cell in void)
    return void if is_sure or (done and 2 * len(void + done) > len(cells)) else []


def _none_of(table: Table, column: int, void: list[str]) -> str:
    """A condition that keeps every other value, and empty cells too, since next week's log may have some."""
    name, listed = values.in_sql(table, column), ", ".join(map(literal, void))
    if all(cell.lower() in ("1", "1.0", "true") for cell in void):
        return f"{name} IS NOT TRUE"
    return f"coalesce({name}, '') NOT IN ({listed})"


def _belongs_to(table: Table, is_void: str, role: str, roles: dict[str, int]) -> bool:
    """Whether a status describes the user or the item, as with a cancelled subscription or series.

    Then an ID that has it once has it on every occasion.
    """
    # The rows of one order share their status, so a user's occasions are told apart by their times.
    occasion = roles.get("time") if role == "user" else roles.get("user")
    orders = [n for n, name in enumerate(table.names) if names.is_named(name, names.ORDER_ID_COLUMNS)]
    occasion = next(iter(orders), roles["item"]) if occasion is None else occasion
    ((ids, always),) = table.connection.sql(
        f"""SELECT count(*), avg(always::INTEGER) FROM (
                SELECT bool_and(coalesce({is_void}, false)) AS always FROM cells GROUP BY c{roles[role]}
                HAVING bool_or({is_void}) AND min(c{occasion}) <> max(c{occasion}))"""
    ).fetchall()
    return bool(ids >= 3 and always >= 0.9)
