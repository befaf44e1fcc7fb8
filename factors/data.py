"""A log after its split, as arrays. Users and items are indexed in tie order."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.fingerprint import fingerprint

Indices = NDArray[np.int32]
Mask = NDArray[np.bool_]
HoldoutName = Literal["tune", "test"]
Side = Literal["user", "item"]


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
    """All that a factor may see. The IDs cover the whole log, so some rows and columns are empty."""

    user_ids: list[str]
    item_ids: list[str]
    matrix: csr_array  # users × items, float32 ones, sorted indices
    # For each entry of `matrix`: 0 at the user's newest training time, 1 at the time before, and so on.
    # A pair counts at its latest time. None when the log has no time order.
    age: Indices | None
    allowed: Mask  # the items that may be recommended
    exclude_seen: bool = True
    user_attributes: dict[str, Attribute] = field(default_factory=dict)
    item_attributes: dict[str, Attribute] = field(default_factory=dict)
    # How factors that read files of their own find them and match their item IDs.
    folder: Path = Path()
    fold_item_case: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """Covers all but the attributes, which count only for the factors that use them."""
        events = (self.matrix.indptr, self.matrix.indices, self.age)
        return fingerprint(self.user_ids, self.item_ids, *events, self.allowed, self.exclude_seen)


@dataclass(frozen=True)
class Holdout:
    """Users to evaluate. The held-out items of `users[n]` are `items[starts[n]:starts[n + 1]]`, ascending."""

    users: Indices  # ascending
    starts: Indices
    items: Indices

    def held(self, n: int) -> Indices:
        return self.items[self.starts[n] : self.starts[n + 1]]

    def part(self, start: int, stop: int) -> "Holdout":
        starts = self.starts[start : stop + 1]
        return Holdout(
            self.users[start:stop].copy(), starts - starts[0], self.items[starts[0] : starts[-1]].copy()
        )


@dataclass(frozen=True)
class Split:
    """Training events, and the held-out items of the tuning and test users."""

    train: Training
    tune: Holdout
    test: Holdout

    @cached_property
    def fingerprint(self) -> str:
        groups = [array for group in (self.tune, self.test) for array in vars(group).values()]
        return fingerprint(self.train.fingerprint, *groups)

    def holdout(self, name: HoldoutName) -> Holdout:
        return self.tune if name == "tune" else self.test
