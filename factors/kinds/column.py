"""The `column` factor, for studies of candidates."""

from collections.abc import Sequence
from itertools import product
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from factors.data import Indices, Training
from factors.factor import MISSING, Factor, Fitted, GivenScores, ListScores, OptionValue
from factors.histories import Expression, Histories
from factors.kinds.outside.masks import count_possible_placeholders, is_mask, without_masks
from factors.options import OneOrMore
from factors.tables.options import Text
from factors.tables.row_formulas import formula_columns, formula_values


class ScoreColumn(GivenScores):
    """Scores each candidate by a column of its row. An empty cell is a missing score.

    Args:
        column: The column's name, by default the factor's own.
        value: In place of `column`, SQL on columns of numbers, such as "price - cost". It describes an item,
            so a row with such a value and no other score still counts as not retrieved.
        prefer: "low" suits a price or a distance.
        invert: How a low value x becomes a high score: "negative" is −x, and "reciprocal" is 1/x, which
            keeps the differences among cheap items when a few are very expensive.
    """

    kind: Literal["column"] = "column"
    column: Text | None = None
    value: Text | None = None
    prefer: OneOrMore[Literal["high", "low"]] = ("high",)
    invert: OneOrMore[Literal["negative", "reciprocal"]] = ("negative",)

    searched = ("prefer", "invert")
    revision = 1

    @model_validator(mode="after")
    def _refuse_where(self) -> Self:
        if self.where:
            raise ValueError("a column has no events for `where` to choose. Set candidates.where.")
        return self

    @model_validator(mode="after")
    def _refuse_two_sources(self) -> Self:
        if self.column and self.value:
            raise ValueError("give either `column` or `value`.")
        return self

    def named(self, name: str) -> Self:
        """With a study's defaults: the column is the factor's name, and both ways to invert are searched."""
        defaults: dict[str, object] = {} if self.column or self.value else {"column": name}
        if "low" in self.prefer and "invert" not in self.model_fields_set:
            defaults["invert"] = ("negative", "reciprocal")
        return self.with_options(defaults)

    def expressions(self) -> list[Expression]:
        if self.value:
            return [Expression("value", name, False, retrieves=False) for name in formula_columns(self.value)]
        return [Expression("column", self.column, is_condition=False)] if self.column else []

    def inputs(self, train: Training) -> Sequence[object]:
        if self.value:
            return []
        scores = self.raw_values(train.histories)
        found = count_possible_placeholders(scores) > 0
        if "low" in self.prefer:
            negated = -scores[scores > MISSING]
            found = found or count_possible_placeholders(negated) > 0 or bool(is_mask(negated).any())
        return ["placeholders are scores"] if found else []

    def fit(self, train: Training) -> Fitted:
        return {}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[ListScores]:
        values = self.raw_values(histories)
        blocks = []
        for prefer, invert in product(self.prefer, self.invert):
            if prefer == "high":
                scores = values
            elif invert == "negative":
                scores = np.where(values > MISSING, -values, MISSING)
            else:
                scores = _reciprocals(values, histories.starts)
            blocks.append(ListScores(scores, histories.starts))
        return blocks

    def raw_values(self, histories: Histories) -> NDArray[np.float32]:
        """Each row's number, or MISSING, with shape (rows,)."""
        columns = {e.sql: without_masks(histories.values[e.sql], self.missing) for e in self.expressions()}
        return formula_values(self.value, columns) if self.value else columns[str(self.column)]


def implied_options(factor: Factor) -> dict[str, OptionValue]:
    """What weights mean if they don't choose from a list that the study searches by default."""
    return {"invert": "negative"} if isinstance(factor, ScoreColumn) and len(factor.invert) > 1 else {}


def _reciprocals(values: NDArray[np.float32], starts: Indices) -> NDArray[np.float32]:
    """1/x for each value that isn't missing. The n-th list's values are at `starts[n]:starts[n + 1]`.

    A list that has a value of 0 or less is first shifted up, until its lowest value is half of the next
    one. Positions 0, 1 and 2 thus score 1, 1/2 and 1/3.
    """
    known = values > MISSING
    shifted = np.where(known, values.astype(np.float64), np.inf)
    for n in np.unique(starts.searchsorted(np.flatnonzero(shifted <= 0), side="right") - 1):
        of_list = shifted[starts[n] : starts[n + 1]]
        of_list -= of_list.min()
        gap = of_list[of_list > 0].min(initial=np.inf)
        of_list += gap if gap < np.inf else 1
    reciprocals = np.minimum(1 / shifted, np.finfo(np.float32).max).astype(np.float32)
    return np.where(known, reciprocals, MISSING)
