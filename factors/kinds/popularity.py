"""The `popularity` factor."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Fitted, SharedRows
from factors.histories import Histories
from factors.kinds.common.attributes import find_attribute
from factors.kinds.common.weighting import (
    WEIGHTING,
    Decaying,
    HalfLivesOrShares,
    Weights,
    ages_in,
    require_clock,
)

PRIOR_USERS = 20  # this many average users join each group, so that a small one leans on the overall list
ROUNDING = 1e-9  # An event that comes exactly `skip_first` after the first counts.


class Popularity(Decaying):
    """Scores an item by how many training users have it: all of them, or those of the user's group.

    `skip_first` leaves out each user's events for that long after their first, since what newcomers choose
    says little about established users.
    """

    kind: Literal["popularity"] = "popularity"
    by: str | None = None
    skip_first: HalfLivesOrShares | None = None
    half_life: HalfLivesOrShares | None = None

    searched = ("skip_first", "decay", *WEIGHTING)
    fitted_separately = ("skip_first",)
    revision = 1

    def needs_history(self) -> bool:
        return False

    def is_same_for_everyone(self) -> bool:
        return self.by is None

    def check(self, train: Training) -> None:
        super().check(train)
        require_clock(train, "skip_first", self.skip_first or ())
        self.inputs(train)

    def sees_every_event(self) -> bool:
        return super().sees_every_event() or bool(self.skip_first)

    def event_weights(self, histories: Histories) -> Iterator[Weights]:
        if not self.skip_first:
            return super().event_weights(histories)
        (skip_first,), lengths = self.skip_first, np.diff(histories.starts)
        ages = ages_in(skip_first, histories)
        of_first = np.maximum.reduceat(ages, histories.starts[:-1][lengths > 0]).repeat(lengths[lengths > 0])
        return (weights * (of_first - ages >= 1 - ROUNDING) for weights in super().event_weights(histories))

    def inputs(self, train: Training) -> Sequence[object]:
        return () if self.by is None else (find_attribute(train, "users", self.by).codes,)

    def fit(self, train: Training) -> Fitted:
        """`overall` and `prior` are variants × items. Each variant's `counts` are groups × items."""
        items, width = train.histories.pair_items, len(train.item_ids)
        weightings = self.pair_weights(train.histories, self.decay)
        overall = np.array([np.bincount(items, weights, width) for weights in weightings])
        if self.by is None:
            return {"overall": overall}
        group_of: Indices = find_attribute(train, "users", self.by).codes + 1  # 0 is unknown
        lengths = np.diff(train.histories.pair_starts)
        cells, shape = (group_of.repeat(lengths), items), (int(group_of.max()) + 1, width)
        return {
            "overall": overall,
            "prior": PRIOR_USERS * overall / max(int(np.count_nonzero(lengths)), 1),
            "group_of": np.append(group_of, 0),  # a stranger's index, -1, picks the added 0
        } | {f"counts{n}": csr_array((weights, cells), shape=shape) for n, weights in enumerate(weightings)}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[SharedRows]:
        if self.by is None:
            alike = np.zeros(len(histories.users), np.int32)
            return [SharedRows(overall[None].astype(np.float32), alike) for overall in fitted["overall"]]
        groups, row_of = np.unique(fitted["group_of"][histories.users], return_inverse=True)
        blocks = []
        for n, overall in enumerate(fitted["overall"]):
            rows = fitted[f"counts{n}"][groups].toarray() + fitted["prior"][n]
            rows[groups == 0] = overall
            blocks.append(SharedRows(rows.astype(np.float32), row_of.astype(np.int32)))
        return blocks
