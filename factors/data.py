"""What factors are fitted on, as arrays. Users and items are numbered in the order that breaks ties."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.fingerprint import fingerprint
from factors.histories import Histories
from factors.rules import ItemRules

Indices = NDArray[np.int32]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Side = Literal["user", "item"]


def tie_key(identifier: str) -> bytes:
    """Ties go to the lower key. File order and ID order can leak the answer; a digest cannot."""
    return blake2b(identifier.encode(), digest_size=8).digest()


def tie_keys(identifiers: Iterable[str]) -> NDArray[np.uint64]:
    """Each ID's `tie_key` as a number. Copying a hash takes half as long as making one."""
    new_hash, digests = blake2b(digest_size=8).copy, bytearray()
    for identifier in identifiers:
        own = new_hash()
        own.update(identifier.encode())
        digests += own.digest()
    return np.frombuffer(digests, ">u8").astype(np.uint64)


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
    window: str | None = None  # Under the forward split, this names the window that follows, as files do.
    # The study's `decimal` and `time_format` for the item attributes, which SQL needs to read their text.
    item_form: dict[str, str | None] = field(default_factory=dict)
    rules: ItemRules | None = (
        None  # They shape the lists that are made from a ranking, and no factor's scores.
    )

    @property
    def matrix(self) -> csr_array:
        """Users × items, with a float32 1 for each pair and sorted indices."""
        return self.histories.matrix

    @cached_property
    def item_numbers(self) -> dict[str, NDArray[np.float64]]:
        """Each item's value under the SQL expressions that have been worked out so far."""
        return {}

    def where(self, condition: str | None) -> "Training":
        return replace(self, histories=self.histories.where(condition)) if condition else self

    @cached_property
    def fingerprint(self) -> str:
        """Covers each user's items and their order. A factor that reads more adds that to its own key."""
        events, exclude_seen = self.histories, self.histories.exclude_seen
        exclusion: list[object] = [exclude_seen]
        if isinstance(exclude_seen, str):
            exclusion = [events.fingerprint, events.values[exclude_seen]]
        pairs = (events.pair_starts, events.pair_items, events.age)
        return fingerprint(self.user_ids, self.item_ids, *pairs, self.allowed, *exclusion)
