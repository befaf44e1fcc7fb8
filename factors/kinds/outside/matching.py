"""Lining up a file's IDs with the log's."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factors.data import Indices, Side, Training
from factors.factor import Fitted
from factors.formulas import without_guards
from factors.kinds.outside.survey import Survey
from factors.tables.coding import positions
from factors.tables.names import fold
from factors.tables.overlap import count_matches


@dataclass(frozen=True)
class AlignedScores:
    """An outside model's scores, indexed by the log's users and items."""

    arrays: Fitted  # in one of the forms that `forms.scores_of` reads
    fingerprint: str  # of the content
    summary: str  # a sentence that says how many IDs matched
    survey: Survey
    sampled: int = 0  # how many users the survey covers, if not all


@dataclass(frozen=True)
class Match:
    index: Indices  # the log's index for each of the file's IDs, or -1
    summary: str


def match(ids: Sequence[str], side: Side, train: Training, source: Path) -> Match:
    """Finds a file's user or item IDs in the log. Raises InputError if hardly any are there."""
    known = train.user_ids if side == "user" else train.item_ids
    ids = list(map(fold, ids)) if side == "item" and train.fold_item_case else ids
    ids = without_guards(ids, known)
    found = count_matches(str(source), side, list(dict.fromkeys(ids)), known)
    index = positions(ids, known)
    unknown = np.flatnonzero(index < 0)
    ignored = f" ({len(unknown):,} more not in the events)" if len(unknown) else ""
    return Match(index, f"{found:,} of {len(known):,} {side}s{ignored}")


def file_stamps(paths: Iterable[Path]) -> list[object]:
    """A value that changes whenever one of the files does."""
    stamps: list[object] = []
    for path in paths:
        with suppress(OSError):  # reading it will say what is wrong
            status = path.stat()
            stamps.append([str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return stamps
