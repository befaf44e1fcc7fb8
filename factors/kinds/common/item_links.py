"""Scoring by links from a user's items to other items, without holding every item's links at once."""

from collections.abc import Callable, Sequence

from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.kinds.common.history import histories
from factors.kinds.common.sums import RowSum, SparseRow, stack

CACHED_LINKS = 12_000_000  # 12 bytes each


class LinkScorer:
    """Sums the links of a user's items, for each of the `choices` rows that `links` gives and each decay."""

    def __init__(
        self,
        train: Training,
        links: Callable[[int], Sequence[SparseRow]],
        choices: int,
        decays: Sequence[float],
    ) -> None:
        self._matrix = train.matrix
        self._links = links
        weights = [histories(train, decay).data for decay in decays]
        self._variants = [(choice, weight) for choice in range(choices) for weight in weights]
        self._cache: dict[int, Sequence[SparseRow]] = {}
        self._room = CACHED_LINKS

    def __call__(self, users: Indices) -> list[csr_array]:
        starts, items, width = self._matrix.indptr, self._matrix.indices, self._matrix.shape[1]
        sums = [RowSum(width) for _ in self._variants]
        blocks: list[list[SparseRow]] = [[] for _ in self._variants]
        for user in users:
            for entry in range(starts[user], starts[user + 1]):
                rows = self._cached_links(int(items[entry]))
                for total, (choice, weights) in zip(sums, self._variants, strict=True):
                    total.add(rows[choice], weights[entry])
            for total, block in zip(sums, blocks, strict=True):
                block.append(total.read())
                total.clear()
        return [stack(block, width) for block in blocks]

    def _cached_links(self, item: int) -> Sequence[SparseRow]:
        """First come, first kept: popular items come early, and they cost the most to compute."""
        rows = self._cache.get(item)
        if rows is None:
            rows = self._links(item)
            if self._room > 0:
                self._cache[item] = rows
                self._room -= sum(len(columns) for columns, _ in rows)
        return rows
