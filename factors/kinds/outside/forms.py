"""A model that is lined up with the log, as plain arrays, and how each form of them scores users.

A stranger has the index -1, so whatever is indexed by user ends with an entry that stands for nobody.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Indices
from factors.factor import Fitted, Scores, SharedRows
from factors.histories import Histories
from factors.kinds.common.embeddings import for_exact_products
from factors.kinds.outside.finite import rankable


def scores_of(model: Fitted, histories: Histories) -> Scores:
    users = histories.users
    if "function" in model:
        return rankable(model["function"](histories))
    if "numbers" in model:
        return SharedRows(model["numbers"][None], np.zeros(len(users), np.int32))
    if "table" in model:
        return csr_array(model["table"][users])
    return rankable(dense_scores(model, users))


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
