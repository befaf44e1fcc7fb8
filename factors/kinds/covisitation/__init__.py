"""The `co-visitation` factor."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from factors.data import Training
from factors.factor import Fitted, Scores
from factors.histories import Histories
from factors.kinds.common.weighting import Decays, Weights, require_order
from factors.kinds.item_to_item import ItemToItem
from factors.options import OneOrMore


class CoVisitation(ItemToItem):
    """Scores an item by how often users chose it just before or after the user's items.

    Each item keeps its `neighbors` strongest links. With two `hops`, the `neighbors` best items of the first
    hop pass their scores on through their own links, which reaches items that few users have.
    """

    kind: Literal["co-visitation"] = "co-visitation"
    window: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] = (5,)
    neighbors: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] = (100,)
    hops: OneOrMore[Annotated[int, Field(ge=1, le=2)]] = (1,)
    decay: Decays = (0.6,)

    fitted_separately = ("window", "neighbors", "hops")
    searched = (*fitted_separately, *ItemToItem.searched)
    revision = 1
    size_option = "neighbors"

    def check(self, train: Training) -> None:
        require_order(train, "a co-visitation factor")
        super().check(train)

    def sees_every_event(self) -> bool:
        return True

    def fit(self, train: Training) -> Fitted:
        from factors.kinds.covisitation.links import nearby_items

        (window,), (neighbors,) = self.window, self.neighbors
        return {"links": nearby_items(train.histories, window, neighbors)}

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        return [self.multiply(fitted, histories, weights) for weights in self.summed_events(histories)]

    def multiply(self, fitted: Fitted, histories: Histories, weights: Weights) -> Scores:
        from factors.kinds.common.sparse_rows import as_block, product, rows_of
        from factors.kinds.covisitation.links import best_of_rows

        (hops,), (neighbors,) = self.hops, self.neighbors
        links, width = rows_of(fitted["links"]), histories.n_items
        scores = product((histories.pair_starts, histories.pair_items, weights), links, width)
        if hops == 2:
            starts, items, values = scores
            scores = product((starts, items, best_of_rows(starts, values, neighbors)), links, width)
        return as_block(scores, width)
