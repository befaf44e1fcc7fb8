"""Scoring by links from a user's items to other items, without holding every item's links."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array

from factors.factor import Fitted
from factors.fitting import read_only
from factors.histories import Histories
from factors.kinds.common.sums import RowSum, SparseRow, stack
from factors.kinds.common.weighting import Weights

KEPT_LINKS = 12_000_000  # 12 bytes each
MANY_USERS = 2_000  # the links of an item with so many take milliseconds to compute
KEPT_FOR_MANY = 4  # so they get that many times the room

# An item's links, for each choice of the options that shape them.
Links = Callable[[int], Sequence[SparseRow]]


def keep_links(histories: Histories, links: Links) -> Fitted:
    """Those of the most popular items, which are asked for most and cost the most to compute."""
    counts = np.bincount(histories.pair_items, minlength=histories.n_items)
    first_row, size = np.full(histories.n_items, -1), 0
    rows: list[SparseRow] = []
    for item in np.argsort(-counts, kind="stable").tolist():
        first_row[item] = len(rows)
        rows += (found := links(item))
        size += sum(len(others) for others, _ in found)
        if size > KEPT_LINKS * (KEPT_FOR_MANY if counts[item] >= MANY_USERS else 1):
            break
    others, strengths = zip(*rows, strict=True)
    return {
        "first_row": first_row,
        "link_starts": np.cumsum([0, *map(len, others)]),
        "linked": np.concatenate(others),
        "strengths": np.concatenate(strengths),
    }


def sum_links(
    fitted: Fitted, histories: Histories, links: Links, n_choices: int, weightings: Sequence[Weights]
) -> list[csr_array]:
    """The summed links of each user's items, for each choice and then each weighting."""
    starts, linked, strengths = fitted["link_starts"], fitted["linked"], fitted["strengths"]

    def links_of(item: int) -> Sequence[SparseRow]:
        if (first := fitted["first_row"][item]) < 0:
            return [(read_only(others), read_only(values)) for others, values in links(item)]
        spans = [slice(starts[row], starts[row + 1]) for row in range(first, first + n_choices)]
        return [(linked[span], strengths[span]) for span in spans]

    variants = [(choice, weights) for choice in range(n_choices) for weights in weightings]
    sums = [RowSum(histories.n_items) for _ in variants]
    blocks: list[list[SparseRow]] = [[] for _ in variants]
    for n in range(len(histories.users)):
        for pair in range(histories.pair_starts[n], histories.pair_starts[n + 1]):
            rows = links_of(int(histories.pair_items[pair]))
            for total, (choice, weights) in zip(sums, variants, strict=True):
                total.add(rows[choice], weights[pair])
        for total, block in zip(sums, blocks, strict=True):
            block.append(total.read())
            total.clear()
    return [stack(block, histories.n_items) for block in blocks]
