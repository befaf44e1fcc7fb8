"""How much each event counts: by its own weight, by the calendar, and by its place in the user's history."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from scipy.sparse import csr_array

from factors.data import Training
from factors.durations import Duration, as_duration, seconds_in
from factors.errors import InputError
from factors.factor import Factor
from factors.histories import Expression, Histories
from factors.options import OneOrMore

Weights = NDArray[np.float64]
Decays = OneOrMore[Annotated[float, Field(ge=0, le=1)]]
Sql = Annotated[str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]

WEIGHTING = ("event_weight", "half_life")  # these come last among a kind's searched options
MAX_HALF_LIVES = 60  # a weight that has halved this often still leaves float32 room for much older events


def is_share(length: str) -> bool:
    """Whether a length of time is given as a share of the log's events, such as "5%"."""
    return length.endswith("%")


def _duration_or_share(given: object) -> str:
    text = str(given).strip()
    if not is_share(text):
        return as_duration(given)
    found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,3})?) *%", text)
    if not found or not float(found[1]):
        raise ValueError(f'{given!r} is not a share of the events. Give one above 0, such as "5%".')
    return f"{found[1]}%"


# A share has a meaning only for the whole log, so it suits the kinds that weigh events only in their fit.
HalfLivesOrShares = OneOrMore[Annotated[str, BeforeValidator(_duration_or_share)]]


def ages_in(length: str, histories: Histories) -> Weights:
    """How long ago each event was, in multiples of a duration or of a share of these events."""
    if not is_share(length):
        return _seconds_ago(histories) / seconds_in(length)
    assert histories.steps is not None
    n_events = len(histories.steps)
    n_later = n_events - np.bincount(histories.steps).cumsum()[histories.steps]
    return np.asarray(n_later / (n_events * float(length[:-1]) / 100))


def _seconds_ago(histories: Histories) -> Weights:
    assert histories.elapsed is not None
    return np.asarray(histories.elapsed[histories.steps], np.float64)


def require_clock(train: Training, option: str, lengths: Sequence[str]) -> None:
    """Raises InputError if the events' times can't measure these durations or shares."""
    if train.histories.elapsed is None and not all(map(is_share, lengths)):
        raise InputError(
            f"{option} needs dates or epoch values, and the events have none. Set events.time, or use decay "
            'or a share of the events such as "5%" where the kind takes one: they need only an order.'
        )
    if lengths:
        require_order(train, f'{option} = "{lengths[0]}"')


class Weighted(Factor):
    """A factor whose events may be weighted. Where they are, a user's repeated events with an item add up."""

    event_weight: OneOrMore[Sql] | None = None
    half_life: OneOrMore[Duration] | None = None

    # False if a history's weights matter only to its own scores, so that they may all be rescaled.
    compares_users: ClassVar[bool] = True

    def check(self, train: Training) -> None:
        require_clock(train, "half_life", self.half_life or ())

    def expressions(self) -> list[Expression]:
        weights = [Expression("event_weight", sql, False, self.where) for sql in self.event_weight or ()]
        return super().expressions() + weights

    def sees_every_event(self) -> bool:
        return bool(self.event_weight or self.half_life)

    def event_weights(self, histories: Histories) -> Iterator[Weights]:
        """Yields each event's weight for each choice of `event_weight` and `half_life`, one at a time."""
        seconds = None  # how long ago each event was, which is slow to look up
        for sql, half_life in product(self.event_weight or [None], self.half_life or [None]):
            if half_life is None:
                weights = np.ones(len(histories.items))
            else:
                if is_share(half_life):
                    ages = ages_in(half_life, histories)
                else:
                    seconds = _seconds_ago(histories) if seconds is None else seconds
                    ages = seconds / seconds_in(half_life)
                ages = ages if self.compares_users else _kept_above_zero(ages, histories)
                weights = np.exp2(np.negative(ages, out=ages), out=ages)
            yield weights if sql is None else weights * histories.values[sql]

    def pair_weights(self, histories: Histories, decays: Sequence[float] = (1,)) -> list[Weights]:
        """The weights of `histories.pair_items`, for each choice of decay, `event_weight` and `half_life`."""
        if not self.sees_every_event():
            n_pairs = len(histories.pair_items)
            return [
                np.ones(n_pairs) if decay == 1 else decay ** np.asarray(histories.age) for decay in decays
            ]
        summed = [histories.summed_by_pair(weights) for weights in self.event_weights(histories)]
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

    def summed_events(self, histories: Histories) -> list[Weights]:
        """As `pair_weights`, but each of a pair's events decays by its own age and not by the latest's."""
        weightings = list(self.event_weights(histories))
        decayed = [1 if decay == 1 else decay ** np.asarray(histories.event_age) for decay in self.decay]
        return [histories.summed_by_pair(weights * fading) for fading in decayed for weights in weightings]
