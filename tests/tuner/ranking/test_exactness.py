"""The fast paths against the oracle, on random scores."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import pytrec_eval
from scipy.sparse import csr_array

from factors.factor import Factor, SharedRows
from factors.folds import UNKNOWN_ITEM, Answers, Fold, Folds, Requests
from factors.options import OneOrMore
from tests import oracle
from tests.factors.kinds.logs import training
from tuner.evaluation.evaluator import Evaluator
from tuner.evaluation.indexing import shared_index
from tuner.evaluation.measuring import Measurer
from tuner.execution.progress import Progress
from tuner.execution.workers import local_threads
from tuner.ranking.rows import as_rows
from tuner.ranking.scaling import UNITS_PER_NAT, ZERO, Scaling, scale_row
from tuner.ranking.sums import top_items, weighted_sum
from tuner.spec.metric import METRICS, Metric
from tuner.spec.space import Space
from tuner.store.building import build
from tuner.store.keyed import KeyedFactor
from tuner.store.store import ShardScores, Store


class Noise(Factor):
    """Random raw scores. Few distinct values make heavy ties."""

    kind: str = "noise"
    seed: OneOrMore[int]
    distinct: int
    density: float
    negative: bool
    form: str

    searched = ("seed",)

    def matrix(self, seed, shape):
        random = np.random.default_rng(seed)
        values = random.exponential(size=self.distinct) - 0.5 * self.negative
        raw = random.choice(values, shape).astype(np.float32)
        raw[random.random(shape) > self.density] = -np.inf if self.negative or self.form == "sparse" else 0
        return raw[np.arange(shape[0]) % 2] if self.form == "shared" else raw

    def fit(self, train):
        return {str(seed): self.matrix(seed, train.matrix.shape) for seed in self.seed}

    def score_users(self, fitted, histories):
        def block(raw, users):
            if self.form == "shared":
                return SharedRows(raw[:2], users % 2)
            if self.form == "dense":
                return raw[users]
            where = np.nonzero(raw[users] > -np.inf)
            return csr_array((raw[users][where], where), shape=raw[users].shape)

        return [block(raw, histories.users) for raw in fitted.values()]


@dataclass
class Case:
    store: Store
    factors: dict
    weight_sets: list

    def lists(self, weight_set):
        """Each user's whole ranking by the oracle, from the product's log scores, whose own test is below."""
        for shard in self.store.shards("tune"):
            yield from self._lists(weight_set, ShardScores(self.store, self.factors, shard))

    def _lists(self, weight_set, scores):
        train = self.store.folds.all[scores.shard.fold].train
        for user, seen in enumerate(train.matrix.toarray() > 0):
            is_candidate = train.allowed & ~seen
            logs = []
            for name in self.factors:
                choices = weight_set.options.get(name, {})
                log_scores = np.empty(len(is_candidate), np.float32)
                row = scores.rows(name, choices).row(user)
                scale_row(row, is_candidate, scores.scaling(name, choices), log_scores)
                logs.append(
                    np.where(log_scores == ZERO, -np.inf, log_scores.astype(np.float64))[is_candidate]
                )
            yield oracle.ranking(logs, weight_set.weights.values(), np.flatnonzero(is_candidate).tolist())


def random_fold(random, seed, graded, most_held=400):
    n_users, n_items = 4, int(random.choice([6, 40, 700, 5000]))
    seen = random.random((n_users, n_items)) < 0.1
    allowed = random.random(n_items) < 0.95
    seen[:, 1], allowed[1] = False, True
    train = training(seen, allowed=allowed)
    held = []
    for user in range(n_users):
        candidates = np.flatnonzero(allowed & ~seen[user])
        count = min(len(candidates), most_held, random.choice([1, 2, 30, 400]))
        held.append(np.sort(random.choice(candidates, count, replace=False)))
        if seed % 3 == 1:
            held[-1] = np.insert(held[-1], user % 2, [UNKNOWN_ITEM] * user)
    starts = np.cumsum([0, *map(len, held)], dtype=np.int32)
    gains = random.integers(1, 5, starts[-1]).astype(np.float32) if graded else None
    answers = Answers(starts, np.concatenate(held).astype(np.int32), train.histories.users, gains)
    return Fold(train, Requests.of(train.histories, allowed), answers)


def random_case(seed, folder, graded=False):
    """Every fourth case has several folds, each with training events and a catalogue of its own."""
    random = np.random.default_rng(seed)
    tune = tuple(random_fold(random, seed, graded) for _ in range(3 if seed % 4 == 3 else 1))
    folds = Folds(tune, tune[::-1])

    def some(*values):
        return random.choice(values, random.choice([1, 1, 2]), replace=False).tolist()

    factors = {}
    for name in "abcde"[: random.integers(1, 6)]:
        factor = Noise(
            seed=some(*random.integers(1 << 30, size=2)),
            distinct=random.choice([1, 2, 4, 10_000]),
            density=random.choice([0, 0.02, 0.3, 0.8, 1]),
            negative=bool(random.random() < 0.2),
            form=random.choice(["dense", "sparse", "shared"]),
            floor=some(0, 0.01, 0.3) if seed % 2 else some(0.01, 0.3),
            scale=some("max", "max", "rank", "reciprocal-rank", "global"),
        )
        factors[name] = KeyedFactor.of(factor, folds)
    space = Space.of({name: factor.search_space for name, factor in factors.items()})
    weight_sets = []
    for _ in range(6):
        weights = random.choice([0, 1e-5, 1, 1, random.random(), random.random()], len(factors))
        weights[random.integers(len(factors))] = 1
        indices = [random.integers(len(axis.values)) for axis in space.axes]
        weight_sets.append(space.point(weights.tolist(), indices, inside=False))
    return Case(Store.of(folder, folds), factors, weight_sets)


@pytest.mark.parametrize("seed", range(80))
def test_both_fast_paths_equal_the_oracle(seed, tmp_path):
    case = random_case(seed, tmp_path)
    answers = case.store.folds.answers("tune")
    lists = [list(case.lists(weight_set)) for weight_set in case.weight_sets]
    with local_threads(1) as pool:
        streamed = Measurer(case.store, case.factors, pool, Progress(shown=False)).ranks(
            case.weight_sets, "tune"
        )
    for n, k in enumerate([1, 10, 100, 1000, 10**6]):
        metric = Metric(METRICS[(seed + n) % len(METRICS)], k, ["min", "relevant"][seed // 5 % 2])
        expected = [
            np.mean(
                [
                    oracle.score_of_list(r, answers.of(u), metric.kind, k, metric.ap_divisor)
                    for u, r in enumerate(rs)
                ]
            )
            for rs in lists
        ]
        searched = Evaluator(case.store, case.factors, metric, threads=1 + seed % 2).scores(case.weight_sets)
        assert searched == pytest.approx(expected, abs=1e-10)
        assert [ranks.mean(metric) for ranks in streamed] == searched


@pytest.mark.parametrize("seed", range(40))
def test_a_shared_index_serves_every_subset_exactly(seed, tmp_path):
    case, random = random_case(seed, tmp_path), np.random.default_rng(seed)
    space = Space.of({name: factor.search_space for name, factor in case.factors.items()})
    points = [
        space.point(
            random.random(len(used)) * used,
            [random.integers(len(a.values)) for a in space.axes],
            inside=False,
        )
        for used in list(product([1, 0], repeat=len(case.factors)))[:-1] * 2
    ]
    quiet = Progress(shown=False)
    with local_threads(1) as pool:
        build(case.store, case.factors, pool, quiet, verify=False)
        streamed = Measurer(case.store, case.factors, pool, quiet).ranks(points, "tune")
        for metric in (Metric("map", 5), Metric("ndcg", 200)):
            with shared_index(case.store, case.factors, metric, pool, quiet) as shared:
                searched = Evaluator(case.store, case.factors, metric, shared=shared).scores(points)
            assert searched == [ranks.mean(metric) for ranks in streamed]
    assert not list(tmp_path.glob("temporary-*"))


@pytest.mark.parametrize("seed", range(8))
def test_a_score_does_not_depend_on_the_rest_of_its_generation(seed, tmp_path):
    case = random_case(seed, tmp_path)
    space = Space.of({name: factor.search_space for name, factor in case.factors.items()})
    random = np.random.default_rng(seed)
    points = [
        space.point(random.random(len(space.factors)), [random.integers(len(a.values)) for a in space.axes])
        for _ in range(70)
    ]
    evaluator = Evaluator(case.store, case.factors, Metric("map", 300))
    assert evaluator.scores(points) == [evaluator.scores([point])[0] for point in points]


@pytest.mark.parametrize("seed", range(10))
def test_metrics_agree_with_pytrec_eval(seed, tmp_path):
    case = random_case(seed, tmp_path, graded=seed % 2)
    answers, weight_set = case.store.folds.answers("tune"), case.weight_sets[0]
    gains = iter(answers.gains.astype(int).tolist() if seed % 2 else [1] * len(answers.items))
    truth = {
        str(user): {
            str(item) if item >= 0 else f"new {n}": next(gains) for n, item in enumerate(answers.of(user))
        }
        for user in range(len(answers))
    }
    run = {str(u): {str(i): -float(n) for n, i in enumerate(r)} for u, r in enumerate(case.lists(weight_set))}
    for kind, name in (("map", "map_cut"), ("ndcg", "ndcg_cut"), ("recall", "recall"), ("precision", "P")):
        for k in (5, 1000):
            theirs = pytrec_eval.RelevanceEvaluator(truth, {f"{name}.{k}"}).evaluate(run)
            (ours,) = Evaluator(case.store, case.factors, Metric(kind, k, "relevant")).scores([weight_set])
            assert ours == pytest.approx(np.mean([user[f"{name}_{k}"] for user in theirs.values()]), abs=1e-9)


@pytest.mark.parametrize("scale", ["max", "rank", "reciprocal-rank", "global"])
@pytest.mark.parametrize("floor", [0, 1e-9, 0.01, 0.3])
def test_log_scores_are_the_logarithms_of_the_documented_scales(scale, floor):
    random = np.random.default_rng(0)
    for seed in range(24):
        noise = Noise(
            seed=seed,
            distinct=[1, 3, 10_000][seed % 3],
            density=[0, 0.2, 0.9, 1][seed % 4],
            negative=seed >= 12,
            form="sparse",
        )
        raw = noise.matrix(seed, (1, 1500)) * np.float32(10.0 ** random.integers(-20, 20))
        where = np.nonzero(raw > -np.inf)
        candidates = random.random(1500) < 0.9
        span = 1.7 * float(np.abs(raw[where]).max(initial=1e-30))
        for scores in (raw, csr_array((raw[where], where), shape=raw.shape)):
            log_scores = np.empty(1500, np.float32)
            top = scale_row(as_rows(scores).row(0), candidates, Scaling(scale, floor, span), log_scores)
            d = np.exp((log_scores.astype(np.float64) - top) / UNITS_PER_NAT)[candidates]
            assert d == pytest.approx(oracle.scaled(raw[0, candidates], scale, floor, span), rel=5e-6, abs=0)


@pytest.mark.parametrize("distinct", [3, 500, 10**6])
def test_ranks_in_a_row_that_is_too_long_to_sort_whole(distinct):
    raw = np.random.default_rng(0).integers(1, distinct + 1, (1, 40_000)).astype(np.float32)
    log_scores = np.empty(raw.size, np.float32)
    top = scale_row(as_rows(raw).row(0), np.ones(raw.size, bool), Scaling("reciprocal-rank", 0), log_scores)
    ranks = 1 + np.sort(-raw[0]).searchsorted(-raw[0])
    d = np.exp((log_scores.astype(np.float64) - top) / UNITS_PER_NAT)
    assert d == pytest.approx((ranks <= 1000) / ranks, rel=5e-6, abs=0)


def test_top_items_fill_the_list_with_zeros_in_tie_order():
    log_scores = np.array([[ZERO, 5, ZERO, 9, 5, 7], [8, 0, 9, ZERO, 0, 0]], np.float32)
    scores = weighted_sum(log_scores, np.array([1.0, 65535.0]), np.array([True] * 5 + [False]))
    assert top_items(scores, 3).tolist() == [1, 4, 0]
    assert top_items(scores, 99).tolist() == [1, 4, 0, 2, 3]


@pytest.mark.parametrize("distinct", [1, 3, 10**6])
@pytest.mark.parametrize("share_of_candidates", [0.002, 0.1, 1])
def test_top_items_of_a_row_that_is_long_enough_to_sample(distinct, share_of_candidates):
    random = np.random.default_rng(distinct)
    scores = random.integers(distinct, size=3000).astype(float)
    scores[random.random(3000) > share_of_candidates] = -np.inf
    ranking = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    for k in (1, 10, 374, 375):
        assert top_items(scores, k).tolist() == ranking[:k].tolist()
