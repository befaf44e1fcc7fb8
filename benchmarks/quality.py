"""Our blends beside simple fusions and LambdaMART: chosen on the tuning users, scored on the test users."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import STUDIES, lambdamart
from benchmarks.log_scores import each_request
from benchmarks.quality_studies import DATA_SETS, open_study
from benchmarks.tables import markdown
from factors.data import Floats
from tests.studies import Study
from tuner.evaluation.intervals import Sample
from tuner.evaluation.measuring import Ranks
from tuner.ranking.scaling import UNITS_PER_NAT
from tuner.ranking.sums import top_items
from tuner.spec.blend import resolve_blend
from tuner.spec.study_file import SearchOptions
from tuner.spec.weights import WeightSet, rounded
from tuner.store.keyed import KeyedFactor
from tuner.store.store import ShardScores

# These are taken as they are in studies/.
FURTHER = {
    "online-retail, forward": "online-retail",
    "movietweetings, forward": "movietweetings",
    "tafeng": "tafeng",
}
RIVAL, INFORMED = "LambdaMART", "LambdaMART, given the winner's score"
PLAIN, ADAPTIVE = "Plain winner", "Adaptive blend"
TRIALS = 600  # for every combination
FUSION_CONSTANT = 60  # the usual k of reciprocal rank fusion


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Floats]  # each method's score for each test user
    facts: dict[str, str]


def run(data: Path, work: Path) -> str:
    return tables({name: compare(_opened(name, data, work / name)) for name in (*DATA_SETS, *FURTHER)})


def tables(outcomes: dict[str, Outcome]) -> str:
    first, each = next(iter(outcomes.values())), outcomes.values()
    scores = [[method, *(f"{o.scores[method].mean():.4f}" for o in each)] for method in first.scores]
    leads = [
        [method, *(f"{lead.mean:+.4f} ± {lead.margin:.4f}" for lead in found)]
        for method in (PLAIN, RIVAL, INFORMED)
        for found in [[Sample(o.scores[ADAPTIVE] - o.scores[method]).interval for o in each]]
    ]
    facts = [[fact, *(o.facts[fact] for o in each)] for fact in first.facts]
    return "\n\n".join(
        [
            markdown(["Test score", *outcomes], scores),
            markdown([f"{ADAPTIVE}, minus", *outcomes], leads),
            markdown([ADAPTIVE, *outcomes], facts),
        ]
    )


def compare(study: Study) -> Outcome:
    file = study.file
    for adaptive in (False, True):  # the second run finds the search done
        study.file = file.model_copy(update={"search": SearchOptions(trials=TRIALS, adaptive=adaptive)})
        began = time.process_time()
        report = study.run(workers=1)
    ours, metric = time.process_time() - began, report.metric
    assert report.adaptive

    options = {name: own for single in report.singles for name, own in single.weight_set.options.items()}
    equal = WeightSet(rounded(dict.fromkeys(study.factors, 1)), options)
    rivals, theirs = _rivals(study, report.best.weight_set)
    ranks = {
        "Best single factor": report.baseline.test_ranks,
        "Equal weights": study.measure(resolve_blend(file.factors, equal, {}), ["test"])[0],
        "Reciprocal rank fusion": _rank_fusion(study, equal),
        **rivals,
        PLAIN: report.best.test_ranks,
        ADAPTIVE: report.adaptive.test_ranks,
    }
    pooled = np.mean(ranks[RIVAL].ranks[ranks[ADAPTIVE].ranks < metric.k] < lambdamart.POOL)
    facts = {
        "Cross-validated lead in tuning": f"{report.adaptive.tune / report.best.tune - 1:+.1%}",
        "Recommended": "yes" if report.recommended is report.adaptive else "no",
        f"Its hits that {RIVAL}'s pools held": f"{pooled:.1%}",
        f"Processor time, against {RIVAL}'s": f"{ours:.0f} s of {theirs:.0f} s",
    }
    return Outcome({method: found.sample(metric).values for method, found in ranks.items()}, facts)


def _opened(name: str, data: Path, work: Path) -> Study:
    if name in DATA_SETS:
        return open_study(name, data, work)
    return Study(STUDIES / f"{FURTHER[name]}.toml", data=data / FURTHER[name], dir=work)


def _rivals(study: Study, winner: WeightSet) -> tuple[dict[str, Ranks], float]:
    """Both LambdaMARTs, and the first one's seconds from its pools to its lists."""
    began, k = time.process_time(), study.file.tuned_metric.k
    tune, test = (lambdamart.pools_of(study, winner, name) for name in ("tune", "test"))
    model = lambdamart.fit(tune.without_winner(), k)
    ranks = {RIVAL: lambdamart.predict(model, test.without_winner())}
    seconds = time.process_time() - began
    return ranks | {INFORMED: lambdamart.predict(lambdamart.fit(tune, k, like=model), test)}, seconds


def _rank_fusion(study: Study, choices: WeightSet) -> Ranks:
    """The sum over the factors of 1 / (60 + rank), for their first 1,000 ranks."""
    store, lists = study.store, []
    reciprocal = {"scale": "reciprocal-rank", "floor": 0}
    factors = {
        name: KeyedFactor.of(factor.with_options(choices.options.get(name, {}) | reciprocal), study.folds)
        for name, factor in study.file.factors.items()
    }
    for shard in store.shards("test"):
        scores = ShardScores(store, factors, shard)
        columns = [scores.columns(name)[0] for name in factors]
        for candidates, log_scores in each_request(scores.requests, columns):
            inverse_ranks = np.exp(log_scores / UNITS_PER_NAT)
            fused = (inverse_ranks / (FUSION_CONSTANT * inverse_ranks + 1)).sum(axis=0)
            lists.append(top_items(np.where(candidates, fused, -np.inf), study.file.tuned_metric.k))
    return lambdamart.ranks_in_lists(study.folds.answers("test"), lists)
