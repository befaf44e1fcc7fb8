"""LightGBM's LambdaMART over the same factors, trained on the tuning users alone."""

from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from benchmarks.log_scores import each_request
from factors.folds import Answers, Phase
from tests.studies import Study
from tuner.evaluation.measuring import Ranks
from tuner.ranking.scaling import Column
from tuner.ranking.sums import top_items, weighted_sum
from tuner.spec.weights import WEIGHT_STEPS, WeightSet
from tuner.store.keyed import KeyedFactor
from tuner.store.store import ShardScores

POOL = 300
# Trees see only the order of a feature: these are the raw score, its share of the user's best, and its rank.
VIEWS = {"scale": ["global", "max", "reciprocal-rank"], "floor": 0.01}
FIXED = {
    "objective": "lambdarank",
    "metric": "ndcg",
    "learning_rate": 0.05,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "feature_pre_filter": False,
    "force_row_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}
SETTINGS = [
    {"num_leaves": leaves, "min_data_in_leaf": least, "lambda_l2": l2, "extra_trees": extra}
    for leaves, least, l2 in [(4, 50, 1), (12, 200, 10), (31, 500, 50)]
    for extra in (False, True)
]
MOST_TREES, PATIENCE = 600, 50
LEAST_TREES = 50  # the first trees' scores jump about, and a lucky one would leave the model half trained
SMOOTHED_OVER = 20  # trees, since a few hundred users' NDCG is noisy
VALIDATE_EVERY = 4


@dataclass(frozen=True)
class Pools:
    """The POOL candidates of each user that the model reorders."""

    answers: Answers
    items: NDArray[np.intp]  # users × POOL
    features: NDArray[np.float32]  # users × POOL × features
    labels: NDArray[np.bool_]

    def without_winner(self) -> "Pools":
        return replace(self, features=self.features[:, :, :-2])

    def dataset(self, rows: NDArray[np.intp], reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        features, labels = np.concatenate(self.features[rows]), self.labels[rows].ravel()
        return lightgbm.Dataset(features, labels, group=[POOL] * len(rows), reference=reference, params=FIXED)

    def ranks(self, scores: NDArray[np.floating]) -> Ranks:
        ordered = np.take_along_axis(self.items, np.argsort(-scores, axis=1, kind="stable"), axis=1)
        return ranks_in_lists(self.answers, list(ordered))


def ranks_in_lists(answers: Answers, lists: list[NDArray[np.intp]]) -> Ranks:
    """An item that a list lacks ranks right after its end."""
    ranks = []
    for n, items in enumerate(lists):
        places = {item: place for place, item in enumerate(items.tolist())}
        ranks += [places.get(item, len(items)) for item in answers.of(n).tolist()]
    return Ranks(answers, np.array(ranks, np.int32))


def pools_of(study: Study, winner: WeightSet, phase: Phase) -> Pools:
    """The items that lead under the plain winner or the fusion of all views: weak factors can't spoil it.

    The features are three views of every variant of every factor, their fusion and its rank, the length of
    the history, and last the winner's score and rank.
    """
    store, answers = study.store, study.folds.answers(phase)
    factors = {
        name: KeyedFactor.of(factor.with_options(VIEWS), study.folds)
        for name, factor in study.file.factors.items()
    }
    shares = np.concatenate([np.full(f.n_columns, 1 / f.n_columns, np.float32) for f in factors.values()])
    steps = np.array([winner.weights[name] * WEIGHT_STEPS for name in winner.support])
    chosen = [(name, winner.options.get(name, {})) for name in winner.support]
    items, features = [], []
    for shard in store.shards(phase):
        viewed, declared = ShardScores(store, factors, shard), ShardScores(store, study.factors, shard)
        columns = [column for name in factors for column in viewed.columns(name)]
        own = [Column(declared.rows(*choice), declared.scaling(*choice)) for choice in chosen]
        lengths = np.diff(viewed.requests.histories.pair_starts)
        for user, (candidates, log_scores) in enumerate(each_request(viewed.requests, columns + own)):
            views = log_scores[: len(columns)]
            fused = np.where(candidates, shares @ views, -np.inf)
            won = weighted_sum(log_scores[len(columns) :], steps, candidates)
            places = np.full((2, len(fused)), POOL)
            for place, scores in zip(places, (fused, won), strict=True):
                place[top_items(scores, POOL)] = np.arange(POOL)
            pool = top_items(-1.0 * places.min(axis=0), POOL)
            more = [fused[pool], places[0, pool], np.full(POOL, lengths[user]), won[pool], places[1, pool]]
            items.append(pool)
            features.append(np.vstack([views[:, pool], *more], dtype=np.float32).T)
    labels = [np.isin(pool, answers.of(n)) for n, pool in enumerate(items)]
    return Pools(answers, np.array(items), np.array(features), np.array(labels))


def fit(pools: Pools, k: int, like: lightgbm.Booster | None = None) -> lightgbm.Booster:
    """A quarter of the users picks the settings and stops the boosting; then all of them train the model.

    `like` is a model whose settings are kept.
    """
    rows = np.flatnonzero(pools.labels.any(axis=1))  # the others have no gradient
    validating = rows % VALIDATE_EVERY == 0
    training = pools.dataset(rows[~validating])
    validation = pools.dataset(rows[validating], training)

    def attempt(settings: dict[str, Any]) -> tuple[float, int, dict[str, Any]]:
        model = lightgbm.Booster(FIXED | settings | {"eval_at": [k]}, training)
        model.add_valid(validation, "validation")
        scores, best, best_trees = [], -1.0, LEAST_TREES
        for n_trees in range(1, MOST_TREES + 1):
            model.update()
            scores.append(model.eval_valid()[0][2])
            if n_trees >= LEAST_TREES and (score := float(np.mean(scores[-SMOOTHED_OVER:]))) > best:
                best, best_trees = score, n_trees
            if n_trees == best_trees + PATIENCE:
                break
        return best, best_trees, settings

    choices = [s for s in SETTINGS if like is None or s.items() <= like.params.items()]
    _, n_trees, settings = max(map(attempt, choices), key=lambda found: found[0])
    # A third more users bear about a third more trees.
    n_trees = round(n_trees * VALIDATE_EVERY / (VALIDATE_EVERY - 1))
    return lightgbm.train(FIXED | settings, pools.dataset(rows), n_trees)


def predict(model: lightgbm.Booster, pools: Pools) -> Ranks:
    features = pools.features.reshape(-1, pools.features.shape[2])
    return pools.ranks(model.predict(features, num_threads=1).reshape(-1, POOL))
