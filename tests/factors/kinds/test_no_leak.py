"""From the files to the raw scores, nothing learns which items were held out."""

import numpy as np
import pytest

from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.kinds import KINDS
from tests.factors.kinds.logs import OPTIONS, all_scores, factor, with_outside_models

SPLITS = {
    "last": {"kind": "last", "n": 2},
    "time": {"kind": "time", "at": 6},
    "given": {"kind": "given", "test": "test.csv"},
}
WITHOUT_DATES = {"trend": {"half_life": "10%", "baseline": "50%"}, "item-age": {"midpoint": "10%"}}


def read_split(folder, kind, seed):
    """Six training items a user, which never change, then two that `seed` draws. Items 20 to 24 are new."""
    fixed, varied = np.random.default_rng(0), np.random.default_rng(seed)
    header = "user,item,time,country\n"
    past, future = [], []
    for user in range(60):
        own = fixed.choice(20, 6, replace=False)
        later = varied.choice(np.setdiff1d(np.arange(25), own), 2, replace=False)
        past += [f"u{user},i{item},{time},c{fixed.integers(3)}\n" for time, item in enumerate(own)]
        future += [f"u{user},i{item},{time},c{varied.integers(3)}\n" for time, item in enumerate(later, 6)]
    (folder / "events.csv").write_text("".join([header, *past, *(future if kind != "given" else [])]))
    (folder / "test.csv").write_text("".join([header, *future]))
    items = [f"i{item},colour{item % 3},a{item % 4}|b{item // 5}\n" for item in range(25)]
    (folder / "items.csv").write_text("".join(["item,colour,tags\n", *items]))
    options = DataOptions(
        events={"path": "events.csv"},
        users={"path": "events.csv"},
        items={"path": "items.csv"},
        split=SPLITS[kind],
    )
    return split_log(read_log(options, folder))[0]


@pytest.mark.parametrize("split_kind", SPLITS)
def test_other_held_out_items_change_no_raw_score(split_kind, tmp_path_factory):
    one, other = (read_split(tmp_path_factory.mktemp("log"), split_kind, seed) for seed in (1, 2))
    assert one.tune[0].train.item_ids == other.tune[0].train.item_ids
    assert one.tune[0].requests.rows.tolist() == other.tune[0].requests.rows.tolist()
    assert one.tune[0].answers.items.tolist() != other.tune[0].answers.items.tolist()
    trains = [with_outside_models(folds.tune[0].train) for folds in (one, other)]
    for kind in KINDS:
        options = WITHOUT_DATES.get(kind, OPTIONS[kind])
        scores = [all_scores(factor(kind, **options), train) for train in trains]
        np.testing.assert_array_equal(*scores, err_msg=kind)
