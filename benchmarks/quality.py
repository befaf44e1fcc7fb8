"""Our blends beside simple fusions and LambdaMART: chosen on the tuning users, scored on the test users."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import lambdamart
from benchmarks.recipes import DATA_SETS, METRIC, Recipe, open_study, proposed_recipe
from benchmarks.tables import markdown
from tests.studies import Study
from tuner.evaluation.measuring import Ranks, measure
from tuner.execution.workers import local_threads
from tuner.ranking.blend import Floats, top_items
from tuner.ranking.log_scores import walk_log_scores
from tuner.ranking.scaling import UNITS_PER_NAT
from tuner.reports.intervals import Interval
from tuner.search.dispatch import Dispatcher
from tuner.spec.weights import WeightSet, rounded
from tuner.store.keyed import KeyedFactor
from tuner.trials.schema import create_schema

RIVAL, OURS = "LambdaMART", "Ours, as `init` proposes"
FUSION_CONSTANT = 60  # the usual k of reciprocal rank fusion


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Floats]  # each method's score for each test user
    pooled: float  # the share of our hits that LambdaMART's pools held


def run(data: Path, work: Path) -> str:
    outcomes = [compare(name, data, work) for name in DATA_SETS]
    scores, differences = [], []
    for method in outcomes[0].scores:
        pairs = [(outcome.scores[method], outcome.scores[RIVAL]) for outcome in outcomes]
        ratio = np.mean([own.mean() / rival.mean() for own, rival in pairs])
        scores.append([method, *(f"{own.mean():.4f}" for own, _ in pairs), f"{ratio:.3f}"])
        if method != OURS:
            gaps = [Interval.of(outcome.scores[OURS] - outcome.scores[method]) for outcome in outcomes]
            differences.append([method, *(f"{g.mean:+.4f} ({g.low:+.4f}, {g.high:+.4f})" for g in gaps)])
    pooled = ", ".join(f"{outcome.pooled:.1%}" for outcome in outcomes)
    return "\n\n".join(
        [
            markdown([f"Test {METRIC}", *DATA_SETS, f"Mean ratio to {RIVAL}"], scores),
            markdown([f"{OURS}, minus", *DATA_SETS], differences),
            f"Share of our hits that were in {RIVAL}'s pools: {pooled}.",
        ]
    )


def compare(name: str, data: Path, work: Path) -> Outcome:
    plain, proposed = open_study(name, data, work), open_study(name, data, work, proposed_recipe())
    ranked = _searched(plain)
    singles = [blend for blend in ranked if len(blend.weights) == 1]
    options = {factor: choices for single in singles for factor, choices in single.options.items()}
    equal = WeightSet(rounded(dict.fromkeys(plain.factors, 1)), options)
    best_single, equal_weights, ours_plain = _tested(plain, [singles[0], equal, ranked[0]])
    (ours,) = _tested(proposed, _searched(proposed)[:1])

    both = open_study(name, data, work, _every_variant(plain, proposed))
    model = lambdamart.fit(lambdamart.pools_of(both, "tune"), METRIC.k)
    pools = lambdamart.pools_of(both, "test")
    ranks = {
        "Best single factor": best_single,
        "Equal weights": equal_weights,
        "Reciprocal rank fusion": _rank_fusion(plain, equal),
        RIVAL: lambdamart.predict(model, pools),
        "Ours, the study file": ours_plain,
        OURS: ours,
    }
    pooled = np.mean(ranks[RIVAL].ranks[ours.ranks < METRIC.k] < lambdamart.POOL)
    return Outcome({method: found.user_scores(METRIC) for method, found in ranks.items()}, float(pooled))


def _searched(study: Study) -> list[WeightSet]:
    """The search of `tuner run`: each combination's winner, best first."""
    study.build(workers=1)
    create_schema(study.database)
    with local_threads(1) as workers:
        Dispatcher(study.store, study.standings).search(workers, study.progress)
    return [standing.weight_set for standing in study.standings.ranked()]


def _tested(study: Study, blends: list[WeightSet]) -> list[Ranks]:
    with local_threads(1) as workers:
        return measure(study.store, study.factors, blends, "test", workers, study.progress)


def _every_variant(*studies: Study) -> Recipe:
    """Lists that hold every value that any of the studies could use."""
    recipe: dict[str, dict[str, list[object]]] = {}
    for factor in (factor for study in studies for factor in study.file.factors.values()):
        for option in factor.searched:
            recipe.setdefault(factor.kind, {}).setdefault(option, []).extend(getattr(factor, option))
    return recipe


def _rank_fusion(study: Study, choices: WeightSet) -> Ranks:
    """The sum over the factors of 1 / (60 + rank), for their first 1,000 ranks."""
    store, train, lists = study.store, study.split.test.train, []
    reciprocal = {"scale": "reciprocal-rank", "floor": 0}
    factors = [
        KeyedFactor.of(factor.with_options(choices.options.get(name, {}) | reciprocal), study.split)
        for name, factor in study.file.factors.items()
    ]
    for shard in store.shards("test"):
        columns = [store.columns(factor, [{}], "test", shard)[0] for factor in factors]
        for candidates, log_scores, _ in walk_log_scores(train, store.shard("test", shard).users, columns):
            inverse_ranks = np.exp(log_scores / UNITS_PER_NAT)
            fused = (inverse_ranks / (FUSION_CONSTANT * inverse_ranks + 1)).sum(axis=0)
            lists.append(top_items(np.where(candidates, fused, -np.inf), METRIC.k))
    return lambdamart.ranks_in_lists(study.split.test, lists)
