"""The `item-knn` factor."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from factors.data import Training
from factors.factor import Scorer
from factors.kinds.common.history import Decays, check_decays
from factors.kinds.common.knn import Knn

if TYPE_CHECKING:
    from factors.kinds.common.neighbors import Neighbors


class ItemKnn(Knn):
    """Scores an item by its summed similarities to those of the user's items that are among its nearest."""

    kind: Literal["item-knn"] = "item-knn"
    decay: Decays = (1.0,)

    searched = ("shrink", "neighbors", "decay")

    def check(self, train: Training) -> None:
        check_decays(train, self.decay)

    def fit(self, train: Training) -> Scorer:
        from factors.kinds.common.item_links import LinkScorer
        from factors.kinds.common.neighbors import Neighbors
        from factors.kinds.common.sums import SparseRow

        neighbors = Neighbors(train.matrix.T.tocsr(), self.similarity)
        farthest = {shrink: self._farthest(neighbors, shrink) for shrink in self.shrink}

        def links(item: int) -> list[SparseRow]:
            """The items that keep this one as a neighbour, for each shrink and size."""
            rows: list[SparseRow] = []
            for shrink in self.shrink:
                keys = neighbors.of(item, shrink)
                others, similarities = neighbors.indices(keys), neighbors.similarities(keys) * neighbors.unit
                for limits in farthest[shrink]:
                    kept = neighbors.mirrored(keys, item) <= limits[others]
                    rows.append((others[kept], similarities[kept]))
                if "all" in self.neighbors:
                    rows.append((others, similarities))
            return rows

        return LinkScorer(train, links, len(self.shrink) * len(self.neighbors), self.decay)

    def _farthest(self, neighbors: "Neighbors", shrink: float) -> NDArray[np.int64]:
        """Sizes other than "all" × items: the key of the last neighbour that the item keeps."""
        sizes = np.array([min(size, neighbors.count) for size in self.neighbors if size != "all"])
        limits = np.zeros((len(sizes), neighbors.count), np.int64)
        for item in range(neighbors.count if len(sizes) else 0):
            keys = neighbors.of(item, shrink, in_order=sizes[-1])
            if len(keys):
                limits[:, item] = keys[np.minimum(sizes, len(keys)) - 1]
        return limits
