"""Lining up a file's IDs with the log's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.data import Indices, Side, Training
from factors.factor import Scores
from factors.tables.coding import positions
from factors.tables.names import fold
from factors.tables.overlap import count_matches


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
    ids = list(map(fold, ids)) if side == "item" and train.fold_item_case else ids
    found = count_matches(str(source), side, list(dict.fromkeys(ids)), known)
    index = positions(ids, known)
    unknown = np.flatnonzero(index < 0)
    ignored = f" ({len(unknown):,} more not in the events)" if len(unknown) else ""
    return Match(index, f"{found:,} of {len(known):,} {side}s{ignored}")
