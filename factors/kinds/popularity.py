"""The `popularity` factor."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Fitted, SharedRows
from factors.histories import Histories
from factors.kinds.common.attributes import find_attribute
from factors.kinds.common.weighting import WEIGHTING, Decaying

PRIOR_USERS = 20  # this many average users join each group, so that a small one leans on the overall list


class Popularity(Decaying):
    """Scores an item by how many training users have it: all of them, or those of the user's group."""

    kind: Literal["popularity"] = "popularity"
    by: str | None = None

    searched = ("decay", *WEIGHTING)
    revision = 1

    def needs_history(self) -> bool:
        return False

    def check(self, train: Training) -> None:
        super().check(train)
        self.inputs(train)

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
