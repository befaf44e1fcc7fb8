"""Lining up a file's IDs with the log's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.data import Indices, Side, Training
from factors.errors import InputError
from factors.factor import Scores
from factors.tables.coding import positions
from factors.tables.names import fold

# Of the shorter list, since a file may well cover only the evaluated users, or a larger catalogue.
LEAST_MATCHED = 0.1


@dataclass(frozen=True)
class Model:
    """An outside model, lined up with the log."""

    score: Callable[[Indices], Scores]
    fingerprint: str
    summary: str


@dataclass(frozen=True)
class Match:
    index: Indices  # the log's index for each of the file's IDs, or -1
    summary: str


def match(ids: Sequence[str], side: Side, train: Training, source: Path) -> Match:
    known = train.user_ids if side == "user" else train.item_ids
    index = positions(map(fold, ids) if side == "item" and train.fold_item_case else ids, known)
    found, unknown = np.unique(index[index >= 0]), np.flatnonzero(index < 0)
    if len(unknown) and len(found) < LEAST_MATCHED * min(len(ids), len(known)):
        ours = known[np.setdiff1d(np.arange(len(known)), found)[0]]
        raise InputError(
            f"{source}: only {len(found):,} of its {len(ids):,} {side}s are in the events. It has "
            f'"{ids[unknown[0]]}", and the events have "{ours}". Write the IDs as the events do.'
        )
    ignored = f" ({len(unknown):,} more not in the events)" if len(unknown) else ""
    return Match(index, f"{len(found):,} of {len(known):,} {side}s{ignored}")
