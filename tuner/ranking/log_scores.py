"""Scales a block of raw scores into log scores, one request at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from factors.data import Mask
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import LogScores, Scaling, scale_row


class Column(NamedTuple):
    """One variant's raw scores for a block of requests, and how to scale them."""

    rows: Rows
    scaling: Scaling


class Scaler:
    """It reuses one array for every request, which keeps the log scores in the processor's cache."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._log_scores: LogScores = np.empty((len(columns), 0), np.float32)

    def log_scores(self, request: int, candidates: Mask) -> tuple[LogScores, list[float]]:
        """Returns columns × items, which the next call overwrites, and each column's log score at d = 1."""
        if self._log_scores.shape[1] != len(candidates):  # Lists of candidates differ in length.
            self._log_scores = np.empty((len(self._columns), len(candidates)), np.float32)
        tops = [
            scale_row(rows, request, candidates, scaling, output)
            for (rows, scaling), output in zip(self._columns, self._log_scores, strict=True)
        ]
        return self._log_scores, tops
