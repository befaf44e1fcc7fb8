"""IDs, lists and counts, as callers in Python give them."""

from collections.abc import Iterable

import numpy as np

from factors.errors import InputError
from factors.tables.options import is_frame


def as_id(value: object) -> str:
    """IDs are text, and a whole number is read as its text."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def listed(values: Iterable[object] | int) -> Iterable[object]:
    """One ID is a list of one, and a string is not its letters."""
    if is_frame(values):
        raise InputError('A whole frame was given as a list of IDs. Give its column, as in frame["item"].')
    return [values] if isinstance(values, str | int | np.integer) else values


def require_count(name: str, count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{name} is {count!r}. Give a whole number, 1 or more.")
