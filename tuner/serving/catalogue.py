"""A served model's users and items, found by their IDs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Training, tie_key
from factors.errors import InputError
from factors.tables.names import fold
from tuner.serving.arguments import as_id, listed


@dataclass(frozen=True)
class Catalogue:
    user_keys: NDArray[
        np.uint64
    ]  # ascending digests of the IDs, which can be mapped and searched as they are
    items: list[str]  # as the log spells them
    fold_case: bool

    @classmethod
    def of(cls, train: Training, labels: list[str]) -> "Catalogue":
        keys = np.frombuffer(b"".join(map(tie_key, train.user_ids)), ">u8").astype(np.uint64)
        return cls(keys, labels, train.fold_item_case)

    def find_user(self, user: object) -> int:
        """The user's index, or -1."""
        if isinstance(user, Iterable) and not isinstance(user, str):
            raise InputError(f"user is a {type(user).__name__}. Give one ID; Study.recommend takes many.")
        key = np.uint64(int.from_bytes(tie_key(as_id(user))))
        index = int(self.user_keys.searchsorted(key))
        return index if index < len(self.user_keys) and self.user_keys[index] == key else -1

    def find_items(self, items: Iterable[object] | None) -> Indices:
        """Each item's index, or -1."""
        index, spelling = self._item_index, (lambda item: fold(as_id(item))) if self.fold_case else as_id
        # A list of what is in stock is long, and nearly always spelled as the model has it.
        found = [
            index[item] if type(item) is str and item in index else index.get(spelling(item), -1)
            for item in listed(items)
        ]
        return np.array(found, np.int32)

    @cached_property
    def _item_index(self) -> dict[str, int]:
        return {fold(item) if self.fold_case else item: n for n, item in enumerate(self.items)}
