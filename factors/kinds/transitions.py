"""The `transitions` factor."""

from typing import Annotated, Literal

from pydantic import Field

from factors.data import Training
from factors.factor import Factor, Scorer
from factors.kinds.common.history import Decays, ages
from factors.options import OneOrMore


class Transitions(Factor):
    """Scores an item by how often it follows the user's items, within `window` time steps."""

    kind: Literal["transitions"] = "transitions"
    window: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] = (5,)
    decay: Decays = (0.6,)

    searched = ("window", "decay")

    def check(self, train: Training) -> None:
        ages(train, "a transitions factor")

    def fit(self, train: Training) -> Scorer:
        from factors.kinds.common.followers import Followers
        from factors.kinds.common.item_links import LinkScorer
        from factors.kinds.common.sums import SparseRow

        followers = Followers(train.matrix, ages(train, "a transitions factor"))

        def links(item: int) -> list[SparseRow]:
            return [followers.of(item, window) for window in self.window]

        return LinkScorer(train, links, len(self.window), self.decay)
