"""The `item-knn` factor."""

from typing import Literal

import numpy as np

from factors.data import Indices, Training
from factors.factor import Fitted
from factors.kinds.item_to_item import Links, LinksOnDemand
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
        from factors.kinds.knn.sums import farthest_kept

        graph = fit_neighbors(train.matrix.T.tocsr(), *self.damping or ())
        neighbors, n_items = Neighbors.of(graph, self.similarity), len(train.item_ids)
        sizes = np.array([min(size, n_items) for size in self.neighbors if size != "all"], np.int64)
        farthest = [farthest_kept(neighbors, float(shrink), sizes) for shrink in self.shrink]
        return graph | {"farthest": read_only(np.array(farthest))}

    def n_choices(self) -> int:
        return len(self.shrink) * len(self.neighbors)

    def links_of(self, fitted: Fitted, items: Indices) -> Links:
        from factors.kinds.knn.neighbors import Neighbors
        from factors.kinds.knn.sums import links_to_keepers

        neighbors, shrinks = Neighbors.of(fitted, self.similarity), np.array(self.shrink, float)
        return links_to_keepers(neighbors, items, shrinks, fitted["farthest"], len(self.neighbors))
