"""Refusing IDs that would merge, split or match nothing in silence."""

import re
from collections.abc import Collection, Sequence

from factors.data import Side
from factors.errors import InputError
from factors.tables.names import fold

ALMOST_NONE = 0.05  # of the shorter list of IDs: a file may cover only some users, or a larger catalogue
ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)")  # spreadsheets write 12 digits and more this way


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
    lookalikes = {_loosely(text): text for text in ours if text not in shared}
    strangers = [text for text in theirs if text not in shared]
    their = next((text for text in strangers if _loosely(text) in lookalikes), strangers[0])
    our = lookalikes.get(_loosely(their)) or min(lookalikes.values())
    mend = "IDs are text, so write them alike in both files"
    if side == "item" and fold(their) == fold(our):
        mend = "Set items.fold_case = true"
    raise InputError(
        f"{source}: only {len(shared):,} of its {len(theirs):,} {side} IDs are in the events. "
        f'It has "{their}"; the events have "{our}". {mend}.'
    )


def _loosely(text: str) -> str:
    """Only for choosing the pair of IDs that shows what went wrong."""
    return fold(text).removesuffix(".0").lstrip("0")
