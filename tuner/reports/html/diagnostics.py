"""What the HTML report measures beyond the verdict. None of it changes what is recommended."""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tuner.evaluation.intervals import Interval
from tuner.evaluation.measuring import Measurer
from tuner.reports.findings import Findings, Result
from tuner.reports.html.omissions import with_weight

SWEEP_STEPS = 20
HISTORY_GROUPS = 5
# The best weights sit on a peak of noise, so a paired test alone finds even their neighbours worse.
TOLERATED_LOSS = 0.02


@dataclass(frozen=True)
class Sweep:
    """One factor's weight moved from 0 to 1, while the others keep their ratios."""

    factor: str
    weight: float
    scores: dict[float, float]
    low: float  # the unbroken range around the weight that is about as good
    high: float


@dataclass(frozen=True)
class HistoryGroup:
    lengths: str
    users: int
    baseline: float
    best: float
    gain: Interval


def plain_choice(report: Findings, measurer: Measurer) -> Result:
    """The recommended weight set, or the one whose items it reorders."""
    chosen = report.plain_winner if report.untraded is report.adaptive else report.untraded
    if not chosen.weight_set.adaptive:
        return chosen
    plain = chosen.weight_set.plain  # of an adaptive blend that is in production
    (tune,), (test,) = measurer.ranks([plain], "tune"), measurer.ranks([plain], "test")
    return replace(chosen, weight_set=plain, tune=tune.mean(report.metric), tune_ranks=tune, test_ranks=test)


def sweeps(report: Findings, measurer: Measurer, needed: Container[str]) -> list[Sweep]:
    """A weight of 0 is never about as good for the `needed` factors."""
    ours = plain_choice(report, measurer)
    best = ours.weight_set
    if len(best.support) < 2:
        return []
    steps = [step / SWEEP_STEPS for step in range(SWEEP_STEPS + 1)]
    points = [(name, weight) for name in best.support for weight in steps]
    measured = dict(
        zip(points, measurer.ranks([with_weight(best, *point) for point in points], "tune"), strict=True)
    )
    tolerated, found = TOLERATED_LOSS * ours.tune, []
    for name in best.support:
        chosen = best.weights[name]
        ranks = {weight: measured[name, weight] for weight in steps} | {chosen: ours.tune_ranks}
        losses = {weight: report.difference(ranks[chosen], ranks[weight]) for weight in steps}
        worse = [weight for weight, loss in losses.items() if loss.low > 0 and loss.mean > tolerated]
        worse += [0] if name in needed else []
        below = max((weight for weight in worse if weight < chosen), default=-1)
        above = min((weight for weight in worse if weight > chosen), default=2)
        alike = [weight for weight in ranks if below < weight < above]
        scores = {weight: ranks[weight].mean(report.metric) for weight in sorted(ranks)}
        found.append(Sweep(name, chosen, scores, min(alike), max(alike)))
    return found


def history_groups(report: Findings) -> list[HistoryGroup]:
    """The test requests in groups of about one size, by the lengths of their histories."""
    if report.winner is report.baseline:
        return []
    lengths = np.concatenate([fold.history_lengths() for fold in report.folds.test])
    best, baseline = (r.test_ranks.sample(report.metric) for r in (report.winner, report.baseline))
    starts = np.quantile(lengths, np.arange(HISTORY_GROUPS) / HISTORY_GROUPS, method="lower")
    groups = []
    for start, stop in pairwise([*np.unique(starts), np.inf]):
        members = (start <= lengths) & (lengths < stop)
        longest = lengths[members].max()
        groups.append(
            HistoryGroup(
                f"{start:,}" if start == longest else f"{start:,}–{longest:,}",
                int(members.sum()),
                baseline[members].mean,
                best[members].mean,
                (best - baseline)[members].interval,
            )
        )
    return groups
