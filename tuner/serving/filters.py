"""The items' attributes that a model keeps, and the `where` filters that requests put on them."""

import json
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from factors.data import Attribute, Mask, Training
from factors.errors import InputError
from factors.events.rules import FLAGS, attribute_named, separator_of
from factors.tables.coding import marked, split_cells
from factors.tables.formats import cleaned, read_numbers
from factors.tables.names import composed
from tuner.ranking.skyband import lasting
from tuner.rules.keeping import RuleKeeper
from tuner.serving.arguments import Catalogue, listed

Where = Mapping[str, Any]  # by attribute, a value or several

CACHE_BYTES = 1 << 28  # for the masks of recent filters
MOST_CACHED = 4_096
_DIGITS = re.compile(r"-?\d[\d.,'\s]*")
LONG_LIST, KEPT_LISTS = 500, 8


@dataclass(frozen=True)
class ItemAttributes:
    """The attributes as arrays that can be saved and mapped. Each is decoded when a filter first names it."""

    names: list[str] = field(default_factory=list)
    separators: list[str] = field(default_factory=list)  # between the values in each one's cells
    # For the n-th attribute, "n/codes" as in `Attribute`, and "n/values" as the bytes of a JSON list.
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, attributes: Mapping[str, Attribute], separators: Mapping[str, str]) -> Self:
        names, arrays = list(attributes), {}
        for n, attribute in enumerate(attributes.values()):
            arrays[f"{n}/codes"] = attribute.codes
            arrays[f"{n}/values"] = np.frombuffer(json.dumps(attribute.values).encode(), np.uint8)
        return cls(names, [separator_of(name, separators) for name in names], arrays)


class Filter(NamedTuple):
    """The items that a request may list, and what keeps the rules among them."""

    wanted: Mask | None  # None for all
    keeper: RuleKeeper | None  # None if there are no rules


class Filters:
    """Turns `where` into a `Filter`. Recent ones are kept, so that a request makes no pass over the items."""

    def __init__(self, attributes: ItemAttributes, train: Training) -> None:
        self.attributes, self._train = attributes, train
        self._indexes: dict[int, _ValueIndex] = {}
        self._everything = self.of_mask(None, is_lasting=True)
        n_masks = 1 + (len(train.rules.meets) if train.rules else 0)
        size = min(max(CACHE_BYTES // (n_masks * len(train.allowed) + 1), 8), MOST_CACHED)
        self._cached = lru_cache(size)(self._made)
        self._of_long_lists: deque[tuple[Filter, list[Any], Filter]] = deque(maxlen=KEPT_LISTS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Filters, (self.attributes, self._train)

    def find(self, where: Where | None) -> Filter:
        """An item passes if it has one of the values for each of the attributes."""
        if where is None:
            return self._everything
        if not isinstance(where, Mapping):
            raise InputError(f'where is {where!r:.80}. Give a dict, as in where={{"category": "lamps"}}.')
        return self._cached(*[(name, _values(name, given)) for name, given in where.items()])

    def allowing(self, found: Filter, allow: Any, catalogue: Catalogue) -> Filter:
        """Narrows a filter to the listed items. A long list, such as all that is in stock, is kept."""
        given = allow if type(allow) is list else listed(allow)
        for wider, kept_list, kept in tuple(self._of_long_lists):
            with suppress(TypeError, ValueError):  # Cells such as arrays and pandas' NA can't be compared.
                if wider is found and kept_list == given:
                    return kept
        given = given.copy()  # The caller may change their list.
        wanted = marked(catalogue.find_items(given, "allow"), len(catalogue.items) + 1)[:-1]
        if found.wanted is not None:
            wanted &= found.wanted
        if len(given) < LONG_LIST:
            return self.of_mask(wanted)
        kept = self.of_mask(lasting(wanted), is_lasting=True)
        self._of_long_lists.appendleft((found, given, kept))
        return kept

    def without(self, found: Filter, excluded: list[int]) -> Filter:
        """Narrows a filter by leaving out some items."""
        wanted = np.ones_like(self._train.allowed) if found.wanted is None else found.wanted.copy()
        wanted[excluded] = False
        return Filter(wanted, found.keeper and found.keeper.narrowed(wanted))

    def of_mask(self, wanted: Mask | None, *, is_lasting: bool = False) -> Filter:
        rules = self._train.rules
        return Filter(
            wanted, RuleKeeper(rules, self._train.allowed, wanted, is_lasting=is_lasting) if rules else None
        )

    def _made(self, *conditions: tuple[str, tuple[str, ...]]) -> Filter:
        if not conditions:
            return self._everything
        masks = [self._index(name).having(name, values) for name, values in conditions]
        return self.of_mask(lasting(np.logical_and.reduce(masks)), is_lasting=True)

    def _index(self, name: str) -> "_ValueIndex":
        names, separators, arrays = self.attributes.names, self.attributes.separators, self.attributes.arrays
        n = names.index(attribute_named(str(name), names, "where"))
        if n not in self._indexes:
            attribute = Attribute(arrays[f"{n}/codes"], json.loads(arrays[f"{n}/values"].tobytes()))
            self._indexes[n] = _ValueIndex(attribute, separators[n])
        return self._indexes[n]


def _values(name: str, given: Any) -> tuple[str, ...]:
    """The values that a filter gives for one attribute, as a text file would have them."""
    if type(given) is str:
        return (given,)
    if not isinstance(given, Mapping):
        cells: list[Any] = [None] if given is None else listed(given)
        if None not in (texts := list(map(_as_text, cells))):
            return tuple(map(str, texts))
    raise InputError(f'where: give "{name}" a value or a list of values, not {given!r:.80}.')


def _as_text(cell: Any) -> str | None:
    """It is "" for an empty cell, and None for what no cell could hold."""
    if isinstance(cell, np.floating):  # As a Python float, float32's 19.99 would be 19.9899998.
        cell = float(str(cell))
    cell = cleaned(cell.as_py() if hasattr(cell, "as_py") else cell)
    if callable(cell) or isinstance(cell, tuple | slice) or not isinstance(cell, Hashable):
        return None
    return "" if cell is None else str(cell)


class _ValueIndex:
    """Finds the items that have a value of one attribute."""

    def __init__(self, attribute: Attribute, separator: str) -> None:
        has_value, values = split_cells(attribute, separator)
        self._attribute, self._items_by_value = attribute, csc_array(has_value)
        self._is_flag = all(value.lower() in FLAGS for value in values)
        self._by_text = {value: [n] for n, value in enumerate(values)}
        meanings = list(map(self._meaning, values))
        # Numbers with a decimal comma or grouped thousands are read together, as a table's column is.
        if all(map(_DIGITS.fullmatch, values)) and (None in meanings):
            with suppress(InputError):
                meanings = read_numbers(values, None, str)
        self._is_ordered = bool(values) and None not in meanings
        self._by_meaning: dict[Hashable, list[int]] = {}
        for n, meaning in enumerate(meanings):
            if meaning is not None:
                self._by_meaning.setdefault(meaning, []).append(n)

    def having(self, name: str, values: tuple[str, ...]) -> Mask:
        """Marks the items that have any of the values, with shape (items,)."""
        cells, by_value = self._attribute, self._items_by_value
        found = np.zeros(len(cells.codes), bool)
        for value in values:
            text = composed(value.strip())
            if columns := self._by_text.get(text) or self._by_meaning.get(self._meaning(text)):
                for n in columns:
                    found[by_value.indices[by_value.indptr[n] : by_value.indptr[n + 1]]] = True
            elif not text:
                found |= cells.codes < 0
            elif text in cells.values[(code := bisect_left(cells.values, text)) : code + 1]:
                found |= cells.codes == code  # a whole cell of several values
            elif self._is_ordered and text.startswith(("<", ">")):
                raise InputError(
                    f'where: "{name}" takes exact values, not "{text:.80}". For a range, derive an attribute '
                    'in the study, as in items.derive = { cheap = "price < 20" }, and filter by that.'
                )
        return found

    def _meaning(self, text: str) -> Hashable:
        """The number or the time that the text stands for, if any. So 5 finds "5.0", and True finds "yes"."""
        if self._is_flag:
            return FLAGS.get(text.lower())
        for kind in (int, float, datetime.fromisoformat):  # A whole number keeps all its digits.
            with suppress(ValueError):
                return kind(text)
        return None
