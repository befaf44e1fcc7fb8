"""What a factor kind is: options, and "fit, then score this block of users"."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.options import OneOrMore, Options

Scale = Literal["max", "rank", "reciprocal-rank", "global"]
OptionValue = int | float | str


@dataclass(frozen=True)
class SharedRows:
    """Scores that many users share: the block's n-th user has `rows[row_of[n]]`."""

    rows: NDArray[np.float32]
    row_of: Indices


# Raw scores, a block's users × all items. What a sparse block leaves out is missing, which for scores
# that are never negative is the same as 0. Its indices need not be sorted, but hold no duplicates.
Scores = NDArray[np.float32] | csr_array | SharedRows

# Scores a block of users once for each of the factor's variants. A user's scores don't depend on the block.
Scorer = Callable[[Indices], Sequence[Scores]]


class Factor(Options):
    """A way to score items. Options named in `searched` may list several values."""

    kind: str
    floor: OneOrMore[Annotated[float, Field(ge=0, lt=1)]] = (0.01,)
    scale: OneOrMore[Scale] = ("max",)

    searched: ClassVar[tuple[str, ...]] = ()  # the kind's OneOrMore options that change its raw scores
    slow_to_fit: ClassVar[bool] = False  # fitted once by one worker, and its scores are dense
    external: ClassVar[bool] = False  # reads the user's files or calls their code, so no worker can fit it

    def fit(self, train: Training) -> Scorer:
        raise NotImplementedError

    def check(self, train: Training) -> None:
        """Raises InputError, before any heavy work, if the factor can't be fitted to this data."""

    def inputs(self, train: Training) -> Sequence[object]:
        """What the scores depend on besides options and events, such as attributes, to be fingerprinted."""
        return ()

    def variants(self) -> list[dict[str, OptionValue]]:
        """Every choice of the `searched` options, the last one changing fastest."""
        lists = [getattr(self, name) for name in self.searched]
        return [dict(zip(self.searched, values, strict=True)) for values in product(*lists)]

    def search_space(self) -> dict[str, tuple[OptionValue, ...]]:
        """The options that list several values, floor and scale included."""
        options = {name: getattr(self, name) for name in (*self.searched, "floor", "scale")}
        return {name: values for name, values in options.items() if len(values) > 1}

    def with_options(self, options: Mapping[str, Any]) -> Self:
        return self.model_validate(
            {name: getattr(self, name) for name in self.model_fields_set} | dict(options)
        )
