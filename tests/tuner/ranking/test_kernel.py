"""The kernel on trees of awkward sizes, and on scores that float32 can't tell apart."""

import errno
from itertools import pairwise

import numpy as np
import pytest

from factors.errors import TunerError
from factors.folds import Answers, Requests
from tests.factors.kinds.logs import training
from tuner.ranking.contenders import Contenders
from tuner.ranking.extremes import extremes
from tuner.ranking.kernel.counting import IndexPart, total_points
from tuner.ranking.kernel.generation import LANES
from tuner.ranking.kernel.index import RequestBlock, build_index
from tuner.ranking.kernel.skyband import drop_outclassed
from tuner.ranking.kernel.spool import spool
from tuner.ranking.log_scores import Scaler
from tuner.ranking.metrics import MetricTables, request_points
from tuner.ranking.rows import as_rows
from tuner.ranking.scaling import UNITS_PER_NAT, ZERO, Column, Scaling
from tuner.ranking.sums import count_ahead
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS


def one_request(n_items, held):
    train = training(np.zeros((1, n_items), int))
    answers = Answers(*(np.array(numbers, np.int32) for numbers in ([0, len(held)], held, [0])))
    return Requests.of(train.histories, train.allowed), answers


def assert_kernel_counts_as_the_plain_loop_does(raw, held, first_weights):
    """One user and two factors, under MAP over all items, which every rank changes."""
    n_items = raw.shape[1]
    requests, answers = one_request(n_items, held)
    columns = [Column(as_rows(row[None].astype(np.float32)), Scaling("max", 0.01)) for row in raw]
    weights = np.column_stack([first_weights, WEIGHT_STEPS - first_weights]).astype(np.float64)
    metric = Metric("map", n_items)

    candidates = requests.candidates(0)
    log_scores, _ = Scaler(columns).log_scores(0, Contenders(candidates))
    ranks = count_ahead(answers.of(0), log_scores, weights, candidates, len(candidates))
    index = build_index(
        answers, [RequestBlock(requests, range(1), [[column] for column in columns])], n_items
    )
    part = IndexPart.of(index, MetricTables.of(metric, answers, n_items))
    found = total_points([part], np.tile([0, 1], (LANES, 1)), weights)
    assert found.tolist() == [request_points(metric, lane, answers)[0] for lane in ranks.T]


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


@pytest.mark.parametrize(
    ("n_factors", "n_searched"), [(1, 1), (3, 0), (4, 3), (5, 0), (6, 1), (9, 0), (12, 5)]
)
def test_any_mix_of_shared_columns_and_searched_ones(n_factors, n_searched):
    random, n_items = np.random.default_rng(n_factors), 1500
    requests, answers = one_request(n_items, [5, 700, 1400])
    counts = random.permutation([3] * n_searched + [1] * (n_factors - n_searched))
    raw = random.integers(4, size=(counts.sum(), 1, n_items)).astype(np.float32)
    columns = [Column(as_rows(row), Scaling("max", 0.01)) for row in raw]
    starts, metric = np.cumsum([0, *counts]), Metric("map", n_items)
    index = build_index(
        answers, [RequestBlock(requests, range(1), [columns[a:b] for a, b in pairwise(starts)])], n_items
    )
    chosen = starts[:-1] + random.integers(counts, size=(LANES, n_factors))
    weights = 1.0 + random.multinomial(WEIGHT_STEPS - n_factors, random.dirichlet([1] * n_factors, LANES))
    weights[::2] = weights[::2].clip(max=WEIGHT_STEPS // n_factors)  # equal weights make ties

    candidates = requests.candidates(0)
    log_scores, _ = Scaler(columns).log_scores(0, Contenders(candidates))
    of_all_columns = np.zeros((LANES, len(columns)))
    np.put_along_axis(of_all_columns, chosen, weights, axis=1)
    ranks = count_ahead(answers.of(0), log_scores, of_all_columns, candidates, len(candidates))
    found = total_points([IndexPart.of(index, MetricTables.of(metric, answers, n_items))], chosen, weights)
    assert found.tolist() == [request_points(metric, lane, answers)[0] for lane in ranks.T]


@pytest.mark.parametrize("length", [0, 1, 7, 100])
@pytest.mark.parametrize("ignored", [-np.inf, -1.0, 0.5])
def test_extremes_of_floats_of_either_sign(length, ignored):
    kinds = np.array([-np.inf, -3e38, -2.5, -1, -1e-40, 0, 1e-40, 0.5, 7, 3e38], np.float32)
    for values in np.random.default_rng(length).choice(kinds, (20, length)):
        expected = values[values > ignored].min(initial=np.inf), values.max(initial=-np.inf)
        assert extremes(values, ignored) == expected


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
