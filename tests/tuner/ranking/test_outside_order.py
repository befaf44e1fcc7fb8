"""Alone, an outside factor ranks exactly as its scores sort, with missing items after all others."""

import numpy as np
import pytest

from factors.fitting import FittedFactor
from factors.folds import Requests
from tests import oracle
from tests.factors.kinds.logs import factor, training
from tuner import Study
from tuner.ranking.rows import score_block
from tuner.ranking.scaling import UNITS_PER_NAT, Scaling, scale_row, span_of_row
from tuner.ranking.sums import top_items, weighted_sum

ITEMS = 1500
MASKS = [-np.inf, -3.4e38, -1e9]


def kinds_of_scores(random):
    normal, steps = random.normal(size=ITEMS), random.integers(0, 900, ITEMS, dtype=np.int32)
    yield from (normal, -np.abs(normal) - 5, normal.round(), np.maximum(normal, 0), normal * 1e-42)
    yield from (np.full(ITEMS, value) for value in (-2, 0, 3))
    yield from ((np.float32(start).view(np.int32) + steps).view(np.float32) for start in (1, -7, 0, 1e30))
    yield from (np.where(random.random(ITEMS) < 0.02, outlier, normal) for outlier in (3e38, 1e9, -4.2e7))
    yield 10.0 ** random.uniform(-38, 38, ITEMS)


@pytest.fixture(scope="module", params=["table", "npy", "npz", "function"])
def case(request, tmp_path_factory):
    """The training events, each user's true scores, and the rows that the factor makes of them."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("order")
    shares = (1, 0.9, 0.01)
    true = np.float32([row for _ in shares for row in kinds_of_scores(random)])
    true[random.random(true.shape) > np.repeat(shares, len(true) // len(shares))[:, None]] = -np.inf
    seen = random.random(true.shape) < 0.02
    train = training(seen, folder=folder, allowed=random.random(ITEMS) < 0.98)
    given = np.where(true > -np.inf, true, random.choice(MASKS, true.shape))
    given[seen] = random.choice([np.nan, np.inf, 1e30, -5e7], seen.sum())
    ids = {"user_ids": train.user_ids, "item_ids": train.item_ids}
    if request.param == "table":
        listed = np.argwhere((true > -np.inf) | (random.random(true.shape) < 0.1))
        lines = [f"u{user},i{item},{given[user, item]}" for user, item in listed]
        (folder / "s.csv").write_text("\n".join(["user,item,score", *lines]))
        options = {"path": "s.csv"}
    elif request.param == "npy":
        np.save(folder / "s.npy", given)
        for name, values in ids.items():
            (folder / name).write_text("\n".join(values))
        options = {"path": "s.npy", "user_ids": "user_ids", "item_ids": "item_ids"}
    elif request.param == "npz":
        np.savez(folder / "s.npz", scores=given, **ids)
        options = {"path": "s.npz"}
    else:
        options = {"function": lambda users, _: given[[int(user[1:]) for user in users]]}
    fitted = FittedFactor.fit(factor("scores", **options), train)
    # One user a block, so that short lists stay sparse.
    return train, true, [score_block(fitted, train.histories.of(np.int32([n])))[0] for n in range(len(true))]


@pytest.mark.parametrize("scale", ["max", "global", "rank", "reciprocal-rank"])
def test_the_order_is_that_of_the_scores(case, scale):
    train, true, rows = case
    log_scores = np.empty((1, ITEMS), np.float32)
    for user, floor in ((user, floor) for user in range(len(true)) for floor in (0, 1e-9, 0.01, 0.5, 0.999)):
        candidates = Requests.of(train.histories, train.allowed).candidates(user)
        items, raw = np.flatnonzero(candidates), true[user, candidates]
        span = 1.7 * span_of_row(rows[user], 0, candidates)
        top = scale_row(rows[user].row(0), candidates, Scaling(scale, floor, span), log_scores[0])
        ranked = top_items(weighted_sum(log_scores, np.array([65536.0]), candidates), ITEMS)
        np.testing.assert_array_equal(ranked, items[np.argsort(-raw, kind="stable")], f"{user=} {floor=}")
        assert (log_scores == np.rint(log_scores)).all()  # or a blend's sum would depend on its order
        if floor == 0.01:
            d = np.exp((log_scores[0, items].astype(np.float64) - top) / UNITS_PER_NAT)
            np.testing.assert_allclose(d, oracle.scaled_from_outside(raw, scale, floor, span), rtol=1e-3)


def test_a_study_ranks_the_last_listed_item_and_ignores_a_mask(tmp_path):
    """Each user's held-out item is the lowest of three negative scores, beside a masked one."""
    tables = {
        "events.csv": ["user,item", *(f"u{n},i{n}" for n in range(20))],
        "test.csv": ["user,item", *(f"u{n},i{n + 3}" for n in range(10))],
        "s.csv": ["user,item,score"]
        + [f"u{n},i{n + k},{x}" for n in range(10) for k, x in enumerate([-1, -2, -3, -3.4e38], 1)],
    }
    for name, lines in tables.items():
        (tmp_path / name).write_text("\n".join(lines))
    (tmp_path / "study.toml").write_text(
        'metric = "mrr@20"\nevents.path = "events.csv"\nsplit = { kind = "given", test = "test.csv" }\n'
        'factors.m = { kind = "scores", path = "s.csv", floor = 0 }'
    )
    study = Study(tmp_path / "study.toml")
    assert study.evaluate({"m": 1}, users="all").metrics["mrr@20"] == pytest.approx(1 / 3)
    assert study.run(workers=1).best.tune == pytest.approx(1 / 3)
