"""Lining up a file's IDs with the log's."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.data import Indices, Mask, Side, Training
from factors.factor import Fitted
from factors.kinds.outside.survey import Survey
from factors.tables.coding import positions
from factors.tables.names import fold
from factors.tables.overlap import count_matches

SAMPLED_USERS = 32


@dataclass(frozen=True)
class Model:
    """An outside model, lined up with the log."""

    fitted: Fitted
    fingerprint: str
    summary: str
    survey: Survey
    sampled: int = 0  # the users that the survey covers, where it can't cover all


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


def sampled_users(train: Training, among: Mask | bool = True) -> Indices:
    """Users are in digest order, so the first are a random sample."""
    return np.flatnonzero((np.diff(train.matrix.indptr) > 0) & among)[:SAMPLED_USERS].astype(np.int32)


def file_stamps(paths: Iterable[Path]) -> list[object]:
    """Changes when one of the files does."""
    stamps: list[object] = []
    for path in paths:
        with suppress(OSError):  # reading it will say what is wrong
            status = path.stat()
            stamps.append([str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return stamps
