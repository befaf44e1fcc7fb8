"""The `item-knn` factor."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.knn import Knn
from factors.kinds.common.weighting import WEIGHTING, Decaying

if TYPE_CHECKING:
    from factors.kinds.common.item_links import Links
    from factors.kinds.common.neighbors import Neighbors
    from factors.kinds.common.sums import SparseRow


class ItemKnn(Knn, Decaying):
    """Scores an item by its summed similarities to those of the user's items that are among its nearest."""

    kind: Literal["item-knn"] = "item-knn"

    searched = ("shrink", "neighbors", "decay", *WEIGHTING)
    revision = 1
    compares_users = False

    def fit(self, train: Training) -> Fitted:
        from factors.kinds.common.item_links import keep_links
        from factors.kinds.common.neighbors import Neighbors, fit_neighbors

        fitted = fit_neighbors(train.matrix.T.tocsr())
        neighbors = Neighbors(fitted, self.similarity)
        fitted["farthest"] = np.array([self._farthest(neighbors, shrink) for shrink in self.shrink])
        return fitted | keep_links(train.histories, self._links(fitted))

    def score_users(self, fitted: Fitted, histories: Histories) -> list[csr_array]:
        from factors.kinds.common.item_links import sum_links

        n_choices, weightings = (
            len(self.shrink) * len(self.neighbors),
            self.pair_weights(histories, self.decay),
        )
        return sum_links(fitted, histories, self._links(fitted), n_choices, weightings)

    def _links(self, fitted: Fitted) -> "Links":
        from factors.kinds.common.neighbors import Neighbors

        neighbors = Neighbors(fitted, self.similarity)

        def links(item: int) -> "list[SparseRow]":
            """The items that keep this one as a neighbour, for each shrink and size."""
            rows: list[SparseRow] = []
            for shrink, farthest in zip(self.shrink, fitted["farthest"], strict=True):
                keys = neighbors.of(item, shrink)
                others, similarities = neighbors.indices(keys), neighbors.similarities(keys) * neighbors.unit
                for limits in farthest:
                    kept = neighbors.mirrored(keys, item) <= limits[others]
                    rows.append((others[kept], similarities[kept]))
                if "all" in self.neighbors:
                    rows.append((others, similarities))
            return rows

        return links

    def _farthest(self, neighbors: "Neighbors", shrink: float) -> NDArray[np.int64]:
        """Sizes other than "all" × items: the key of the last neighbour that the item keeps."""
        sizes = np.array([min(size, neighbors.count) for size in self.neighbors if size != "all"])
        limits = np.zeros((len(sizes), neighbors.count), np.int64)
        for item in range(neighbors.count if len(sizes) else 0):
            keys = neighbors.of(item, shrink, in_order=sizes[-1])
            if len(keys):
                limits[:, item] = keys[np.minimum(sizes, len(keys)) - 1]
        return limits
