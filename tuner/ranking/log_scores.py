"""Scales a block of raw scores into log scores, one request at a time."""

from collections.abc import Sequence

import numpy as np

from tuner.ranking.contenders import Contenders
from tuner.ranking.scaling import Column, LogScores, scale_row


class Scaler:
    """It reuses one array for every request, which keeps the log scores in the processor's cache."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._memory: LogScores = np.empty(0, np.float32)

    def log_scores(self, request: int, contenders: Contenders) -> tuple[LogScores, list[float]]:
        """Returns columns × entries, which the next call overwrites, and each column's log score at d = 1."""
        shape = len(self.columns), len(contenders.candidates)
        if len(self._memory) < shape[0] * shape[1]:
            self._memory = np.empty(shape[0] * shape[1], np.float32)
        log_scores = self._memory[: shape[0] * shape[1]].reshape(shape)
        tops = [
            scale_row(contenders.row(rows, request), contenders.candidates, scaling, log_scores[n])
            for n, (rows, scaling) in enumerate(self.columns)
        ]
        return log_scores, tops
