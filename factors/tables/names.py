"""When two spellings mean the same column or item."""

import re
from collections.abc import Sequence
from unicodedata import normalize

# A string or a comment, which is skipped; a quoted name; or a bare name that is not a function's.
_TOKEN = re.compile(r"""'[^']*'|--[^\n]*|/\*.*?\*/|"((?:[^"]|"")+)"|\b([^\W\d]\w*)\b(?!\()""", re.DOTALL)


def plain(name: str) -> str:
    """A column's name without letter case, spaces, hyphens, underscores or RecBole's ":type"."""
    return re.sub(r"[\s_-]+|:(token|float)(_seq)?$", "", name).casefold()


def places_of(name: str, names: Sequence[str]) -> list[int]:
    """Where a column's name is: spelled exactly or, failing that, plainly."""
    exact = [n for n, other in enumerate(names) if other == name]
    return exact or [n for n, other in enumerate(names) if other and plain(other) == plain(name)]


def columns_in(sql: str, names: Sequence[str]) -> list[str]:
    """Those of the columns that an expression names, as it spells them."""
    words = [quoted.replace('""', '"') or bare for quoted, bare in _TOKEN.findall(sql)]
    spellings = {word.lower(): word for word in words if word}  # DuckDB ignores letter case
    return [word for word in spellings.values() if places_of(word, names)]


def composed(text: str) -> str:
    """Joins the two ways that Unicode writes an accent."""
    return normalize("NFC", text)


def fold(item: str) -> str:
    """An item's ID under `fold_case`."""
    return composed(item.casefold())
