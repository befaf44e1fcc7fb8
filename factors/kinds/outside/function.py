"""Scores from a Python function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Training
from factors.errors import InputError
from factors.fingerprint import fingerprint
from factors.histories import Histories
from factors.kinds.outside.finite import candidates_of, rankable, refuse_unrankable
from factors.kinds.outside.matching import AlignedScores
from factors.kinds.outside.survey import Survey, survey_block
from factors.revisions import sampled_users


def call_function(function: Callable[..., Any], missing: Sequence[float], train: Training) -> AlignedScores:
    """Wraps the user's function so that its answers are checked, and tries it on a sample of users."""
    name = f"function {getattr(function, '__name__', type(function).__name__)}"

    def answers(histories: Histories) -> NDArray[np.float64]:
        known, items = histories.users >= 0, train.item_ids
        users = [train.user_ids[user] for user in histories.users[known]]
        scores = np.full((len(known), len(items)), -np.inf)
        if users:
            given = np.ma.asarray(function(users.copy(), list(items)))
            if given.shape != (len(users), len(items)) or given.dtype.kind not in "biuf":
                raise InputError(
                    f"{name} returned {given.dtype} values of shape {given.shape}. "
                    f"Return numbers of shape ({len(users)}, {len(items)}): a row a user, a column an item."
                )
            scores[known] = np.ma.filled(given.astype(np.float64, copy=False), -np.inf)

        def place(row: int, column: int) -> str:
            user = train.user_ids[histories.users[row]]
            return f'{name}: {scores[row, column]} for user "{user}" and item "{items[column]}"'

        refuse_unrankable(scores, candidates_of(histories, train.allowed), place)
        return scores

    # The function is known by its answers, which also reflect whatever it reads.
    sample = train.histories.of(sampled_users(train))
    given = answers(sample)
    scores = rankable(given)
    survey = survey_block(scores, candidates_of(sample, train.allowed), missing)
    return AlignedScores(
        {"function": answers},
        fingerprint(scores),
        f"{name}: scores every user and item.",
        survey.plus(Survey(masks=int(np.sum(given < np.finfo(np.float32).min)))),
        len(sample.users),
    )
