"""The factors that a trade-off adds, as they are used by hand."""

import numpy as np
import pytest

from factors.errors import InputError
from factors.kinds.item_value import item_values, novelties
from factors.tables.row_formulas import formula_columns, formula_values
from tests.factors.kinds.logs import all_scores, factor, training


def shop(prices, **fields):
    return training(np.ones((1, len(prices)), int), items={"price": prices}, **fields)


def scores(value, prices):
    return all_scores(factor("item-value", value=value), shop(prices))[0, 0]


def test_scores_follow_the_values_whatever_their_sign_and_unit():
    prices = ["-4", "0", "1.5", "7", "30"]
    high = scores("price", prices)
    assert (np.diff(high) > 0).all() and high[0] > 0
    np.testing.assert_allclose(scores("100 * price + 2000", prices), high, rtol=1e-5)
    np.testing.assert_allclose(scores("-price", prices), 1 / high, rtol=1e-5)


def test_an_item_without_a_value_scores_as_the_median():
    assert scores("price", ["1", "2", None, "9"])[[1, 2]].tolist() == [1, 1]
    assert scores("1 / price", ["1", "2", "0", "9"])[[1, 2]].tolist() == [1, 1]


def test_an_extreme_value_leaves_the_others_apart():
    prices = list(map(str, range(1, 40)))
    usual, with_outlier = (scores("price", [*prices, last]) for last in ("40", "1e30"))
    np.testing.assert_allclose(with_outlier[:-1], usual[:-1], rtol=0.05)
    assert with_outlier[-2] < with_outlier[-1] < 2 * with_outlier[-2]


@pytest.mark.parametrize("value", ["price", "-price"])
def test_an_extreme_value_gets_no_more_push_than_a_high_one(value):
    found = scores(value, [*map(str, range(1, 60)), "120", "900", "1e30"])
    assert found[-3] == found[-2] == found[-1] != found[-4]


def test_a_rare_flag_lifts_its_items():
    found = scores("price > 5", ["1"] * 300 + ["9"])
    assert found[-1] > 2 and (found[:-1] == 1).all()


def test_the_studys_decimal_mark_applies():
    train = shop(["1,250", "2,500"], item_form={"decimal": ","})
    assert item_values(train, "price", "value").tolist() == [1.25, 2.5]


@pytest.mark.parametrize(
    ("value", "prices", "message"),
    [
        ("cost", ["1", "2"], "The columns are item, price"),
        ("price", ["1", "ask us"], '"ask us" in column price is not a number'),
        *(
            ("price", [cell, cell], f'"{cell}" in column price is not a number, because of its unit')
            for cell in ("€5", "1,299.00 USD", "4,50 €", "20%")
        ),
        ("price > 3", ["£5", "£2"], "because of its unit"),
        ("nullif(price, 1)", ["1", "1"], "is empty for every item"),
        ("price / max(price) OVER ()", ["1", "2"], "only on the cells of its own row"),
    ],
)
def test_a_value_that_is_no_number_is_refused(value, prices, message):
    with pytest.raises(InputError, match=message):
        scores(value, prices)


def test_an_attributes_bare_name_needs_no_quotes_and_may_hold_flags():
    items = {"unit": ["7", "7"], "unit price": ["1", "2"], "order": ["3", "4"], "is new": ["Yes", None]}
    train = training(np.ones((1, 2), int), items=items)
    found = [item_values(train, name, "value").tolist() for name in ("Unit Price", "order", "is new")]
    assert found == [[1, 2], [3, 4], [1, 0]]
    assert [formula_columns(name) for name in items] == [(name,) for name in items]
    assert formula_columns("cost is null") == ("cost",)


def test_rarity_and_novelty_count_users():
    train = training([[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    assert all_scores(factor("rarity"), train)[0, 0].tolist() == [1 / 4, 1 / 2, 1, 1]
    assert novelties(train).tolist() == [0, 1, 2, 2]


def test_a_formula_on_columns_is_empty_where_it_has_no_number():
    columns = {"price": np.float32([19.99, 5, -np.inf, 3]), "unit cost": np.float32([2, 0, 1, -1])}

    def values(sql):
        return formula_values(sql, columns).tolist()

    assert formula_columns('price - "unit cost" + price') == ("price", "unit cost")
    assert values("price = 19.99") == [1, 0, -np.inf, 0]
    assert values('price * ln("unit cost")')[1:] == [-np.inf] * 3
    assert values('coalesce(price, 7) - "unit cost"')[1:] == [5, 6, 4]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("unit cost + 1", "can't evaluate"),
        ("price - avg(price) OVER ()", "uses a window function"),
        ("3", "names no column"),
        ("price::TEXT", "is not a number"),
    ],
)
def test_a_formula_must_give_a_number_from_one_row(sql, message):
    with pytest.raises(InputError, match=message):
        formula_columns(sql)
