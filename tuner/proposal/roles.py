"""Tells which columns of a log hold the user, the item and the time, by their names and their values."""

import re
from collections.abc import Sequence

from factors.errors import InputError
from factors.tables.names import has_word
from factors.tables.table import Table
from tuner.proposal import names, values
from tuner.proposal.time_columns import find_time, look_like_times

ROLES = ["user", "item", "time"]
FEW_VALUES = 20  # a column with no more values is taken for the item only if no other can be
# A column of users gives way if it is filled in less than this share of as many rows as another.
# Sessions must offer more, because they cut each person's history into pieces.
LESS_THAN_VISITORS, LESS_THAN_SESSIONS = 0.7, 0.4


def find_roles(table: Table, given: dict[str, str], ordered: bool) -> tuple[dict[str, int], list[str]]:
    """Returns each role's column, and the findings. The `given` names beat any guess."""
    roles = {role: table.column(name, role) for role, name in given.items()}
    is_unnamed = values.is_unnamed(table)
    unclear: list[str] = []
    findings: list[str] = []
    for role in ("user", "time", "item") if is_unnamed else ROLES:
        if role in roles or (role == "time" and ordered):
            continue
        free = {name: n for n, name in enumerate(table.names) if name and n not in roles.values()}
        if role == "time":
            ids = [roles[side] for side in ("user", "item") if side in roles]
            columns = [n for n in free.values() if n or not is_unnamed]
            found = [table.names[n] for n in find_time(table, columns, ids)]
        elif is_unnamed:
            found = _by_values(table, role, free, roles.get("user"))
        elif role == "user":
            found, findings = _user_by_name(table, free)
        else:
            found = _item_by_name(table, free, roles.get("user"))
        if len(found) == 1:
            roles[role] = table.column(found[0], role)
        elif found or role != "time":
            unclear.append(role)
    if (
        not (unclear or given)
        and table.columns_of_lists()
        and values.distinct(table, roles["user"]) == len(table)
    ):
        unclear = ["user", "item"]  # no user has a second row, so the events may well be in the lists
    if unclear:
        why = " (an item is not a time, and several users share it)" if unclear == ["item"] else ""
        raise cannot_tell(table, "events", sorted(unclear, key=ROLES.index), why)
    return roles, findings


def cannot_tell(table: Table, section: str, roles: Sequence[str], why: str) -> InputError:
    """The error that lists the columns, and asks which of them have these roles."""
    listed = [f"  {name}: {values.examples(table, n)}" for n, name in enumerate(table.names)]
    keys = " and ".join(f"{section}.{role}" for role in roles)
    return InputError(
        f"{table.source}: can't tell which column is the {' or the '.join(roles)}{why}. "
        "These are the columns, with some values:\n"
        + "\n".join(listed)
        + f"\nSet {keys} to the right {'columns' if len(roles) > 1 else 'column'}."
        + table.reshaping_advice()
    )


def _user_by_name(table: Table, free: dict[str, int]) -> tuple[list[str], list[str]]:
    """Returns the best-named columns that name a user in enough rows, and the findings."""
    groups = list(names.named_like("user", list(free)))
    if not groups and any(names.named_like("item", list(free))):
        groups = [names.unknown_ids(list(free))]
    named = [name for group in groups for name in group]
    if not named:
        return [], []
    filled = {name: values.share_with_id(table, free[name]) for name in named}
    if filled[named[0]] < LESS_THAN_VISITORS:
        others = [name for name in free if name not in named]
        unnamed = _other_ids_of(table, free[named[0]], {name: free[name] for name in others})
        groups += [[name] for name in unnamed]
        groups.sort(key=lambda group: all(names.is_named(name, names.SESSION_COLUMNS) for name in group))
        filled |= {name: values.share_with_id(table, free[name]) for name in unnamed}

    def is_varied(name: str) -> bool:
        """A column such as "device" may be full, yet hold only a few words. Another may never repeat."""
        return FEW_VALUES <= values.distinct(table, free[name]) < 0.9 * filled[name] * len(table)

    def gives_way(name: str, other: str) -> bool:
        limit = LESS_THAN_SESSIONS if names.is_named(other, names.SESSION_COLUMNS) else LESS_THAN_VISITORS
        return filled[name] < limit * filled[other] and is_varied(other)

    findings: list[str] = []
    for group in groups:
        if named[0] not in group:
            group = [name for name in group if is_varied(name)]
        sparse = [name for name in group if any(gives_way(name, other) for other in filled)]
        findings += [
            f'"{name}" names a user in only {filled[name]:.0%} of the rows, so a fuller column is the user. '
            "To use it all the same, name it with --user."
            for name in sparse
        ]
        if len(sparse) < len(group):
            return [name for name in group if name not in sparse], findings
    return [], []


def _other_ids_of(table: Table, user: int, free: dict[str, int]) -> list[str]:
    """Finds the columns of IDs whose values each belong to one user, as a browser's ID does."""
    ids = [name for name in free if has_word(name, f"{names.ID_WORDS}|{names.USER_WORDS}")]
    ids = [name for name in ids if not names.is_named(name, f".*({names.OTHER_IDS}|date|zip|post).*")]
    return [name for name in ids if values.determines(table, free[name], user)]


def _item_by_name(table: Table, free: dict[str, int], user: int | None) -> list[str]:
    """Returns the best-named of the columns whose values could be items."""
    for group in list(names.named_like("item", list(free))) or [names.unknown_ids(list(free))]:
        if found := [name for name in group if values.could_be_items(table, free[name], user)]:
            return found
    return []


def _by_values(table: Table, role: str, free: dict[str, int], user: int | None) -> list[str]:
    """Finds the user or the item in a file with no header. The user usually comes first."""
    free = {name: n for name, n in free.items() if re.fullmatch(r"column\d+", name)}
    varied = [name for name, n in free.items() if values.distinct(table, n) > values.RATING_STEPS]
    if role == "user":
        first = next(iter(free))
        others = [name for name in varied if name != first]
        if others and free[first] == 0 and _seem_swapped(table, 0, free[others[0]]):
            return []
        return [first]
    found = list(free) if len(free) == 1 else varied
    found = [name for name in found if free[name] == 0 or not look_like_times(table, free[name])]
    found = [name for name in found if values.could_be_items(table, free[name], user)]
    found = [name for name in found if not values.are_phrases(table, free[name])] or found
    return [name for name in found if values.distinct(table, free[name]) > FEW_VALUES] or found


def _seem_swapped(table: Table, user: int, item: int) -> bool:
    """Whether the users are Amazon's product codes, or the rows are grouped by item and not by user."""
    if values.mostly_match(table, user, r"B[0-9][0-9A-Z]{8}|0[0-9]{8}[0-9X]"):
        return True
    repeats = ", ".join(f"(c{n} = lag(c{n}) OVER ())::INTEGER AS same{n}" for n in (user, item))
    found = table.connection.sql(f"SELECT avg(COLUMNS(*)) FROM (SELECT {repeats} FROM cells)").fetchall()
    same_user, same_item = (share or 0 for share in found[0])
    if not same_user < 0.5 < same_item:
        return False
    return values.could_be_items(table, item, user) and not look_like_times(table, item)
