"""Scales, floors and searched lists, compared by cross-validation within the tuning users."""

from pathlib import Path

import numpy as np

from benchmarks.recipes import DATA_SETS, EVERY_KIND, METRIC, Recipe, open_study
from benchmarks.tables import markdown
from factors.folds import Phase
from tests.studies import Study
from tuner.evaluation.evaluator import Evaluator
from tuner.evaluation.intervals import Sample
from tuner.evaluation.measuring import Measurer
from tuner.execution.workers import local_threads
from tuner.ranking.sums import Floats
from tuner.search.plan import TRIALS
from tuner.search.samplers import cma_es
from tuner.spec.space import SamplerContext
from tuner.spec.weights import WeightSet
from tuner.store.store import Shard, Store

FOLDS = 4


def _scaled(scale: str | list[str], floor: float | list[float], more: Recipe | None = None) -> Recipe:
    return {EVERY_KIND: {"scale": scale, "floor": floor}, **(more or {})}


EITHER = ["max", "reciprocal-rank"]
DECAYS: Recipe = {"item-knn": {"decay": [0.6, 0.9]}, "transitions": {"decay": [0.3, 0.6]}}
SHRINKS: Recipe = {"item-knn": {"shrink": [0, 20]}, "user-knn": {"shrink": [0, 50]}}
RECIPES: dict[str, Recipe] = {
    "the study file (`max`, floor 0.01)": {},
    "`max`, floor 0.1": _scaled("max", 0.1),
    "`global`, floor 0.1": _scaled("global", 0.1),
    "`reciprocal-rank`, floor 0.03": _scaled("reciprocal-rank", 0.03),
    "`rank`, floor 0.01": _scaled("rank", 0.01),
    "`max`, floor 0.01 or 0.2": _scaled("max", [0.01, 0.2]),
    "`max`, floor 0.1, two shrinks": _scaled("max", 0.1, SHRINKS),
    "`max` or `reciprocal-rank`, floor 0.1": _scaled(EITHER, 0.1),
    "`max` or `reciprocal-rank`, floor 0.1, two decays": _scaled(EITHER, 0.1, DECAYS),
}


def run(data: Path, work: Path) -> str:
    rows, first = [], None
    for label, recipe in RECIPES.items():
        scores = [cross_validated(open_study(name, data, work, recipe)) for name in DATA_SETS]
        change = _mean_change(scores, first) if first else ""
        first = first or scores
        rows.append([label, *(f"{users.mean():.4f}" for users in scores), change])
    return markdown(["Options", *DATA_SETS, "Mean change from the first row"], rows)


class StoreSlice(Store):
    """Every FOLDS-th shard. Shards are in tie order, which is as good as random."""

    def __init__(self, whole: Store, number: int) -> None:
        super().__init__(whole.folder, whole.key)
        self.folds, self.number = whole.folds, number
        self.typical_span = whole.typical_span  # it sees no held-out item

    def shards(self, phase: Phase) -> list[Shard]:
        return super().shards(phase)[self.number :: FOLDS]


def cross_validated(study: Study) -> Floats:
    """Each tuning user's score under the blend of all factors that the other folds chose."""
    study.build(workers=1)
    store = study.store
    evaluators = [Evaluator(StoreSlice(store, n), study.factors, METRIC) for n in range(FOLDS)]
    chosen = [_search(study, evaluators[:n] + evaluators[n + 1 :], seed=n) for n in range(FOLDS)]
    with local_threads(1) as workers:
        ranks = Measurer(store, study.factors, workers, study.progress).ranks(chosen, "tune")
    fold_of = np.concatenate(
        [[n % FOLDS] * len(shard.in_fold) for n, shard in enumerate(store.shards("tune"))]
    )
    return np.choose(fold_of, [found.sample(METRIC).values for found in ranks])


def _search(study: Study, folds: list[Evaluator], seed: int) -> WeightSet:
    space, budget = study.standings.space(tuple(study.factors)), TRIALS
    sampler = cma_es.sample(SamplerContext(space, space.even(), np.random.default_rng(seed), budget, []))
    trials: list[tuple[WeightSet, float]] = []
    points = next(sampler)
    while len(trials) < budget:
        scores = np.sum([fold.scores(points) for fold in folds], axis=0).tolist()
        trials += zip(points, scores, strict=True)
        points = sampler.send(scores)
    return max(trials[:budget], key=lambda trial: trial[1])[0]


def _mean_change(scores: list[Floats], first: list[Floats]) -> str:
    """Over the data sets, with a paired 95% interval."""
    changes = [Sample((new - old) / old.mean()).interval for new, old in zip(scores, first, strict=True)]
    margin = np.linalg.norm([change.high - change.mean for change in changes]) / len(changes)
    return f"{np.mean([change.mean for change in changes]):+.1%} ± {margin:.1%}"
