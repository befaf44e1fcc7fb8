"""The base class of every factor kind: its options, how it is fitted, and how it scores histories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.histories import Expression, Histories
from factors.options import OneOrMore, Options

Scale = Literal["max", "rank", "reciprocal-rank", "global"]
OptionValue = int | float | str

MISSING = np.float32(-np.inf)  # the raw score of an item that a factor says nothing about


@dataclass(frozen=True)
class SharedRows:
    """Scores that many histories have in common. The n-th history's scores are `rows[row_of[n]]`."""

    rows: NDArray[np.float32]  # distinct rows × items
    row_of: Indices


@dataclass(frozen=True)
class ListScores:
    """Scores of lists of candidates. The n-th list's scores are `values[starts[n]:starts[n + 1]]`."""

    values: NDArray[np.float32]
    starts: Indices


# A block of raw scores, histories × items. An entry that a sparse block leaves out is missing, which ranks
# like 0 if no score is negative. Its indices need not be sorted, but must hold no duplicates.
Scores = NDArray[np.float32] | csr_array | SharedRows | ListScores

Fitted = dict[str, Any]  # NumPy arrays and SciPy CSR arrays, by name


class Factor(Options):
    """A way to score items. A kind implements `fit` and `score_users`; the other methods are optional.

    A *variant* is one choice of a value from each of the lists in the `searched` options.

    Attributes:
        searched: The options that change the raw scores and may list several values.
        fitted_separately: Those of `searched` whose values each need a fit of their own. `fit` and
            `score_users` see one value of each. Variants that differ only in the other options share one
            fit and one scoring pass.
        revision: Raise it whenever the code gives other scores, so that stored ones are not used again. A
            class that doesn't set its own is recognised by what it fits and answers.
        slow_to_fit: Whether one worker should fit it and store all its scores, which are taken to be dense.
        size_option: The option whose smaller value wins between equal tuning scores.
    """

    kind: str
    floor: OneOrMore[Annotated[float, Field(ge=0, lt=1)]] = (0.01,)
    scale: OneOrMore[Scale] = ("max",)
    where: Annotated[str, Field(min_length=1)] | None = None  # a SQL condition on the events that it sees

    searched: ClassVar[tuple[str, ...]] = ()
    fitted_separately: ClassVar[tuple[str, ...]] = ()
    revision: ClassVar[int]
    slow_to_fit: ClassVar[bool] = False
    size_option: ClassVar[str | None] = None

    def fit(self, train: Training) -> Fitted:
        """Turns the training events into the named arrays that `score_users` needs."""
        raise NotImplementedError

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        """Returns a block of histories × items for each of the `variants`, in their order.

        A history may belong to a stranger, or hold events that are newer than the fit. Its scores must not
        depend on which other histories are in the block.
        """
        raise NotImplementedError

    def check(self, train: Training) -> None:
        """Raises InputError, before any heavy work, if the factor can't be fitted to this data."""

    def inputs(self, train: Training) -> Sequence[object]:
        """What the scores depend on besides options and events, such as attributes. It is fingerprinted."""
        return ()

    def expressions(self) -> list[Expression]:
        """The SQL expressions whose values it needs for each event."""
        return [Expression("where", self.where, is_condition=True)] if self.where else []

    def sees_every_event(self) -> bool:
        """Whether repeats and dates change its scores, and not only each user's items and their order."""
        return True

    def needs_history(self) -> bool:
        """Whether it has no scores for a user without events."""
        return True

    def variants(self) -> list[dict[str, OptionValue]]:
        """Every choice of the `searched` options that are set. The last option changes fastest."""
        lists = {name: values for name in self.searched if (values := getattr(self, name))}
        return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]

    def search_space(self) -> dict[str, tuple[OptionValue, ...]]:
        """The options that list several values, floor and scale included."""
        options = {name: getattr(self, name) for name in (*self.searched, "floor", "scale")}
        return {name: values for name, values in options.items() if len(values or ()) > 1}

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A copy with some options replaced."""
        current = {name: getattr(self, name) for name in self.model_fields_set}
        return self.model_validate(current | dict(options))

    def definition(self) -> dict[str, Any]:
        """Its options as an export or a saved model holds them, defaults included."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value not in (None, [])}


class GivenScores(Factor):
    """A factor whose scores the user supplies. Scaling keeps their exact order, however close they are."""

    missing: OneOrMore[float] = ()  # numbers that mean "no score", besides the usual masks
