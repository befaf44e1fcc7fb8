"""How much each event counts: by its own weight, by the calendar, and by its place in the user's history."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from scipy.sparse import csr_array

from factors.data import Training
from factors.durations import Duration, seconds_in
from factors.errors import InputError
from factors.factor import Factor
from factors.histories import Expression, Histories
from factors.options import OneOrMore

Weights = NDArray[np.float64]
Decays = OneOrMore[Annotated[float, Field(ge=0, le=1)]]
Sql = Annotated[str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]

WEIGHTING = ("event_weight", "half_life")  # these come last among a kind's searched options
MAX_HALF_LIVES = 60  # a weight that has halved this often still leaves float32 room for much older events


class Weighted(Factor):
    """A factor whose events may be weighted. Where they are, a user's repeated events with an item add up."""

    event_weight: OneOrMore[Sql] | None = None
    half_life: OneOrMore[Duration] | None = None

    # False if a history's weights matter only to its own scores, so that they may all be rescaled.
    compares_users: ClassVar[bool] = True

    def check(self, train: Training) -> None:
        if self.half_life and train.histories.elapsed is None:
            raise InputError(
                "half_life needs dates or epoch values, and the events have none. Set events.time, "
                "or use decay, which needs only their order."
            )

    def expressions(self) -> list[Expression]:
        weights = [Expression("event_weight", sql, False, self.where) for sql in self.event_weight or ()]
        return super().expressions() + weights

    def sees_every_event(self) -> bool:
        return bool(self.event_weight or self.half_life)

    def event_weights(self, histories: Histories) -> Iterator[Weights]:
        """Yields each event's weight for each choice of `event_weight` and `half_life`, one at a time."""
        elapsed = (
            histories.elapsed[histories.steps] if self.half_life and histories.elapsed is not None else None
        )
        for sql, half_life in product(self.event_weight or [None], self.half_life or [None]):
            if half_life is None:
                weights = np.ones(len(histories.items))
            else:
                assert elapsed is not None
                ages = elapsed / seconds_in(half_life)
                weights = np.exp2(-(ages if self.compares_users else _kept_above_zero(ages, histories)))
            yield weights if sql is None else weights * histories.values[sql]

    def pair_weights(self, histories: Histories, decays: Sequence[float] = (1,)) -> list[Weights]:
        """The weights of `histories.pair_items`, for each choice of decay, `event_weight` and `half_life`."""
        if self.sees_every_event():
            summed = [histories.summed_by_pair(weights) for weights in self.event_weights(histories)]
        else:
            summed = [np.ones(len(histories.pair_items))]
        return [
            weights if decay == 1 else weights * decay ** np.asarray(histories.age)
            for decay, weights in product(decays, summed)
        ]

    def weighted_matrix(self, histories: Histories) -> csr_array:
        """Histories × items, with each pair's float32 weight, for a kind that fits each weighting apart."""
        (weights,) = self.pair_weights(histories)
        return histories.as_matrix(weights.astype(np.float32))


def _kept_above_zero(ages: Weights, histories: Histories) -> Weights:
    """Shifts the ages, in half-lives, of a user who has long been away, or all weights would round to 0."""
    lengths = np.diff(histories.starts)
    newest = np.minimum.reduceat(ages, histories.starts[:-1][lengths > 0])
    return np.asarray(ages - np.maximum(newest - MAX_HALF_LIVES, 0).repeat(lengths[lengths > 0]))


def require_order(train: Training, needed_by: str) -> None:
    """Raises InputError if the events have no time order."""
    if train.histories.steps is None:
        raise InputError(
            f"{needed_by} needs a time order, and the events have none. "
            "Set events.time, or events.ordered = true if the file is in time order."
        )


class Decaying(Weighted):
    """With `decay`, a user's newest time counts 1, the time before counts `decay`, and so on."""

    decay: Decays = (1.0,)

    def check(self, train: Training) -> None:
        super().check(train)
        if min(self.decay) < 1:
            require_order(train, f"decay = {min(self.decay)}")
