"""Each user's candidates and log scores. Tuning, testing and recommending all get them here."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from factors.data import Mask, Training
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import LogScores, Scaling, scale_row


class Column(NamedTuple):
    """One variant of a factor for a block of users, and how to scale it."""

    rows: Rows
    scaling: Scaling


class UserLogScores(NamedTuple):
    candidates: Mask
    log_scores: LogScores  # columns × items; the next user overwrites it
    tops: list[float]  # each column's log score at d = 1


def walk_log_scores(
    train: Training, users: Iterable[int], columns: Sequence[Column]
) -> Iterator[UserLogScores]:
    # One user at a time keeps the log scores in the processor's cache.
    log_scores = np.empty((len(columns), len(train.allowed)), np.float32)
    outputs = list(log_scores)
    for row, user in enumerate(users):
        candidates = train.candidates(user)
        tops = [
            scale_row(rows, row, candidates, scaling, output)
            for (rows, scaling), output in zip(columns, outputs, strict=True)
        ]
        yield UserLogScores(candidates, log_scores, tops)
