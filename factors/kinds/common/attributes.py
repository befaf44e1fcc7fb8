"""Looking up the attribute that a factor names."""

from typing import Literal

from factors.data import Attribute, Training
from factors.errors import InputError
from factors.options import nearest
from factors.tables.names import places_of


def find_attribute(train: Training, table: Literal["users", "items"], name: str) -> Attribute:
    """Raises InputError, with the nearest name, if there is no such attribute."""
    known = train.user_attributes if table == "users" else train.item_attributes
    names = list(known)
    found = places_of(name, names)
    if len(found) != 1:
        advice = nearest(name, names) if known else f"Add a [{table}] table that has or derives it."
        raise InputError(f'the {table} have no attribute "{name}". {advice}')
    return known[names[found[0]]]
