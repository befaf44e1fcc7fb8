"""The `affinity` factor."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array, diags_array, hstack

from factors.data import Attribute, Training
from factors.factor import Fitted, Scores
from factors.histories import Histories
from factors.kinds.common.attributes import find_attribute
from factors.kinds.common.weighting import Weights
from factors.kinds.item_to_item import ItemToItem
from factors.options import OneOrMore
from factors.tables.coding import split_cells


class Affinity(ItemToItem):
    """Scores an item by the summed cosines of its IDF-weighted attribute values with the user's items.

    With `items_per_value`, a value counts only for that many of its items: those with the most users. On a
    huge catalogue, this keeps a broad value such as a top category from scoring most of it.
    """

    kind: Literal["affinity"] = "affinity"
    attribute: OneOrMore[str]
    separator: Annotated[str, Field(min_length=1)] | None = None
    items_per_value: Annotated[int, Field(ge=1)] | None = None

    revision = 1

    def check(self, train: Training) -> None:
        self._attributes(train)
        super().check(train)

    def inputs(self, train: Training) -> Sequence[object]:
        return [part for attribute in self._attributes(train) for part in (attribute.codes, attribute.values)]

    def fit(self, train: Training) -> Fitted:
        attributes = self._attributes(train)
        by_attribute = [split_cells(attribute, self.separator)[0] for attribute in attributes]
        has_value = csr_array(hstack(by_attribute, format="csr"))
        n_users = np.bincount(train.matrix.indices, minlength=len(train.item_ids))
        vectors = _unit_idf_vectors(has_value[np.flatnonzero(n_users)], has_value)
        if self.items_per_value:
            return {"vectors": vectors, "by_value": _leading_items(vectors, n_users, self.items_per_value)}

        # A broad value, such as a top category, links most items. Dense scores then take less room, and
        # `alike` lets items with the same attribute cells share one column of the product.
        dense = _pairs_sharing_a_value(vectors) * train.matrix.nnz / len(train.user_ids) > 0.5
        cells = np.column_stack([attribute.codes for attribute in attributes])
        _, distinct, alike = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        by_value = (vectors[distinct] if dense else vectors).T.tocsr()
        return {"vectors": vectors, "by_value": by_value} | ({"alike": alike} if dense else {})

    def multiply(self, fitted: Fitted, histories: Histories, weights: Weights) -> Scores:
        """The links are `vectors` (items × values) times `by_value` (values × items)."""
        from factors.kinds.affinity.products import dense_product
        from factors.kinds.common.sparse_rows import as_block, product, rows_of

        rows = histories.pair_starts, histories.pair_items, weights
        vectors, by_value = fitted["vectors"], fitted["by_value"]
        of_values = product(rows, rows_of(vectors), vectors.shape[1])
        if "alike" in fitted:
            return dense_product(of_values, rows_of(by_value), by_value.shape[1], fitted["alike"])
        return as_block(product(of_values, rows_of(by_value), histories.n_items), histories.n_items)

    def _attributes(self, train: Training) -> list[Attribute]:
        return [find_attribute(train, "items", name) for name in self.attribute]


def _unit_idf_vectors(training_items: csr_array, items: csr_array) -> csr_array:
    """Weighs items × values by IDF and gives each row length 1. An unseen value counts as seen once."""
    idf = np.log(max(training_items.shape[0], 1) / np.maximum(training_items.sum(axis=0), 1))
    weighted = items @ diags_array(idf)
    lengths = np.sqrt(weighted.power(2).sum(axis=1))
    return csr_array(diags_array(1 / np.where(lengths > 0, lengths, 1)) @ weighted)


def _leading_items(vectors: csr_array, n_users: NDArray[np.intp], count: int) -> csr_array:
    """Values × items, with only the `count` items of each value that have the most users."""
    by_popularity = np.argsort(-n_users, kind="stable").astype(np.int32)
    by_value = vectors[by_popularity].T.tocsr()  # Each value's items are now in that order.
    lengths = np.diff(by_value.indptr)
    kept = np.arange(by_value.nnz) - by_value.indptr[:-1].repeat(lengths) < count
    starts = np.append(0, np.minimum(lengths, count).cumsum()).astype(np.int32)
    return csr_array((by_value.data[kept], by_popularity[by_value.indices[kept]], starts), by_value.shape)


def _pairs_sharing_a_value(vectors: csr_array) -> float:
    """An upper bound on the share of all pairs of items that have a value in common."""
    return float(np.sum((np.bincount(vectors.indices) / vectors.shape[0]) ** 2))
