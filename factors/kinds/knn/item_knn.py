"""The `item-knn` factor."""

from typing import Literal

import numpy as np

from factors.data import Indices, Training
from factors.factor import Fitted
from factors.kinds import item_to_item
from factors.kinds.item_to_item import Links, LinksOnDemand, as_kept_links
from factors.kinds.knn.options import Knn
from factors.mapping import read_only


class ItemKnn(Knn, LinksOnDemand):
    """Scores an item by its summed similarities to those of the user's items that are among its nearest."""

    kind: Literal["item-knn"] = "item-knn"

    searched = ("damping", "shrink", "neighbors", *LinksOnDemand.searched)
    fitted_separately = ("damping",)
    revision = 1

    def fit_graph(self, train: Training) -> Fitted:
        from factors.kinds.knn.neighbors import Neighbors, fit_neighbors
        from factors.kinds.knn.sums import kept_neighbors, links_from_kept

        graph = fit_neighbors(train.matrix.T.tocsr(), *self.damping or ())
        neighbors, n_items = Neighbors.of(graph, self.similarity), len(train.item_ids)
        sizes = np.array([min(size, n_items) for size in self.neighbors if size != "all"], np.int64)
        # If there is room for all the links, the search for each item's neighbours has found them already.
        can_keep_all = len(self.shrink) == 1 and "all" not in self.neighbors
        room = 2 * item_to_item.KEPT_LINKS * int(sizes[-1]) // int(sizes.sum()) if can_keep_all else 0
        found = [kept_neighbors(neighbors, float(shrink), sizes, room) for shrink in self.shrink]
        _, starts, kept = found[0]
        if can_keep_all and starts[-1] <= room:
            return as_kept_links(
                np.arange(n_items) * len(sizes), links_from_kept(neighbors, starts, kept, sizes)
            )
        return graph | {"farthest": read_only(np.array([farthest for farthest, _, _ in found]))}

    def n_choices(self) -> int:
        return len(self.shrink) * len(self.neighbors)

    def links_of(self, fitted: Fitted, items: Indices) -> Links:
        from factors.kinds.knn.neighbors import Neighbors
        from factors.kinds.knn.sums import links_to_keepers

        neighbors, shrinks = Neighbors.of(fitted, self.similarity), np.array(self.shrink, float)
        return links_to_keepers(neighbors, items, shrinks, fitted["farthest"], len(self.neighbors))
