"""Lists of candidates as arrays, and as requests. A list's row of scores has an entry for each candidate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask, Training, tie_keys
from factors.fingerprint import fingerprint
from factors.folds import Requests
from factors.histories import Histories

# What cells of text mean as numbers: R and databases write empty cells as words, and frames their flags.
WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(["na", "n/a", "#n/a", "null", "none", r"\n"], np.nan)


@dataclass(frozen=True)
class CandidateLists(Training):
    """The lists' rows in the form that factors read: a history for each list, with the scores as `values`.

    The items' IDs are not kept: there may be one for each row, and only their order matters.
    """

    @classmethod
    def of(
        cls,
        list_ids: list[str],
        lengths: NDArray[np.integer],
        items: Indices,
        columns: Mapping[str, NDArray[np.float32]],
    ) -> "CandidateLists":
        starts = np.append(np.int32(0), lengths.cumsum(dtype=np.int32))
        n_items = int(items.max(initial=-1)) + 1
        rows = Histories(np.arange(len(lengths), dtype=np.int32), starts, items, n_items, values={**columns})
        return cls(list_ids, [], rows, np.ones(n_items, bool))

    def requests(self, lists: NDArray[np.integer]) -> "ListRequests":
        """Makes a request for each of the lists with these numbers."""
        return ListRequests(self.histories, lists.astype(np.int32), self.allowed)

    @cached_property
    def fingerprint(self) -> str:
        """Covers the lists and their items. A factor adds the score column that it reads to its own key."""
        return fingerprint(self.user_ids, self.histories.starts, self.histories.items)


class ListRequests(Requests):
    """Requests to reorder given lists. A request's history holds its candidates, in tie order."""

    noun = "list"
    histories_noun = "lists"
    ranks_catalogue = False

    def candidates(self, n: int) -> Mask:
        starts = self.histories.starts
        return np.ones(starts[n + 1] - starts[n], bool)

    def items_at(self, n: int, entries: NDArray[np.intp]) -> NDArray[np.integer]:
        return self.histories.items[self.histories.starts[n] :][entries]

    @property
    def row_length(self) -> int:
        return -(-len(self.events.items) // len(self.events.users))


def tie_ranks(ids: Iterable[str]) -> Indices:
    """Returns each ID's place in the order that breaks ties, with shape (IDs,)."""
    keys = tie_keys(ids)
    return keys.argsort(kind="stable").argsort().astype(np.int32)


def by_list_and_item(lists: Indices, items: Indices) -> tuple[NDArray[np.intp], Sequence[int]]:
    """Returns the order that sorts the rows, and two rows with the same list and item if there are any."""
    keys = lists.astype(np.int64)
    keys <<= 32
    keys |= items
    order = keys.argsort()
    keys.sort()
    repeats = np.flatnonzero(keys[1:] == keys[:-1])
    return order, sorted(order[repeats[0] : repeats[0] + 2].tolist()) if len(repeats) else ()


def repeated(item: str, list_id: str) -> str:
    """The end of a message about a row that repeats another."""
    return (
        f'the item "{item[:80]}" is in the list "{list_id[:80]}" twice. Keep one row of each, or group the '
        "lists by a column that tells requests apart."
    )
