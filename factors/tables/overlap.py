"""Refusing a list of IDs that has almost nothing in common with the events."""

from collections.abc import Sequence

from factors.data import Side
from factors.errors import InputError
from factors.tables.names import fold

ALMOST_NONE = 0.05  # of the shorter list of IDs


def count_matches(source: str, side: Side, theirs: Sequence[str], ours: Sequence[str]) -> int:
    """How many of a file's distinct IDs are in the events. Almost none is an error."""
    if not theirs:
        raise InputError(f"{source}: the file has no {side} IDs. Export it again.")
    shared = set(theirs).intersection(ours)
    if len(shared) > ALMOST_NONE * min(len(theirs), len(ours)):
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
