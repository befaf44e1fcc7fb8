"""The kernel on trees of awkward sizes, and on scores that float32 can't tell apart."""

import errno

import numpy as np
import pytest

from factors.data import Holdout
from factors.errors import TunerError
from tests.factors.kinds.logs import training
from tuner.ranking.blend import ranks_of
from tuner.ranking.kernel.counting import LANES, Part, total_points
from tuner.ranking.kernel.index import build_index
from tuner.ranking.kernel.skyband import drop_outclassed
from tuner.ranking.kernel.spool import spool
from tuner.ranking.log_scores import Column, walk_log_scores
from tuner.ranking.metrics import MetricTables, user_points
from tuner.ranking.rows import as_rows
from tuner.ranking.scaling import UNITS_PER_NAT, ZERO, Scaling
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS


def assert_kernel_counts_as_the_plain_loop_does(raw, held, first_weights):
    """One user and two factors, under MAP over all items, which every rank changes."""
    n_items = raw.shape[1]
    train = training(np.zeros((1, n_items), int))
    holdout = Holdout(train, *(np.array(numbers, np.int32) for numbers in ([0], [0, len(held)], held)))
    columns = [Column(as_rows(row[None].astype(np.float32)), Scaling("max", 0.01)) for row in raw]
    weights = np.column_stack([first_weights, WEIGHT_STEPS - first_weights]).astype(np.float64)
    metric = Metric("map", n_items)

    ((candidates, log_scores, _),) = walk_log_scores(train, holdout.users, columns)
    ranks = ranks_of(holdout.held(0), log_scores, weights, candidates)
    index = build_index(holdout, [(range(1), [[column] for column in columns])], n_items)
    part = Part.of(index, MetricTables.of(metric, holdout, n_items))
    found = total_points([part], np.tile([0, 1], (LANES, 1)), weights)
    assert found.tolist() == [user_points(metric, lane, holdout)[0] for lane in ranks.T]


@pytest.mark.parametrize("n_items", [2, 8, 9, 16, 17, 256, 257, 272, 4096, 4097, 4353, 65_537])
def test_full_and_barely_begun_nodes_at_every_depth(n_items):
    random = np.random.default_rng(n_items)
    rising = random.permutation(n_items) + 1
    opposed = np.array([rising, n_items + 1 - rising])  # no item beats another on both, so all are rivals
    held = np.unique([rising.argmin(), rising.argmax(), *random.integers(n_items, size=3)])
    assert_kernel_counts_as_the_plain_loop_does(opposed, held, random.integers(1, WEIGHT_STEPS, LANES))


@pytest.mark.parametrize("seed", range(4))
def test_scores_that_differ_by_less_than_float32_rounding(seed):
    random = np.random.default_rng(seed)
    raw = 1 + random.integers(40, size=(2, 1000)) * 2.0**-23
    raw[:, 0] = 2
    weights = random.integers(1, WEIGHT_STEPS, LANES)
    assert_kernel_counts_as_the_plain_loop_does(raw, [3, 500, 999], weights)


@pytest.mark.parametrize(("k", "bottom"), [(1, 0), (10, ZERO), (300, 0)])
def test_most_rivals_that_k_others_always_beat_are_dropped_and_no_other(k, bottom):
    random, n_items = np.random.default_rng(k), 3000
    log_scores = np.rint(random.exponential(0.5, (3, n_items)) * UNITS_PER_NAT).astype(np.float32)
    log_scores[random.random(log_scores.shape) < 0.3] = bottom
    is_rival = np.ones(n_items, bool)
    drop_outclassed(is_rival, log_scores, log_scores.min(axis=1), log_scores.max(axis=1), k, k)
    beats = ((log_scores[:, None] > log_scores[..., None]) | (log_scores[..., None] == bottom)).all(axis=0)
    outclassed = (beats.sum(axis=1) >= k) & (np.arange(n_items) >= k)
    assert is_rival[~outclassed].all()
    assert is_rival[outclassed].mean() < 0.2


def test_a_full_temporary_folder_is_named(tmp_path):
    def parts():
        yield from ()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(TunerError, match=f"{tmp_path}: No space left on device.*--dir"):
        spool(parts(), tmp_path)
