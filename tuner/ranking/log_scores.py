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
    log_scores, outputs = np.empty((0, 0), np.float32), []
    for row, user in enumerate(users):
        candidates = train.candidates(user)
        if log_scores.shape != (len(columns), len(candidates)):  # lists of candidates differ in length
            log_scores = np.empty((len(columns), len(candidates)), np.float32)
            outputs = list(log_scores)
        tops = [
            scale_row(rows, row, candidates, scaling, output)
            for (rows, scaling), output in zip(columns, outputs, strict=True)
        ]
        yield UserLogScores(candidates, log_scores, tops)
