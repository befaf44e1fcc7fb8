"""Ranking only a request's contenders must give what ranking the whole catalogue gives."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.sparse import csr_array

from factors.factor import Factor, SharedRows
from factors.fitting import FittedFactor
from factors.folds import UNKNOWN_ITEM, Answers, Requests
from tests.factors.kinds.logs import training
from tuner.adaptive.coefficients import Coefficients
from tuner.ranking import contenders
from tuner.ranking.blending import Blender
from tuner.ranking.kernel.counting import IndexPart, total_points
from tuner.ranking.kernel.index import RequestBlock, build_index
from tuner.ranking.metrics import MetricTables
from tuner.ranking.rows import as_rows, score_block
from tuner.ranking.scaling import Column, Scaling
from tuner.ranking.skyband import lasting
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS, WeightSet

USERS, ITEMS = 6, 6000


class Given(Factor):
    kind: str = "given"

    def is_same_for_everyone(self):
        return True

    def score_users(self, fitted, histories):
        return [SharedRows(fitted["row"][None], np.zeros(len(histories.users), np.int32))]


@dataclass
class Case:
    requests: Requests
    columns: dict
    weight_sets: list

    def rows(self, name, _):
        return self.columns[name].rows

    def scaling(self, name, _):
        return self.columns[name].scaling


def random_values(random, size):
    """They may be smooth or full of ties, tiny or huge, and nearly equal, negative or missing."""
    values = random.choice(random.pareto(1.5, random.choice([1, 3, 40, 100_000])), size)
    values = values * random.choice([1, 1, 1e-30, 1e20]) + random.choice([0, 0, 0, -1, 1e5])
    values[random.random(size) < random.choice([0, 0, 0.001, 0.9])] = random.choice([0, -np.inf])
    return values.astype(np.float32)


def random_case(seed):
    random = np.random.default_rng(seed)
    shared = [random_values(random, ITEMS) for _ in range(random.integers(4))]
    seen = random.random((USERS, ITEMS)) < 0.002
    for row in shared:  # Ruling out a row's highest or lowest scores changes its scale.
        seen[0, np.argsort(row)[-5:]] = seen[1, np.argsort(row)[:5]] = True
    seen[2, :7] = True
    allowed = random.random(ITEMS) < 0.95
    histories = training(seen, allowed=allowed).histories
    blocks = [score_block(FittedFactor(Given(), [{"row": row}]), histories)[0] for row in shared]
    for _ in range(random.integers(not shared, 3)):
        where = np.nonzero(random.random((USERS, ITEMS)) < random.choice([0, 0.001, 0.05], (USERS, 1)))
        values = np.nan_to_num(random_values(random, len(where[0])), neginf=0)
        blocks.append(as_rows(csr_array((values, where), shape=seen.shape), random.random() < 0.2))
    columns = {}
    for name, rows in zip("abcdef", blocks, strict=False):
        scale = str(random.choice(["max", "max", "max", "global", "rank", "reciprocal-rank"]))
        floor, span = random.choice([0, 0.01, 0.1, 0.999]), random.choice([1e-3, 1, 1e4])
        columns[name] = Column(rows, Scaling(scale, float(floor), float(span) * (scale == "global")))
    weight_sets = []
    for _ in range(5):
        steps = random.choice([0, 1, 5000, random.integers(10_000)], len(columns))
        steps[random.integers(len(columns))] += WEIGHT_STEPS - steps.sum()
        weight_sets.append(WeightSet(dict(zip(columns, steps / WEIGHT_STEPS, strict=True)), {}))
    neutral = Coefficients.neutral(8, list(columns), [], with_idle_time=False)
    adaptive = neutral.model_copy(update={"linear": tuple(random.normal(size=len(neutral.linear)))})
    weight_sets.append(WeightSet(weight_sets[0].weights, {}, adaptive))
    return Case(Requests.of(histories, allowed), columns, weight_sets)


@pytest.fixture
def narrowly(monkeypatch):
    """Calls a function with limits that are small enough to narrow these catalogues."""

    def call(function):
        with monkeypatch.context() as patch:
            for name, value in {"LEAST_ITEMS": 0, "NARROWEST": 2, "USUALLY_WIDEST": 64}.items():
                patch.setattr(contenders, name, value)
            return function()

    return call


@pytest.mark.parametrize("seed", range(60))
def test_lists_scores_shares_and_ranks_are_those_of_the_whole_catalogue(seed, narrowly):
    case, random = random_case(seed), np.random.default_rng(seed)
    masks = [None, random.random(ITEMS) < 0.01, random.random(ITEMS) < 0.95]
    masks += [lasting(random.random(ITEMS) < share) for share in (0, 0.03, 0.4)]
    order = random.permutation(np.flatnonzero(case.requests.allowed))

    def results():
        found = []
        for ranking in Blender(case.weight_sets).apply(case.requests, case):
            for blend in range(len(case.weight_sets)):
                if blend % 2:
                    ranking.expect(12, masks[1::2])
                for k, wanted in zip([3, 12, 5, 4, 9, 6], masks, strict=True):
                    best = ranking.best(k, blend, wanted=wanted, with_shares=True, tie_break=order)
                    found += [best.items, best.scores, *best.shares.values(), best.no_opinion]
            items = np.append(ranking.best(40).items, [UNKNOWN_ITEM]).astype(np.int32)
            found += [items, ranking.ranks(items, 20)]
        return found

    for narrowed, whole in zip(narrowly(results), results(), strict=True):
        np.testing.assert_array_equal(narrowed, whole)


@pytest.mark.parametrize("seed", range(30))
def test_the_index_scores_as_that_of_the_whole_catalogue(seed, narrowly):
    case, metric = random_case(seed), Metric("ndcg", 10)
    blender = Blender(case.weight_sets[:5])
    held = [
        np.unique([item for blend in range(5) for item in ranking.best(14, blend).items[::3]])
        for ranking in blender.apply(case.requests, case)
    ]
    starts = np.cumsum([0, *map(len, held)], dtype=np.int32)
    answers = Answers(starts, np.concatenate(held).astype(np.int32), np.arange(USERS, dtype=np.int32))

    def points():
        block = RequestBlock(case.requests, range(USERS), [[column] for column in case.columns.values()])
        parts = [IndexPart.of(build_index(answers, [block], 10), MetricTables.of(metric, answers, 10))]
        found = []
        for weight_set in blender.weight_sets:
            weights = np.array([list(weight_set.weights.values())]) * WEIGHT_STEPS
            used = np.flatnonzero(weights[0])
            found += total_points(parts, used[None], weights[:, used]).tolist()
        return found

    assert narrowly(points) == points()
    assert min(points()) > 0


def test_few_of_many_items_contend():
    random, n_items = np.random.default_rng(0), 100_000
    seen = np.zeros((1, n_items), bool)
    histories = training(seen).histories
    rows = [random.pareto(1, n_items), random.random(n_items), random.integers(50, size=n_items)]
    fitted = [FittedFactor(Given(), [{"row": row.astype(np.float32)}]) for row in rows]
    columns = [Column(score_block(fit, histories)[0], Scaling("max", 0.1)) for fit in fitted]
    found = contenders.Narrower(Requests.of(histories, np.ones(n_items, bool)), columns).contenders(0, 10)
    assert 10 < len(found.items) < n_items / 20
