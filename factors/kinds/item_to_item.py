"""Base classes for kinds that score a history by the links from its items to other items."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from factors.data import Indices, Training
from factors.factor import Fitted, Scores
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Decaying, Weights
from factors.mapping import read_only
from factors.runs import run_starts

KEPT_LINKS = 12_000_000  # 12 bytes each
MANY_USERS = 2_000  # the links of an item with this many users take milliseconds to compute
KEPT_FOR_MANY = 4  # so such items may take this many times the room
FIRST_PART = 16  # items whose links the fit computes before it knows how many they have
AT_ONCE = 2048  # about the most items whose links are computed for scoring in one go

# Rows of links: where each starts, the items that it links to, and each link's strength.
Links = tuple[NDArray[np.int64], Indices, NDArray[np.float64]]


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

    A subclass says how to compute some items' links. The fit keeps those of the most popular items, which
    are asked for most and cost the most, and scoring computes the others when a history has them. The
    subclass's own options come first in `searched`, and their values may share a fit.
    """

    def fit_graph(self, train: Training) -> Fitted:
        """The arrays from which links are computed, or else every item's links from `as_kept_links`."""
        raise NotImplementedError

    def links_of(self, fitted: Fitted, items: Indices) -> Links:
        """For each of the items in turn, a row for each choice of the subclass's own searched options."""
        raise NotImplementedError

    def n_choices(self) -> int:
        """The number of choices of the subclass's own searched options that share a fit."""
        return 1

    def fit(self, train: Training) -> Fitted:
        graph, histories = self.fit_graph(train), train.histories
        if "first_row" in graph:
            return graph
        n_users = np.bincount(histories.pair_items, minlength=histories.n_items)
        by_popularity = np.argsort(-n_users, kind="stable").astype(np.int32)
        parts: list[Links] = []
        n_kept = size = 0
        room = KEPT_LINKS
        while n_kept < len(n_users) and size <= room:
            # Later items have fewer links, so a part is no larger than the room that is left.
            count = max(min(n_kept, (room - size) * n_kept // max(size, 1)), FIRST_PART)
            parts.append(self.links_of(graph, by_popularity[n_kept : n_kept + count]))
            n_kept, size = min(n_kept + count, len(n_users)), size + len(parts[-1][1])
            room = KEPT_LINKS * (KEPT_FOR_MANY if n_users[by_popularity[n_kept - 1]] >= MANY_USERS else 1)
        first_row = np.full(histories.n_items, -1)
        first_row[by_popularity[:n_kept]] = np.arange(n_kept) * self.n_choices()
        starts, linked, strengths = zip(*parts, strict=True)
        all_starts = np.concatenate([[0], *map(np.diff, starts)]).cumsum()
        return graph | as_kept_links(
            first_row, (all_starts, np.concatenate(linked), np.concatenate(strengths))
        )

    def score_users(self, fitted: Fitted, histories: Histories) -> Sequence[Scores]:
        from factors.kinds.common.sparse_rows import as_block, product

        rows = fitted["first_row"].take(histories.pair_items)
        kept, computed = (fitted["link_starts"], fitted["linked"], fitted["strengths"]), None
        n_choices = self.n_choices()
        steps: int | NDArray[Any] = 1  # from a row to that of the next choice
        if min(rows.tolist(), default=0) < 0:  # For one history, this is quicker than NumPy's.
            is_missing = rows < 0
            parts = np.append(0, is_missing.cumsum())[histories.pair_starts[:-1]] // AT_ONCE
            if parts[-1]:
                return self._score_in_parts(fitted, histories, parts)
            missing, places = np.unique(histories.pair_items[is_missing], return_inverse=True)
            starts, linked, strengths = self.links_of(fitted, missing)
            computed = read_only(starts), read_only(linked), read_only(strengths)
            rows[is_missing] = ~(places * n_choices)
            steps = np.where(is_missing, -1, 1)
        weightings, width = self.pair_weights(histories, self.decay), histories.n_items
        blocks = []
        for choice in range(n_choices):
            rows = rows + steps if choice else rows
            for weights in weightings:
                sums = product((histories.pair_starts, rows, weights), kept, width, computed)
                blocks.append(as_block(sums, width))
        return blocks

    def _score_in_parts(self, fitted: Fitted, histories: Histories, parts: NDArray[Any]) -> list[Scores]:
        """Bounds the memory that computed links take. `parts` has an ascending number for each history."""
        bounds = [*np.flatnonzero(run_starts(parts)), len(parts)]
        scored = [self.score_users(fitted, histories.of(np.arange(*part))) for part in pairwise(bounds)]
        return [vstack(blocks, format="csr") for blocks in zip(*scored, strict=True)]


def as_kept_links(first_row: NDArray[np.int64], links: Links) -> Fitted:
    """Names the arrays of a fit's links. An item's rows begin at `first_row[item]`, or that is -1."""
    return {"first_row": first_row, "link_starts": links[0], "linked": links[1], "strengths": links[2]}


def as_float32_block(product: csr_array | NDArray[Any]) -> Scores:
    """Converts a sparse product in place, since SciPy's `astype` would also sort its indices."""
    if isinstance(product, np.ndarray):
        return product.astype(np.float32)
    product.data = product.data.astype(np.float32)
    return product
