"""When two spellings mean the same column or item."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from factors.errors import InputError

RECIPES = "docs/recipes.md"  # where messages send a table that needs a query

# A string or a comment, which is skipped; a quoted name; or a bare name that is not a function's.
_TOKEN = re.compile(r"""'[^']*'|--[^\n]*|/\*.*?\*/|"((?:[^"]|"")+)"|\b([^\W\d]\w*)\b(?!\()""", re.DOTALL)


def plain(name: str) -> str:
    """A column's name without letter case, spaces, hyphens, underscores or RecBole's ":type"."""
    return re.sub(r"[\s_-]+|:(token|float)(_seq)?$", "", name).casefold()


def has_word(text: str, pattern: str) -> bool:
    """Whether one of the words in a name or a value, such as "addToCart", matches the pattern."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return any(re.fullmatch(pattern, word) for word in words)


def places_of(name: str, names: Sequence[str]) -> list[int]:
    """Where a column's name is: spelled exactly or, failing that, plainly."""
    exact = [n for n, other in enumerate(names) if other == name]
    return exact or [n for n, other in enumerate(names) if other and plain(other) == plain(name)]


def words_in(sql: str) -> list[str]:
    """The names and keywords in some SQL."""
    return [quoted.replace('""', '"') or bare for quoted, bare in _TOKEN.findall(sql) if quoted or bare]


def columns_in(sql: str, names: Sequence[str]) -> list[str]:
    """Those of the columns that an expression names, as it spells them."""
    spellings: dict[str, str] = {}
    for word in words_in(sql):
        if places := places_of(word, names):
            other = spellings.get(word.lower(), word)  # DuckDB ignores letter case
            if places_of(other, names) != places:
                raise InputError(
                    f'"{sql}": SQL can\'t tell the columns "{other}" and "{word}" apart. Rename one.'
                )
            spellings[word.lower()] = word
    return list(spellings.values())


def composed(text: str) -> str:
    """Joins the two ways that Unicode writes an accent."""
    return normalize("NFC", text)


def fold(item: str) -> str:
    """An item's ID under `fold_case`."""
    return composed(item.casefold())
