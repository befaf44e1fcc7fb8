"""The `queues` factor."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Factor, Fitted, Scale
from factors.histories import Histories
from factors.kinds.common.attributes import find_attribute
from factors.options import OneOrMore

MOST_POPULAR = 2000  # the items that are sorted into queues, one queue for each value of the attribute
LIST_LENGTH = 1000  # the list that is drawn from the queues. Both sizes are the paper's


class Queues(Factor):
    """Reorders the popularity list so that an attribute's values come in the user's own proportions."""

    kind: Literal["queues"] = "queues"
    attribute: str
    min_history: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] = (3,)
    significance: OneOrMore[Annotated[float, Field(gt=0, le=1)]] = (0.1,)
    scale: OneOrMore[Scale] = ("rank",)

    searched = ("min_history", "significance")
    revision = 1

    def sees_every_event(self) -> bool:
        return False

    def needs_history(self) -> bool:
        return False

    def check(self, train: Training) -> None:
        find_attribute(train, "items", self.attribute)

    def inputs(self, train: Training) -> Sequence[object]:
        return (find_attribute(train, "items", self.attribute).codes,)

    def fit(self, train: Training) -> Fitted:
        items = train.histories.pair_items
        queue_of = find_attribute(train, "items", self.attribute).codes + 1  # unknown is a queue too
        counts = np.bincount(items, minlength=len(queue_of)) * train.allowed
        return {
            "queue_of": queue_of,
            "shares": np.bincount(queue_of[items], minlength=queue_of.max() + 1) / max(len(items), 1),
            "popular": np.argsort(-counts, kind="stable")[: min(MOST_POPULAR, np.count_nonzero(counts))],
        }

    def score_users(self, fitted: Fitted, histories: Histories) -> list[csr_array]:
        from factors.kinds.common.sparse_rows import SparseRow, stack

        queue_of, shares, popular = fitted["queue_of"], fitted["shares"], fitted["popular"]
        falling = np.arange(LIST_LENGTH, 0, -1, dtype=np.float32)

        def score_user(n: int, min_history: int, significance: float) -> SparseRow:
            own = histories.pair_items[histories.pair_starts[n] : histories.pair_starts[n + 1]]
            ranking = popular[~np.isin(popular, histories.ruled_out(n), kind="table")]
            owned = np.bincount(queue_of[own], minlength=len(shares))
            if len(own) >= min_history and _p_value(owned, shares) <= significance:
                ranking = ranking[_interleave(queue_of[ranking], owned)]
            return ranking[:LIST_LENGTH].astype(np.int32), falling[: len(ranking)]

        return [
            stack([score_user(n, *choice) for n in range(len(histories.users))], len(queue_of))
            for choice in product(self.min_history, self.significance)
        ]


def _p_value(owned: NDArray[np.intp], shares: NDArray[np.float64]) -> float:
    """The chance that a user leans this far to some queue: exact binomial tails, Bonferroni-corrected.

    For each queue, `owned` counts the user's items, and `shares` is its share of all users' items.
    """
    from scipy.special import bdtrc

    held = owned > 0
    tails = bdtrc(owned[held] - 1, owned.sum(), shares[held])
    return min(float(tails.min() * np.count_nonzero(shares)), 1.0)


def _interleave(queues: Indices, owned: NDArray[np.intp]) -> NDArray[np.intp]:
    """Sainte-Laguë's order: a queue's k-th item is due at (k − ½) / the user's items of that queue.

    Equal times go to the more popular item. Queues that the user has nothing of are never due, and come last.
    """
    by_queue = np.argsort(queues, kind="stable")
    grouped = queues[by_queue]
    place = np.empty(len(queues))
    place[by_queue] = np.arange(len(queues)) - np.searchsorted(grouped, grouped)
    with np.errstate(divide="ignore"):
        return np.argsort((place + 0.5) / owned[queues], kind="stable")
