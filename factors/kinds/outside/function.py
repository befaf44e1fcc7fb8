"""Scores from a Python function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Training
from factors.errors import InputError
from factors.fingerprint import fingerprint
from factors.kinds.outside.finite import finite_float32
from factors.kinds.outside.matching import Model

ScoreFunction = Callable[[list[str], list[str]], Any]  # from user IDs and item IDs to a users × items array

SAMPLED_USERS = 32


def call_function(function: ScoreFunction, train: Training) -> Model:
    name = f"function {getattr(function, '__name__', type(function).__name__)}"

    def score(block: Indices) -> NDArray[np.float32]:
        users, items = [train.user_ids[user] for user in block], train.item_ids
        scores = np.asarray(function(list(users), list(items)))
        if scores.shape != (len(users), len(items)) or scores.dtype.kind not in "biuf":
            raise InputError(
                f"{name} returned {scores.dtype} values of shape {scores.shape}. "
                f"Return numbers of shape ({len(users)}, {len(items)}): a row a user, a column an item."
            )

        def place(row: int, column: int) -> str:
            return f'{name}: {scores[row, column]} for user "{users[row]}" and item "{items[column]}"'

        return finite_float32(scores, place).copy()  # the function may reuse its array

    # Code can't be hashed, but its answers can. Users are in digest order, so the first are a random sample.
    sample = np.flatnonzero(np.diff(train.matrix.indptr))[:SAMPLED_USERS].astype(np.int32)
    return Model(score, fingerprint(score(sample)), f"{name}: scores every user and item.")
