"""The `transitions` factor."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Decaying, Decays, require_order
from factors.options import OneOrMore

if TYPE_CHECKING:
    from factors.kinds.common.item_links import Links


class Transitions(Decaying):
    """Scores an item by how often it follows the user's items, within `window` time steps."""

    kind: Literal["transitions"] = "transitions"
    window: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] = (5,)
    decay: Decays = (0.6,)

    searched = ("window", "decay", *WEIGHTING)
    revision = 1
    compares_users = False

    def check(self, train: Training) -> None:
        require_order(train, "a transitions factor")
        super().check(train)

    def fit(self, train: Training) -> Fitted:
        from factors.kinds.common.followers import fit_followers
        from factors.kinds.common.item_links import keep_links

        fitted = fit_followers(train.histories)
        return fitted | keep_links(train.histories, self._links(fitted))

    def score_users(self, fitted: Fitted, histories: Histories) -> list[csr_array]:
        from factors.kinds.common.item_links import sum_links

        weightings = self.pair_weights(histories, self.decay)
        return sum_links(fitted, histories, self._links(fitted), len(self.window), weightings)

    def _links(self, fitted: Fitted) -> "Links":
        from factors.kinds.common.followers import followers_of

        return lambda item: [followers_of(fitted, item, window) for window in self.window]
