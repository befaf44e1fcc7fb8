"""The `column` factor."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from factors.data import Training
from factors.factor import Fitted, GivenScores, ListScores
from factors.histories import Expression, Histories
from factors.options import OneOrMore
from factors.tables.options import Text


class ScoreColumn(GivenScores):
    """Scores each candidate by a column of its row. An empty cell is a missing score."""

    kind: Literal["column"] = "column"
    column: Text | None = None  # by default named as the factor
    prefer: OneOrMore[Literal["high", "low"]] = ("high",)  # low suits a price or a position

    searched = ("prefer",)
    revision = 1

    @model_validator(mode="after")
    def _refuse_where(self) -> Self:
        if self.where:
            raise ValueError("a column has no events for `where` to choose. Set candidates.where.")
        return self

    def named(self, name: str) -> Self:
        """Takes the factor's name in the study as the column, unless one is set."""
        return self if self.column else self.with_options({"column": name})

    def expressions(self) -> list[Expression]:
        return [Expression("column", self.column, is_condition=False)] if self.column else []

    def fit(self, train: Training) -> Fitted:
        return {}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[ListScores]:
        own = ListScores(histories.values[str(self.column)], histories.starts)
        return [own if side == "high" else _negated(own) for side in self.prefer]


def _negated(scores: ListScores) -> ListScores:
    """Masks go first, or they would become the best scores."""
    from factors.kinds.outside.masks import MISSING, drop_masks

    values = scores.values.copy()
    for of_list in np.split(values, scores.starts[1:-1]):
        drop_masks(of_list)
    return ListScores(np.where(values > MISSING, -values, MISSING), scores.starts)
