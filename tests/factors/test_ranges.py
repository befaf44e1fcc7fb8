"""Ranges as a study file gives them."""

import pytest

from factors.errors import InputError
from factors.fitting import variant_groups
from factors.ranges import in_order
from tuner.spec.study_file import explained, parse_factor


def factor(kind, **options):
    with explained("f"):
        return parse_factor({"kind": kind, **options})


def between(low, high, **log):
    return {"low": low, "high": high, **log}


@pytest.mark.parametrize(
    ("kind", "option", "given", "expected"),
    [
        ("ease", "l2", between(10, 1000, log=True), [10.0, 100.0, 1000.0]),
        ("ease", "l2", between(1000, 1001), [1000.0, 1000.5, 1001.0]),
        ("als", "l2", between(1e-6, 1e-2, log=True), [1e-6, 1e-4, 1e-2]),
        ("als", "dimensions", between(16.0, 256, log=True), [16, 64, 256]),
        ("user-knn", "neighbors", between(10, 30), [10, 20, 30]),
        ("history", "decay", between(0, 1), [0.0, 0.5, 1.0]),
        ("popularity", "half_life", between("1h", "90 D", log=True), ["1h", "1.94d", "90d"]),
        ("popularity", "half_life", between("1d", "13w"), ["1d", "6.6w", "13w"]),
        ("popularity", "half_life", between("1%", "25%", log=True), ["1%", "5%", "25%"]),
    ],
)
def test_values_have_the_options_type_and_the_kind_accepts_them(kind, option, given, expected):
    ranged = factor(kind, **{option: given})
    searched = ranged.ranges[option]
    assert repr([searched.at(place) for place in (0, 0.5, 1)]) == repr(expected)
    assert searched.place_of(expected[1]) == pytest.approx(0.5, abs=0.005)
    values = searched.values()
    assert values == sorted(values, key=in_order)
    listed = ranged.with_options({option: values})
    assert (getattr(listed, option), listed.ranges) == (tuple(values), {})
    assert parse_factor(ranged.with_options({"floor": 0.1}).definition()).ranges == ranged.ranges


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": between(5000, 10)}, "f: l2: the range is upside down: low = 5000 is above high = 10"),
        ({"half_life": between("2d", "36h")}, "upside down"),
        ({"l2": between(0, 10, log=True)}, "l2: a logarithmic range must start above 0"),
        ({"l2": between(0, 10)}, "l2: this should be greater than 0"),
        ({"half_life": between("1d", "24h")}, "give that one value"),
        ({"half_life": between("1d", 30)}, "different kinds"),
        ({"half_life": between(1, 30)}, "not a length of time"),
        ({"dimensions": between(1.5, 30)}, "valid integer"),
        ({"l2": between(1, float("inf"))}, "l2.high: inf can't be an end"),
        ({"l2": {"low": 1}}, "l2.high: this key is required"),
        ({"l2": {"low": 1, "hihg": 2}}, 'Did you mean "high"'),
        ({"iterations": between(1, 9)}, "iterations takes no range.*dimensions, l2"),
        ({"floor": between(0.1, 0.2)}, "floor takes no range"),
    ],
)
def test_a_mistaken_range_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        factor("als", **options)


def test_a_shortlist_has_no_mixes_of_its_entries():
    ranged = factor("user-knn", shrink=between(0, 50), neighbors=between(5, 99), half_life=["1d", "9d"])
    listed = ranged.with_shortlist([{"shrink": 9, "neighbors": 7}, {"shrink": 1, "neighbors": 80}])
    variants = [tuple(variant.values()) for variant in listed.variants()]
    assert variants == [(1, 80, "1d"), (1, 80, "9d"), (9, 7, "1d"), (9, 7, "9d")]
    assert [group.positions for group in variant_groups(listed)] == [[0, 1], [2, 3]]
