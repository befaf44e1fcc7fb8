"""The `item-knn` factor."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from factors.data import Training
from factors.factor import Fitted
from factors.kinds.item_to_item import LinkFinder, Links, LinksOnDemand
from factors.kinds.knn.options import Knn

if TYPE_CHECKING:
    from factors.kinds.knn.neighbors import Neighbors


class ItemKnn(Knn, LinksOnDemand):
    """Scores an item by its summed similarities to those of the user's items that are among its nearest."""

    kind: Literal["item-knn"] = "item-knn"

    searched = ("damping", "shrink", "neighbors", *LinksOnDemand.searched)
    fitted_separately = ("damping",)
    revision = 1

    def fit_graph(self, train: Training) -> Fitted:
        from factors.kinds.knn.neighbors import Neighbors, fit_neighbors

        graph = fit_neighbors(train.matrix.T.tocsr(), *self.damping or ())
        neighbors = Neighbors(graph, self.similarity)
        return graph | {"farthest": np.array([self._farthest(neighbors, shrink) for shrink in self.shrink])}

    def link_finder(self, fitted: Fitted) -> LinkFinder:
        from factors.kinds.knn.neighbors import Neighbors

        neighbors = Neighbors(fitted, self.similarity)

        def find_links(item: int) -> list[Links]:
            """An item links to those that keep it as a neighbour. There is a row for each shrink and size."""
            rows: list[Links] = []
            for shrink, farthest in zip(self.shrink, fitted["farthest"], strict=True):
                keys = neighbors.of_row(item, shrink)
                others, similarities = neighbors.indices(keys), neighbors.similarities(keys) * neighbors.unit
                for limits in farthest:
                    kept = neighbors.mirrored(keys, item) <= limits[others]
                    rows.append((others[kept], similarities[kept]))
                if "all" in self.neighbors:
                    rows.append((others, similarities))
            return rows

        return find_links

    def _farthest(self, neighbors: "Neighbors", shrink: float) -> NDArray[np.int64]:
        """The key of the farthest neighbour that each item keeps, as sizes other than "all" × items."""
        sizes = np.array([min(size, neighbors.count) for size in self.neighbors if size != "all"])
        limits = np.zeros((len(sizes), neighbors.count), np.int64)
        if not len(sizes):
            return limits
        for item in range(neighbors.count):
            keys = neighbors.of_row(item, shrink, n_sorted=sizes[-1])
            if len(keys):
                limits[:, item] = keys[np.minimum(sizes, len(keys)) - 1]
        return limits
