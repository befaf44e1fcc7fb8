"""Base classes for kinds that score a history by the links from its items to other items."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Fitted, Scores
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Decaying, Weights

KEPT_LINKS = 12_000_000  # 12 bytes each
MANY_USERS = 2_000  # the links of an item with this many users take milliseconds to compute
KEPT_FOR_MANY = 4  # so such items may take this many times the room

Links = tuple[Indices, NDArray[Any]]  # the items that one item links to, and each link's strength
LinkFinder = Callable[[int], Sequence[Links]]


class ItemToItem(Decaying):
    """Scores are the weighted histories times an items × items matrix of links.

    The simplest subclass has only a `fit`, which returns that matrix under the name "links". One
    that holds the matrix as a product of smaller ones also overrides `multiply`. A subclass lists its own
    searched options in both `searched` and `fitted_separately`. The options `decay`, `event_weight` and
    `half_life` weigh the history's items, so all their values share a fit.
    """

    searched: ClassVar[tuple[str, ...]] = ("decay", *WEIGHTING)
    compares_users = False

    def multiply(self, fitted: Fitted, histories: Histories, weights: Weights) -> Scores:
        """Returns histories × items. `weights` has an entry for each of `histories.pair_items`."""
        return as_float32_block(histories.as_matrix(weights) @ fitted["links"])

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        return [self.multiply(fitted, histories, w) for w in self.pair_weights(histories, self.decay)]


class LinksOnDemand(ItemToItem):
    """For a matrix of links that may be too large to hold. Links must not be negative.

    A subclass says how to compute one item's links. The fit keeps those of the most popular items, which
    are asked for most and cost the most, and scoring computes the others when a history has them. The
    subclass's own options come first in `searched`, and their values may share a fit.
    """

    def fit_graph(self, train: Training) -> Fitted:
        """The arrays from which links are computed."""
        raise NotImplementedError

    def link_finder(self, fitted: Fitted) -> LinkFinder:
        """A function from an item to its links, for each choice of the subclass's own searched options."""
        raise NotImplementedError

    def fit(self, train: Training) -> Fitted:
        graph = self.fit_graph(train)
        return graph | _links_of_popular_items(train.histories, self.link_finder(graph))

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        from factors.kinds.common.sparse_rows import RowSum, SparseRow, stack

        weightings = self.pair_weights(histories, self.decay)
        n_choices = len(self.variants()) // len(weightings)
        find_links = self.link_finder(fitted)
        kept = (fitted["link_starts"], fitted["linked"], fitted["strengths"])
        first_rows = fitted["first_row"][histories.pair_items]
        variants = [(choice, weights) for choice in range(n_choices) for weights in weightings]
        sums = [RowSum(histories.n_items) for _ in variants]
        blocks: list[list[SparseRow]] = [[] for _ in variants]
        for first, end in pairwise(histories.pair_starts.tolist()):
            start = first
            # Each run of kept items is added in one call, and then the item that ends the run.
            for stop in [*(first + np.flatnonzero(first_rows[first:end] < 0)).tolist(), end]:
                computed = find_links(int(histories.pair_items[stop])) if stop < end else None
                for total, (choice, weights) in zip(sums, variants, strict=True):
                    total.add_stored(kept, first_rows[start:stop] + choice, weights[start:stop])
                    if computed:
                        total.add(computed[choice], weights[stop])
                start = stop + 1
            for total, block in zip(sums, blocks, strict=True):
                block.append(total.read())
                total.clear()
        return [stack(block, histories.n_items) for block in blocks]


def as_float32_block(product: csr_array | NDArray[Any]) -> Scores:
    """Converts a sparse product in place, since SciPy's `astype` would also sort its indices."""
    if isinstance(product, np.ndarray):
        return product.astype(np.float32)
    product.data = product.data.astype(np.float32)
    return product


def _links_of_popular_items(histories: Histories, find_links: LinkFinder) -> Fitted:
    """A sparse matrix in which a kept item has a row for each choice, from `first_row[item]`, or else -1."""
    n_users = np.bincount(histories.pair_items, minlength=histories.n_items)
    first_row, size = np.full(histories.n_items, -1), 0
    rows: list[Links] = []
    for item in np.argsort(-n_users, kind="stable").tolist():
        first_row[item] = len(rows)
        found = find_links(item)
        rows += found
        size += sum(len(linked) for linked, _ in found)
        if size > KEPT_LINKS * (KEPT_FOR_MANY if n_users[item] >= MANY_USERS else 1):
            break
    linked, strengths = zip(*rows, strict=True)
    return {
        "first_row": first_row,
        "link_starts": np.cumsum([0, *map(len, linked)]),
        "linked": np.concatenate(linked),
        "strengths": np.concatenate(strengths),
    }
