"""The `item-value` and `rarity` factors, which favour items for the shop's sake. All users get the same."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats, Training
from factors.errors import InputError
from factors.factor import Fitted
from factors.kinds.timeliness import SameForEveryone
from factors.tables.options import FileForm, Text

MOST_SPREADS = 2  # A value that is further from the median counts as this far.
SPREAD_QUANTILE = 0.9


class ItemValue(SameForEveryone):
    """Scores an item by a number from its attributes, such as its price or its margin.

    With z as the value's distance from the median, in units of the values' spread, the score is
    z + √(z² + 1), whose logarithm is about z. So the unit and the sign of the values don't matter. z is held
    between −2 and 2, so an extreme value, such as a fee among the prices, gets no more push than a high one.
    An item with no value scores as the median does.

    Args:
        value: SQL on the item attributes, such as "price - cost". "-price" favours cheap items.
    """

    kind: Literal["item-value"] = "item-value"
    value: Text

    revision = 2

    def sees_every_event(self) -> bool:
        return False

    def check(self, train: Training) -> None:
        item_values(train, self.value, "value")

    def inputs(self, train: Training) -> Sequence[object]:
        return (item_values(train, self.value, "value"),)

    def fit(self, train: Training) -> Fitted:
        values = item_values(train, self.value, "value")
        is_known, distances = ~np.isnan(values), np.zeros(len(values))
        distances[is_known] = values[is_known] - np.median(values[is_known])
        # Values at the median are left out of the spread, since a rare flag would otherwise have none.
        if distances.any():
            distances /= np.quantile(np.abs(distances[distances != 0]), SPREAD_QUANTILE)
        return {"scores": np.exp(np.arcsinh(distances.clip(-MOST_SPREADS, MOST_SPREADS)))[None]}


class Rarity(SameForEveryone):
    """Scores an item by 1 over the number of training users who have it. No user counts as one."""

    kind: Literal["rarity"] = "rarity"

    revision = 1

    def sees_every_event(self) -> bool:
        return False

    def fit(self, train: Training) -> Fitted:
        return {"scores": 1 / _user_counts(train)[None]}


def novelties(train: Training) -> Floats:
    """Each item's self-information in bits: −log₂ of the share of the training users who have it."""
    n_users = np.count_nonzero(np.diff(train.histories.pair_starts))
    bits: Floats = np.log2(max(int(n_users), 1) / _user_counts(train))
    return bits


def item_values(train: Training, sql: str, key: str) -> Floats:
    """The number that the SQL gives each item, or NaN where it gives none, with shape (items,).

    `key` is the SQL's place in the study. It is worked out once for each `train`.
    """
    if sql not in train.item_numbers:
        train.item_numbers[sql] = _evaluated(train, sql, key)
    return train.item_numbers[sql]


def _evaluated(train: Training, sql: str, key: str) -> Floats:
    from factors.events.rules import FLAGS, as_flags
    from factors.events.values import row_numbers
    from factors.tables.coding import coded
    from factors.tables.names import places_of
    from factors.tables.reading import table_of
    from factors.tables.sql import identifier

    attributes = train.item_attributes
    # An attribute's bare name needs no quotes, and yes and no count as 1 and 0, as they do in a rule.
    if name := next((name for name in attributes if sql.casefold() == name.casefold()), ""):
        cells = {value.lower() for value in attributes[name].values}
        if cells <= FLAGS.keys() and any(map(str.isalpha, cells)):
            return as_flags(attributes[name], sql).astype(np.float64)
        expression = identifier(name)
    else:
        expression = sql
    ids = {} if places_of("item", list(attributes)) else {"item": coded(train.item_ids)}
    form = FileForm.model_validate(train.item_form)
    with table_of(ids | attributes, key, "items", form, lambda row: f'item "{train.item_ids[row]}"') as table:
        values = row_numbers(table, expression, key, range(len(ids)), None).astype(np.float64)
    values[np.isinf(values)] = np.nan
    if np.isnan(values).all():
        raise InputError(f'{key}: "{sql}" is empty for every item. Check the IDs and the values in [items].')
    return values


def _user_counts(train: Training) -> NDArray[np.intp]:
    return np.maximum(np.bincount(train.histories.pair_items, minlength=len(train.item_ids)), 1)
