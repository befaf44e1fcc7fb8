"""When two spellings mean the same column or item."""

import re
from unicodedata import normalize


def plain(name: str) -> str:
    """A column's name without letter case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def fold(item: str) -> str:
    """An item's ID under `fold_case`, which also joins the two ways that Unicode writes an accent."""
    return normalize("NFC", item.casefold())
