"""Matches the names of columns and items across spellings, and finds the columns that SQL names."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from factors.errors import InputError

RECIPES = "docs/guides/nested-data.md"  # where messages send a table that needs a query

# A string or a comment, which is skipped; a quoted name; or a bare name that is not a function's.
_TOKEN = re.compile(r"""'[^']*'|--[^\n]*|/\*.*?\*/|"((?:[^"]|"")+)"|\b([^\W\d]\w*)\b(?!\()""", re.DOTALL)
# A string, a comment or a quoted name, which is skipped; or names joined by dots, less a method's name.
_BARE_PATH = re.compile(
    r"""'[^']*'|--[^\n]*|/\*.*?\*/|"[^"]*"|\b([^\W\d]\w*(?:\.[^\W\d]\w*\b(?!\())+)""", re.DOTALL
)


def plain(name: str) -> str:
    """A column's name without letter case, spaces, hyphens, underscores or RecBole's ":type"."""
    return re.sub(r"[\s_-]+|:(token|float)(_seq)?$", "", name).casefold()


def has_word(text: str, pattern: str) -> bool:
    """Whether one of the words in a name or a value, such as "addToCart", matches the pattern."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return any(re.fullmatch(pattern, word) for word in words)


def places_of(name: str, names: Sequence[str]) -> list[int]:
    """The positions of the names that equal this one or, if none does, that have the same `plain` form."""
    exact = [n for n, other in enumerate(names) if other == name]
    return exact or [n for n, other in enumerate(names) if other and plain(other) == plain(name)]


def words_in(sql: str) -> list[str]:
    """The names and keywords in some SQL."""
    return [quoted.replace('""', '"') or bare for quoted, bare in _TOKEN.findall(sql) if quoted or bare]


def quote_paths(sql: str, names: Sequence[str]) -> str:
    """Puts quotes around each of the columns that the SQL names by a bare path, such as properties.price."""

    def quoted(found: re.Match[str]) -> str:
        return f'"{found[1]}"' if found[1] and places_of(found[1], names) else found[0]

    return _BARE_PATH.sub(quoted, sql)


def columns_in(sql: str, names: Sequence[str]) -> list[str]:
    """Those of the columns that an expression names, as it spells them."""
    spellings: dict[str, str] = {}
    for word in words_in(quote_paths(sql, names)):
        if places := places_of(word, names):
            other = spellings.get(word.lower(), word)  # DuckDB ignores letter case
            if places_of(other, names) != places:
                raise InputError(
                    f'"{sql}": SQL can\'t tell the columns "{other}" and "{word}" apart. Rename one.'
                )
            spellings[word.lower()] = word
    return list(spellings.values())


def composed(text: str) -> str:
    """The text with each accented letter as one character, since Unicode can also write it as two."""
    return normalize("NFC", text)


def fold(item: str) -> str:
    """An item's ID under `fold_case`."""
    return composed(item.casefold())


def count_folded_together(items: list[str]) -> int:
    """How many fewer distinct IDs there are after `fold`."""
    joined = "".join(items)
    if joined.isascii() and joined in (joined.lower(), joined.upper()):  # This is ten times as quick.
        return 0
    distinct = set(items)
    return len(distinct) - len(set(map(fold, distinct)))
