"""Cases to work out on paper. Items 0 to 7 fall in popularity, and the last user is the one ranked for."""

import numpy as np
import pytest

from factors.kinds import queues
from tests.factors.kinds.logs import all_scores, factor, training

#        0    1    2    3    4    5    6    7    8    9    10   11   12
SIZES = ["S", "S", "L", "S", "L", "L", "S", "L", "S", "L", "L", "L", "L"]


def ranking(own, sizes=SIZES, fields=None, **options):
    times = np.zeros((10, len(sizes)), int)
    for item in range(8):
        times[: 9 - item, item] = 1  # 9, 8, … 2 users: 26 short and 18 long in all
    times[-1, own] = 1
    train = training(times, items={"size": sizes}, **(fields or {}))
    scores = all_scores(factor("queues", attribute="size", **options), train)[0, -1]
    assert len(set(scores[scores > 0])) == np.count_nonzero(scores)
    return np.argsort(-scores)[: np.count_nonzero(scores)].tolist()


def test_draws_in_the_users_proportions():
    # Two long to one short: long ones are due at ¼, ¾, 1¼ and 1¾, short ones at ½, 1½, 2½ and 3½.
    assert ranking([8, 9, 10], significance=1) == [2, 0, 4, 5, 1, 7, 3, 6]


def test_the_more_popular_goes_first_when_two_are_due_together():
    # Three long to one short: the second long one and the first short one are both due at ½.
    assert ranking([8, 9, 10, 11], significance=1) == [2, 0, 4, 5, 7, 1, 3, 6]


def test_queues_that_the_user_has_nothing_of_come_last():
    assert ranking([9, 10, 11, 12], significance=1) == [2, 4, 5, 7, 0, 1, 3, 6]


def test_a_leaning_must_be_significant():
    # 22 of 48 training pairs are long. Four long ones of four: p = 2 values × (22/48)⁴ = 0.0883.
    assert ranking([9, 10, 11, 12], significance=0.089)[0] == 2
    assert ranking([9, 10, 11, 12], significance=0.088) == list(range(8))


def test_a_short_history_keeps_the_plain_ranking():
    assert ranking([9, 10], significance=1, min_history=2)[0] == 2
    assert ranking([9, 10], significance=1, min_history=3) == list(range(8))


def test_unknown_is_a_value_like_any_other():
    sizes = [None if size == "L" else size for size in SIZES]
    assert ranking([8, 9, 10], sizes, significance=1) == [2, 0, 4, 5, 1, 7, 3, 6]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [1, 2, 3, 4, 5, 6, 7]),
        ({"exclude_seen": False}, [0, 1, 2, 3, 4, 5, 6, 7]),
        ({"allowed": np.arange(13) != 3}, [1, 2, 4, 5, 6, 7]),
    ],
)
def test_lists_only_candidates(fields, expected):
    assert ranking([0], fields=fields) == expected


def test_only_the_most_popular_queue_and_the_list_is_cut(monkeypatch):
    monkeypatch.setattr(queues, "MOST_POPULAR", 5)
    monkeypatch.setattr(queues, "LIST_LENGTH", 3)
    assert ranking([9, 10, 11, 12], significance=1) == [2, 4, 0]
