"""IDs, lists and counts, as callers in Python give them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from factors.errors import InputError
from factors.tables.options import is_frame


def as_id(value: object) -> str:
    """IDs are text, and a whole number is read as its text."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    elif _is_several(value):  # its text would pass for an unknown ID, and be ignored
        raise InputError(
            f"A {type(value).__name__} was given as an ID: {value!r:.80}. Give text or a number."
        )
    return str(value).strip()


def listed(values: Any) -> Iterable[object]:
    """None is an empty list, one ID is a list of one, and a string is not its letters."""
    if is_frame(values):
        raise InputError('A whole frame was given as a list of IDs. Give its column, as in frame["item"].')
    return values if _is_several(values) else [] if values is None else [values]


def require_count(name: str, count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{name} is {count!r}. Give a whole number, 1 or more.")


def _is_several(value: object) -> bool:
    return not isinstance(value, str | int) and isinstance(value, Iterable)
