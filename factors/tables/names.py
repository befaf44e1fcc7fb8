"""When two spellings mean the same column or item."""

import re
from collections.abc import Sequence
from unicodedata import normalize


def plain(name: str) -> str:
    """A column's name without letter case, spaces, hyphens, underscores or RecBole's ":type"."""
    return re.sub(r"[\s_-]+|:(token|float)(_seq)?$", "", name).casefold()


def places_of(name: str, names: Sequence[str]) -> list[int]:
    """Where a column's name is: spelled exactly or, failing that, plainly."""
    exact = [n for n, other in enumerate(names) if other == name]
    return exact or [n for n, other in enumerate(names) if other and plain(other) == plain(name)]


def composed(text: str) -> str:
    """Joins the two ways that Unicode writes an accent."""
    return normalize("NFC", text)


def fold(item: str) -> str:
    """An item's ID under `fold_case`."""
    return composed(item.casefold())
