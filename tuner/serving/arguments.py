"""Reads the IDs, counts and frames that callers give, and finds the IDs among a model's users and items."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Training, tie_key, tie_keys
from factors.errors import InputError
from factors.tables.formats import is_empty
from factors.tables.names import fold
from factors.tables.options import is_frame
from factors.tables.overlap import loosely


def as_id(value: Any) -> str:
    """An ID as text. A whole number is read as its digits, and an empty cell as "", which matches nothing."""
    if isinstance(value, str | int):
        return str(value).strip()
    if hasattr(value, "as_py"):  # a cell of an Arrow column
        return as_id(value.as_py())
    if is_empty(value):
        return ""
    if isinstance(value, float | np.floating):
        largest_exact = 2.0 ** (np.finfo(type(value)).nmant + 1)
        if not float(value).is_integer() or abs(float(value)) > largest_exact:
            raise InputError(
                f"The float {value} was given as an ID, and may have lost digits. Give IDs as text; "
                "in pandas, read their column with dtype=str."
            )
        return str(int(value))
    if _is_collection(value):  # its text would pass for an unknown ID, and be ignored
        raise InputError(
            f"A {type(value).__name__} was given as an ID: {value!r:.80}. Give text or a number."
        )
    return str(value).strip()


def listed(values: Any) -> list[Any]:
    """Makes a list of an argument. None gives an empty list, and a single ID or string a list of one."""
    if is_frame(values):
        raise InputError('A whole frame was given as a list of IDs. Give its column, as in frame["item"].')
    if values is None:
        return []
    if getattr(values, "ndim", 0) == 1 and getattr(getattr(values, "dtype", None), "kind", "f") in "iuUO":
        return list(values.tolist())  # An array's own cells are slow to read. Floats must keep their type.
    return list(values) if _is_collection(values) else [values]


def require_count(name: str, count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{name} is {count!r}. Give a whole number, 1 or more.")


def _is_collection(value: object) -> bool:
    return not isinstance(value, str | int) and isinstance(value, Iterable)


@dataclass(frozen=True)
class Catalogue:
    """A served model's users and items, found by their IDs."""

    user_keys: NDArray[np.uint64]  # ascending digests of the IDs, which can be searched while they are mapped
    items: list[str]  # as the log spells them
    fold_case: bool

    @classmethod
    def of(cls, train: Training, labels: list[str]) -> Self:
        return cls(tie_keys(train.user_ids), labels, train.fold_item_case)

    def find_user(self, user: object) -> int:
        """The user's index, or -1 for an unknown user or none."""
        if _is_collection(user):
            raise InputError(f"user is a {type(user).__name__}. Give one ID; Study.recommend takes many.")
        key = np.uint64(int.from_bytes(tie_key(as_id(user))))
        index = int(self.user_keys.searchsorted(key))
        return index if index < len(self.user_keys) and self.user_keys[index] == key else -1

    def find_items(self, items: Iterable[object] | None, argument: str) -> Indices:
        """Each item's index, or -1 if it is unknown. Messages call the list `argument`."""
        if not (given := listed(items)):
            return np.empty(0, np.int32)
        index = self._item_index
        # A list of what is in stock is long, and nearly always spelled as the model has it.
        found = [index.get(item, -1) if type(item) is str else -1 for item in given]
        if -1 in found:
            pairs = zip(given, found, strict=True)
            found = [n if n >= 0 else index.get(self._key(as_id(item)), -1) for item, n in pairs]
            if found.count(-1) > 1:
                self._refuse_other_spelling(given, found, argument)
        return np.array(found, np.int32)

    def _refuse_other_spelling(self, given: Sequence[object], found: Sequence[int], argument: str) -> None:
        """Refuses several unknown IDs that are known in another spelling, rather than ignore them all."""
        unknown = [item for item, index in zip(given, found, strict=True) if index < 0]
        none_is_known = len(unknown) == len(given)
        if not none_is_known:
            # A column of numbers loses the leading zeros of some IDs, while the others still match.
            unknown = [item for item in unknown if not isinstance(item, str)]
        texts = list(dict.fromkeys(filter(None, map(as_id, unknown))))
        alike = [text for text in texts if loosely(text) in self._items_loosely]
        if alike and len(texts if none_is_known else alike) > 1:
            raise InputError(
                f'{argument}: the item "{alike[0]}" is unknown, but the model has '
                f'"{self._items_loosely[loosely(alike[0])]}". IDs are text, so write them as the log does; '
                "in pandas, read their column with dtype=str."
            )

    def _key(self, item: str) -> str:
        return fold(item) if self.fold_case else item

    @cached_property
    def _item_index(self) -> dict[str, int]:
        keys = map(fold, self.items) if self.fold_case else self.items
        return dict(zip(keys, range(len(self.items)), strict=True))

    @cached_property
    def _items_loosely(self) -> dict[str, str]:
        return {loosely(item): item for item in self.items}
