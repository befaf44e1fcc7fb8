"""How often the verdict is wrong, on users drawn from real studies whose true gain is set."""

from collections import Counter
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from benchmarks.quality_studies import open_study
from benchmarks.tables import markdown
from factors.data import Floats
from tests.studies import Study
from tuner.evaluation.intervals import Sample
from tuner.evaluation.measuring import Measurer, Ranks
from tuner.execution.workers import local_threads
from tuner.reports.verdict import judge_blend, judge_single
from tuner.spec.metric import Metric
from tuner.spec.weights import WeightSet, rounded

DATA_SETS = ["amazon-beauty", "movietweetings"]
METRICS = [Metric("hit", 10), Metric("map", 1000)]
USERS = [10, 30, 100, 300, 1000, 3000]
DRAWS = 2000
REAL_GAIN = 0.05
STEPS = 20  # blends on the way from the best single factor to the winner: far fewer than a search tries


def run(data: Path, work: Path) -> str:
    rows = []
    for name in DATA_SETS:
        ranks = _from_single_to_winner(open_study(name, data, work))
        for metric in METRICS:
            scores = np.array([found.sample(metric).values for found in ranks])
            for label, shares in rates(scores).items():
                rows.append([f"{name}, {metric}", label, *(f"{share:.1%}" for share in shares)])
    return markdown(["Data", "Test users", *(f"{users:,}" for users in USERS)], rows)


def rates(scores: Floats) -> dict[str, list[float]]:
    """`scores` is weight sets × users: the single factor first, and the winner last."""
    single, winner, random = scores[0], scores[-1], np.random.default_rng(0)
    level, ahead = (chances_for(gain, winner, single) for gain in (0, REAL_GAIN))
    counts = []
    for users in USERS:
        count: Counter[str] = Counter()
        for _ in range(DRAWS):
            null = random.choice(len(single), users, p=level)
            tune, test = random.choice(len(single), (2, users), p=ahead)
            outcome = judge_blend(Sample(winner[test]), Sample(single[test])).outcome
            single_won = scores[:, tune].sum(axis=1).argmax() == 0
            whole = (
                judge_single(Sample(single[tune]), Sample(single[test])).outcome if single_won else outcome
            )
            count['False "gain"'] += judge_blend(Sample(winner[null]), Sample(single[null])).outcome == "gain"
            count['False "no-gain"'] += outcome == "no-gain"
            count["The same, with tuning"] += whole == "no-gain"
            count['True "gain"'] += outcome == "gain"
        counts.append(count)
    return {label: [count[label] / DRAWS for count in counts] for label in counts[0]}


def chances_for(gain: float, winner: Floats, single: Floats) -> Floats:
    """The most even chances of drawing each user under which the winner gains exactly this share.

    Shifting the differences instead would do away with their zeros, and give scores that can't occur.
    """
    excess = winner - (1 + gain) * single
    tilt = brentq(lambda tilt: softmax(tilt * excess) @ excess, -1000, 1000)
    return np.asarray(softmax(tilt * excess))


def _from_single_to_winner(study: Study) -> list[Ranks]:
    report = study.run(workers=1)
    single, winner = report.baseline.weight_set, report.best.weight_set
    between = [
        {
            name: share * winner.weights.get(name, 0) + (1 - share) * single.weights.get(name, 0)
            for name in winner.weights | single.weights
        }
        for share in np.arange(1, STEPS) / STEPS
    ]
    blends = [WeightSet(rounded(weights), single.options | winner.options) for weights in between]
    with local_threads(1) as workers:
        return Measurer(study.store, study.factors, workers, study.progress).ranks(
            [single, *blends, winner], "test"
        )
