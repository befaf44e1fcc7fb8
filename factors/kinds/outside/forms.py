"""Scoring histories from each form in which an outside model's scores are held.

A stranger has the index -1, so whatever is indexed by user ends with an entry that stands for nobody.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Indices
from factors.factor import Fitted, Scores, SharedRows
from factors.histories import Histories
from factors.kinds.common.reproducible import for_exact_products
from factors.kinds.outside.finite import rankable
from factors.kinds.outside.masks import without_masks


def scores_of(model: Fitted, histories: Histories, missing: Sequence[float]) -> Scores:
    """Histories × items. The scores follow from who the user is, whatever the history holds."""
    users = histories.users
    if "numbers" in model:
        return SharedRows(without_masks(model["numbers"][None], missing), np.zeros(len(users), np.int32))
    if "table" in model:
        block = csr_array(model["table"][users])
        block.data = without_masks(block.data, missing)
        return block
    given = model["function"](histories) if "function" in model else dense_scores(model, users)
    return without_masks(rankable(given), missing)


def dense_scores(model: Fitted, users: Indices) -> NDArray[np.float64]:
    """From a matrix or embeddings. `rows` and `columns` give each user's and item's place in them, or -1."""
    rows, columns = model["rows"][users], model["columns"]
    known = rows >= 0
    if "matrix" in model:
        found = model["matrix"][rows[known]]
    else:
        found = for_exact_products(model["user_embeddings"][rows[known]]) @ model["item_embeddings"].T
    scores = np.full((len(users), len(columns)), -np.inf, np.result_type(found, np.float32))
    scores[known] = found.take(columns, axis=1)
    scores[:, columns < 0] = -np.inf
    return scores
