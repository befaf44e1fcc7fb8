"""The options of user-kNN and item-kNN."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from factors.kinds.common.weighting import Weighted
from factors.options import OneOrMore

Similarity = Literal["cosine", "jaccard", "loglikelihood"]
Size = int | Literal["all"]


def _size(value: object) -> object:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError(f'{value!r} is not a neighbourhood size. Give a whole number from 1, or "all".')
    return value


def _ascending(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
    """Sorts the sizes, since the earlier value wins between equal tuning scores and should be the smaller."""
    return tuple(sorted(sizes, key=lambda size: math.inf if size == "all" else size))


Sizes = Annotated[OneOrMore[Annotated[Size, BeforeValidator(_size)]], AfterValidator(_ascending)]


class Knn(Weighted):
    """The base of both kinds.

    `shrink` is added to the denominator of a similarity. With `damping`, an item that n users have counts
    n ** -damping in the overlap of two users, and likewise a user with n items in the overlap of two items.
    """

    similarity: Similarity = "cosine"
    neighbors: Sizes = ("all",)
    shrink: OneOrMore[Annotated[float, Field(ge=0)]] = (0.0,)
    damping: OneOrMore[Annotated[float, Field(ge=0, le=2)]] | None = None

    size_option = "neighbors"

    @model_validator(mode="after")
    def _loglikelihood_needs_plain_counts(self) -> Self:
        if self.similarity == "loglikelihood" and (options := self._options_that_change_counts()):
            raise ValueError(
                f'{options[0]} applies to "cosine" and "jaccard" only. Remove it for "loglikelihood".'
            )
        return self

    def _options_that_change_counts(self) -> list[str]:
        return [name for name in ("shrink", "damping") if any(getattr(self, name) or ())]
