"""A log after its split, as arrays. Users and items are indexed in tie order."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.fingerprint import fingerprint
from factors.histories import Histories

Indices = NDArray[np.int32]
Mask = NDArray[np.bool_]
HoldoutName = Literal["tune", "test"]
Side = Literal["user", "item"]

UNKNOWN_ITEM = -1  # one that first appears after the cut


def tie_key(identifier: str) -> bytes:
    """Ties go to the lower key. File order and ID order can leak the answer; a digest cannot."""
    return blake2b(identifier.encode(), digest_size=8).digest()


@dataclass(frozen=True)
class Attribute:
    """One text value for each user or item: `values[codes[i]]`, or unknown where the code is -1."""

    codes: Indices
    values: list[str]  # sorted


@dataclass(frozen=True)
class Training:
    """All that a factor may see. Some users and items may have no event."""

    user_ids: list[str]
    item_ids: list[str]
    histories: Histories  # of all those users
    allowed: Mask  # the items that may be recommended
    user_attributes: dict[str, Attribute] = field(default_factory=dict)
    item_attributes: dict[str, Attribute] = field(default_factory=dict)
    # How factors that read files of their own find them and match their item IDs.
    folder: Path = Path()
    fold_item_case: bool = False

    @property
    def matrix(self) -> csr_array:
        """Users × items, with a float32 1 for each pair and sorted indices."""
        return self.histories.matrix

    def where(self, condition: str | None) -> "Training":
        return replace(self, histories=self.histories.where(condition)) if condition else self

    def candidates(self, user: int) -> Mask:
        candidates = self.allowed.copy()
        candidates[self.histories.ruled_out(user)] = False
        return candidates

    @property
    def usual_candidates(self) -> int:
        """About how long a user's row of scores is."""
        return len(self.allowed)

    def items_at(self, user: int, places: NDArray[np.intp]) -> NDArray[np.integer]:
        """The items at some places in a user's row of scores."""
        return places

    @cached_property
    def fingerprint(self) -> str:
        """Covers the pairs and their order. Attributes, weights and dates count for factors that use them."""
        events, exclude_seen = self.histories, self.histories.exclude_seen
        ruling: list[object] = [exclude_seen]
        if isinstance(exclude_seen, str):
            ruling = [events.fingerprint, events.values[exclude_seen]]
        pairs = (events.pair_starts, events.pair_items, events.age)
        return fingerprint(self.user_ids, self.item_ids, *pairs, self.allowed, *ruling)


@dataclass(frozen=True)
class Holdout:
    """Users to evaluate. The held-out items of `users[n]` are `items[starts[n]:starts[n + 1]]`."""

    train: Training  # what the factors are fitted on for these users
    users: Indices  # ascending; a newcomer may be -1
    starts: Indices
    items: Indices  # UNKNOWN_ITEM counts in a metric's divisor, and is never a hit
    gains: NDArray[np.float32] | None = None  # each item's graded relevance, where it isn't 1
    newcomers: "Holdout | None" = None  # users whose first events are held out, where the split has any

    def held(self, n: int) -> Indices:
        return self.items[self.starts[n] : self.starts[n + 1]]

    def part(self, start: int, stop: int) -> "Holdout":
        starts = self.starts[start : stop + 1]
        held = slice(starts[0], starts[-1])
        gains = None if self.gains is None else self.gains[held]
        return Holdout(
            self.train, self.users[start:stop].copy(), starts - starts[0], self.items[held].copy(), gains
        )

    def only(self, kept: Mask) -> "Holdout":
        """Some of the held-out items, and the users who have any of them."""
        rows, starts = np.unique(
            np.arange(len(self.users)).repeat(np.diff(self.starts))[kept], return_index=True
        )
        bounds = np.append(starts, kept.sum()).astype(np.int32)
        gains = None if self.gains is None else self.gains[kept]
        return Holdout(self.train, self.users[rows], bounds, self.items[kept], gains)

    def repeats(self) -> Mask:
        """Which held-out items the user has a training event with."""
        past = self.train.histories.of(self.users)
        rows = np.arange(len(self.users)) << 32
        return np.isin(
            rows.repeat(np.diff(self.starts)) + self.items, rows.repeat(np.diff(past.starts)) + past.items
        )

    def arrays(self) -> list[NDArray[Any]]:
        return [self.users, self.starts, self.items, *([] if self.gains is None else [self.gains])]


@dataclass(frozen=True)
class Split:
    """The tuning and the test users. They share their training events, or the test users' go further."""

    tune: Holdout
    test: Holdout

    @property
    def trains_twice(self) -> bool:
        return self.test.train is not self.tune.train

    @cached_property
    def fingerprint(self) -> str:
        later = [self.test.train.fingerprint] if self.trains_twice else []
        return fingerprint(self.tune.train.fingerprint, *self.tune.arrays(), *self.test.arrays(), *later)

    def holdout(self, name: HoldoutName) -> Holdout:
        return self.tune if name == "tune" else self.test
