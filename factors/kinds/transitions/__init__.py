"""The `transitions` factor."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from factors.data import Indices, Training
from factors.factor import Fitted
from factors.kinds.common.weighting import Decays, require_order
from factors.kinds.item_to_item import Links, LinksOnDemand
from factors.options import OneOrMore


class Transitions(LinksOnDemand):
    """Scores an item by how often it follows the user's items, within `window` time steps."""

    kind: Literal["transitions"] = "transitions"
    window: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] = (5,)
    decay: Decays = (0.6,)

    searched = ("window", *LinksOnDemand.searched)
    revision = 1

    def check(self, train: Training) -> None:
        require_order(train, "a transitions factor")
        super().check(train)

    def fit_graph(self, train: Training) -> Fitted:
        from factors.kinds.transitions.followers import fit_followers

        pairs = train.histories
        return fit_followers(pairs.pair_starts, pairs.pair_items, np.asarray(pairs.age), pairs.n_items)

    def n_choices(self) -> int:
        return len(self.window)

    def links_of(self, fitted: Fitted, items: Indices) -> Links:
        from factors.kinds.transitions.followers import followers_of

        return followers_of(fitted, items, self.window)
