"""The benchmarks' own cut and scoring, on cases that can be worked out by hand."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.backtest import (
    Request,
    clustered_interval,
    ndcg,
    next_requests,
    reciprocal_rank,
    together_requests,
)

EVENTS = pd.DataFrame(
    [
        ("old", "a", 1),
        ("old", "a", 10),
        ("new", "b", 11),
        ("old", "b", 12),
        ("old", "c", 12),
        ("new", "c", 13),
        ("new", "d", 20),
    ],
    columns=["user", "item", "time"],
)


def test_a_next_request_has_only_strictly_earlier_events():
    new_items = [Request("new", [("b", 11)], {"c"}), Request("old", [("a", 10)], {"b", "c"})]
    assert next_requests(EVENTS, 10, 20, repeats=False) == new_items
    assert next_requests(EVENTS, 10, 20, repeats=True) == [
        new_items[0],
        Request("old", [], {"a"}),
        new_items[1],
    ]


def test_a_together_request_is_one_item_of_an_order_that_begins_after_the_cut():
    found = [(r.history[0][0], r.answers) for r in together_requests(EVENTS, 10, 20)]
    assert found == [("b", {"c", "d"}), ("c", {"b", "d"}), ("d", {"b", "c"})]


def test_metrics():
    assert ndcg("xab", {"a", "b"}, 2) == pytest.approx(1 / (math.log2(3) + 1))
    assert (reciprocal_rank("xab", {"b"}, 3), reciprocal_rank("xab", {"b"}, 2)) == (1 / 3, 0)


def test_copies_of_a_users_request_make_the_interval_no_narrower():
    values = np.random.default_rng(0).random(12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert clustered_interval(values.repeat(5), np.arange(12).repeat(5)) == pytest.approx(tuple(expected))
