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

        by_item = train.matrix.T.tocsr()
        graph = fit_neighbors(by_item, *self.damping or ())
        neighbors, n_items = Neighbors.of(graph, self.similarity), len(train.item_ids)
        sizes = np.array([min(size, n_items) for size in self.neighbors if size != "all"], np.int64)
        # No item has more neighbours than its users have other items.
        most_neighbors = by_item @ (np.diff(train.matrix.indptr) - 1.0)
        most_links = [int(np.minimum(most_neighbors, size).sum()) for size in sizes]
        can_keep_all = len(self.shrink) == 1 and "all" not in self.neighbors
        if can_keep_all and sum(most_links) <= 2 * item_to_item.KEPT_LINKS:
            # The search for each item's neighbours then finds all the links.
            shrink = float(self.shrink[0])
            _, starts, kept = kept_neighbors(neighbors, most_neighbors > 0, shrink, sizes, most_links[-1])
            links = links_from_kept(neighbors, starts, kept, sizes)
            return as_kept_links(np.arange(n_items) * len(sizes), links)
        # Most items of a huge catalogue keep every neighbour that they have, and need no search.
        must_choose = most_neighbors > (sizes[0] if len(sizes) else np.inf)
        farthest = [kept_neighbors(neighbors, must_choose, float(s), sizes, 0)[0] for s in self.shrink]
        return graph | {"farthest": read_only(np.array(farthest))}

    def n_choices(self) -> int:
        return len(self.shrink) * len(self.neighbors)

    def links_of(self, fitted: Fitted, items: Indices) -> Links:
        from factors.kinds.knn.neighbors import Neighbors
        from factors.kinds.knn.sums import links_to_keepers

        neighbors, shrinks = Neighbors.of(fitted, self.similarity), np.array(self.shrink, float)
        return links_to_keepers(neighbors, items, shrinks, fitted["farthest"], len(self.neighbors))
