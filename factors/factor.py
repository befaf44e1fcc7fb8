"""What a factor kind is: its options, how it is fitted, and how it scores histories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import HoldoutName, Indices, Split, Training
from factors.histories import Expression, Histories
from factors.options import OneOrMore, Options

Scale = Literal["max", "rank", "reciprocal-rank", "global"]
OptionValue = int | float | str


@dataclass(frozen=True)
class SharedRows:
    """Scores that many users share: the block's n-th user has `rows[row_of[n]]`."""

    rows: NDArray[np.float32]
    row_of: Indices


@dataclass(frozen=True)
class ListScores:
    """Scores of lists of candidates: the block's n-th list has `values[starts[n]:starts[n + 1]]`."""

    values: NDArray[np.float32]
    starts: Indices


# Raw scores, a block's users × all items. What a sparse block leaves out is missing, which for scores
# that are never negative is the same as 0. Its indices need not be sorted, but hold no duplicates.
Scores = NDArray[np.float32] | csr_array | SharedRows | ListScores

Fitted = dict[str, Any]  # NumPy arrays and SciPy CSR arrays, by name


class Factor(Options):
    """A way to score items: `fit` turns events into arrays, and `score_users` scores histories with them."""

    kind: str
    floor: OneOrMore[Annotated[float, Field(ge=0, lt=1)]] = (0.01,)
    scale: OneOrMore[Scale] = ("max",)
    where: Annotated[str, Field(min_length=1)] | None = None  # SQL: the events that it sees

    searched: ClassVar[tuple[str, ...]] = ()  # the kind's OneOrMore options that change its raw scores
    # Raise it when the code gives other scores. A class that doesn't set its own is keyed by its code.
    revision: ClassVar[int]
    size_option: ClassVar[str | None] = None  # the option that sizes it; among equals the smaller wins
    slow_to_fit: ClassVar[bool] = False  # fitted once by one worker, and its scores are dense
    external: ClassVar[bool] = False  # reads the user's files or calls their code, so no worker can fit it
    from_outside: ClassVar[bool] = False  # its scores may hold masks, and scaling keeps their exact order
    source_options: ClassVar[tuple[str, ...]] = ()  # those that bring an external factor's scores
    ranks_lists: ClassVar[bool] = False  # it is for [candidates], and not for [events]

    def fit(self, train: Training) -> Fitted:
        raise NotImplementedError

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        """A block for each of the `variants`. A user's scores don't depend on who else is in the block."""
        raise NotImplementedError

    def named(self, name: str) -> Self:
        """With the defaults that follow from its name in a study."""
        return self

    def check(self, train: Training) -> None:
        """Raises InputError, before any heavy work, if the factor can't be fitted to this data."""

    def inputs(self, train: Training) -> Sequence[object]:
        """What the scores depend on besides options and events, such as attributes, to be fingerprinted."""
        return ()

    def sees_every_event(self) -> bool:
        """False if only the pairs and their order change its scores, and not repeats or dates."""
        return True

    def needs_history(self) -> bool:
        """False if it has something to say about a new user."""
        return True

    def expressions(self) -> list[Expression]:
        """The SQL whose value it needs for each event."""
        return [Expression("where", self.where, is_condition=True)] if self.where else []

    def files(self) -> list[str]:
        """Those that it reads, besides the log's."""
        return []

    def sources(self, holdout: HoldoutName) -> list[str]:
        """Where each variant's scores come from, as the user gave it."""
        return ["its own code"] * len(self.variants())

    def notes(self, train: Training) -> list[str]:
        """What the user should hear about how it fits this data."""
        return []

    def notes_on_split(self, split: Split) -> list[str]:
        return self.notes(split.tune.train)

    def for_testing(self) -> Self:
        """The factor as it scores test users whose training events go further than the tuning users'."""
        return self

    def can_be_saved(self, fitted: Fitted) -> bool:
        """Whether a model to serve holds these arrays. If not, its caller passes the scores."""
        return True

    def needs_retraining(self, train: Training) -> bool:
        """Whether the user must train something of their own again before it is used with later events."""
        return False

    def definition(self) -> dict[str, Any]:
        """As an export or a saved model holds it, defaults included."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value not in (None, [])}

    @classmethod
    def from_saved(cls, definition: Mapping[str, Any]) -> Self:
        """For scoring with arrays that were fitted before."""
        return cls.model_validate(definition)

    def redefined(self, exported: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        """The same kind with an exported file's definition, and then some other options."""
        return self.model_validate({**exported, **options})

    def variants(self) -> list[dict[str, OptionValue]]:
        """Every choice of the `searched` options that are set, the last one changing fastest."""
        lists = {name: values for name in self.searched if (values := getattr(self, name))}
        return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]

    def search_space(self) -> dict[str, tuple[OptionValue, ...]]:
        """The options that list several values, floor and scale included."""
        options = {name: getattr(self, name) for name in (*self.searched, "floor", "scale")}
        return {name: values for name, values in options.items() if len(values or ()) > 1}

    def with_options(self, options: Mapping[str, Any]) -> Self:
        return self.model_validate(
            {name: getattr(self, name) for name in self.model_fields_set} | dict(options)
        )
