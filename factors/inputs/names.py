"""When two spellings mean the same column or item."""

import re


def plain(name: str) -> str:
    """A column's name without letter case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def fold(item: str) -> str:
    """An item's ID under `fold_case`."""
    return item.casefold()
