"""Refuses IDs that hold several values, that were damaged as numbers, or that match none in the events."""

import re
from collections.abc import Collection, Sequence

from factors.data import Side
from factors.errors import InputError
from factors.tables.names import RECIPES, fold

ALMOST_NONE = 0.05  # of the shorter list of IDs: a file may cover only some users, or a larger catalogue
ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)")  # spreadsheets write 12 digits and more this way
WRITTEN_NESTED = re.compile(r"""\{\s*["'].*:.*\}|\[\s*(["'{\[].*|[^\]]*,[^\]]*|-?\d+\s*)\]""", re.DOTALL)
CODE = re.compile(r"[A-Za-z_]*\d[\w:-]*")  # such as 17, N128 or N128-1
LEAST_LISTED = 5  # an ID may well have four parts, as a card's number does
SAMPLED_IDS = 1000


def refuse_lists(source: str, side: Side, ids: Sequence[str]) -> None:
    if lists := written_lists(ids[:: len(ids) // SAMPLED_IDS + 1]):
        raise InputError(
            f'{source}: cells such as "{lists[0][:80]}" hold several values, so they are not {side} IDs. '
            f"Give each {side} a row of its own with a query: see {RECIPES}."
        )


def written_lists(texts: Sequence[str]) -> list[str]:
    """The texts that hold an object or a list, as in JSON or Python or as bare codes, if most are so."""
    nested = list(filter(WRITTEN_NESTED.fullmatch, texts))
    return nested if 2 * len(nested) > len(texts) else _lists_of_codes(texts)


def _lists_of_codes(texts: Sequence[str]) -> list[str]:
    """The texts like "N35 N79 N84", if most are so. Unlike the parts of an ID, such codes change places."""
    split = {text: re.split(r"[ ,;|]+", text) for text in texts}
    lists = {text: parts for text, parts in split.items() if parts[1:] and all(map(CODE.fullmatch, parts))}
    if 2 * len(lists) <= len(split) or max(map(len, lists.values())) < LEAST_LISTED:
        return []
    # What follows a hyphen or a colon is the code's label.
    codes = [[re.split("[-:]", part)[0] for part in parts] for parts in lists.values()]
    firsts, later = {own[0] for own in codes}, {code for own in codes for code in own[1:]}
    return list(lists) if 2 * len(firsts & later) > len(firsts) >= LEAST_LISTED else []


def refuse_damaged(source: str, side: Side, ids: Collection[str]) -> None:
    """Spreadsheets round long numbers, and pandas writes 7 as 7.0 in a column with an empty cell."""
    numeric = [text for text in ids if ("." in text or "+" in text) and text[0].isdigit()]
    if rounded := next(filter(ROUNDED.fullmatch, numeric), None):
        raise InputError(
            f'{source}: {side} IDs such as "{rounded}" were rounded, as a spreadsheet does to long numbers, '
            f"so different {side}s look the same. Export the file again, with that column as text."
        )
    floats = {found[1]: text for text in numeric if (found := re.fullmatch(r"(\d+)\.0+", text))}
    twice = floats.keys() & ids if floats else ()
    # Among names or search terms, "2" and "2.0" may well be two things.
    if twice and 2 * (len(floats) + sum(map(str.isdigit, ids))) > len(ids):
        raise InputError(
            f'{source}: the {side} IDs "{min(twice)}" and "{floats[min(twice)]}" would be two {side}s. '
            "Write them alike; in pandas, read the column with dtype=str."
        )


def count_matches(source: str, side: Side, theirs: Sequence[str], ours: Sequence[str]) -> int:
    """How many of a file's distinct IDs are in the events. Almost none is an error."""
    if not theirs:
        raise InputError(f"{source}: the file has no {side} IDs. Export it again.")
    shared = set(theirs).intersection(ours)
    if len(shared) > ALMOST_NONE * min(len(theirs), len(ours)):
        refuse_damaged(source, side, [*ours, *(text for text in theirs if text not in shared)])
        return len(shared)
    lookalikes = {loosely(text): text for text in ours if text not in shared}
    strangers = [text for text in theirs if text not in shared]
    their = next((text for text in strangers if loosely(text) in lookalikes), strangers[0])
    our = lookalikes.get(loosely(their)) or min(lookalikes.values())
    advice = "IDs are text, so write them alike in both files"
    if side == "item" and fold(their) == fold(our):
        advice = "Set items.fold_case = true"
    raise InputError(
        f"{source}: only {len(shared):,} of its {len(theirs):,} {side} IDs are in the events. "
        f'It has "{their}"; the events have "{our}". {advice}.'
    )


def loosely(text: str) -> str:
    """An ID without its case, leading zeros or a float's ".0". It finds the two spellings for a message."""
    return fold(text).removesuffix(".0").lstrip("0")
