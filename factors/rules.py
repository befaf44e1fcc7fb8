"""The shop's rules for a list: as the study file has them, and as arrays over some items.

A *cap* (`at_most`) limits the items that share a value of an attribute. A *quota* (`at_least`) reserves slots
for items that meet a condition. Rules are numbered with the caps first, each kind in the study's order.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from factors.options import Options

MOST_RULES = 32
USUAL_SEPARATOR = "|"  # A cell that holds a list is read as text with this between its values.

SlotCount = Annotated[int, Field(ge=1, le=1_000_000, strict=True)]


class RuleOptions(Options):
    """The table [rules]. It is false if it has no rule."""

    at_most: dict[str, SlotCount] = Field(default_factory=dict)  # by attribute
    at_least: dict[str, SlotCount] = Field(default_factory=dict)  # by condition
    within: SlotCount | None = None  # the rules are for so many first slots; by default for the whole list
    separators: dict[str, str] = Field(default_factory=dict)  # between the values in an attribute's cell

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if len(self.labels) > MOST_RULES:
            raise ValueError(
                f"there are {len(self.labels)} rules, and the limit is {MOST_RULES}. Remove some."
            )
        for sql, count in self.at_least.items():
            if self.within and count > self.within:
                raise ValueError(
                    f'at_least reserves {count} slots for "{sql}", but within is {self.within}. Change one.'
                )
        return self

    def __bool__(self) -> bool:
        return bool(self.at_most or self.at_least)

    @property
    def limits(self) -> list[int]:
        """Each rule's number of items."""
        return [*self.at_most.values(), *self.at_least.values()]

    @property
    def labels(self) -> list[str]:
        """Each rule in words."""
        caps = [f"at most {count} per {name}" for name, count in self.at_most.items()]
        return caps + [f"at least {count} with {sql}" for sql, count in self.at_least.items()]


@dataclass(frozen=True, eq=False)
class ItemRules:
    """The rules, and what they need to know of each item. Among candidates, each row counts as an item.

    The values of all the capped attributes are numbered together. The n-th item has the values
    `values[starts[n]:starts[n + 1]]`.
    """

    limits: list[int]  # for each rule: the most items for a cap, and the least for a quota
    within: int | None
    starts: NDArray[np.int64]  # (items + 1,)
    values: NDArray[np.int32]
    cap_of_value: NDArray[np.int32]  # (values,)
    meets: NDArray[np.bool_]  # (quotas, items): whether the item meets the quota's condition

    @property
    def n_caps(self) -> int:
        return len(self.limits) - len(self.meets)

    def of(self, items: NDArray[np.integer]) -> "ItemRules":
        """The same rules for some of the items, which are numbered anew in this order."""
        firsts = self.starts[items]
        lengths = self.starts[items + 1] - firsts
        starts = np.append(0, lengths.cumsum())
        values = self.values[np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)]
        return replace(self, starts=starts, values=values, meets=self.meets.take(items, axis=1))
