"""Which factors to keep: what the recommendation loses without each of them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tuner.evaluation.ablation import changes_without
from tuner.evaluation.intervals import Interval
from tuner.evaluation.measuring import Measurer, Ranks
from tuner.reports.findings import Findings
from tuner.reports.verdict import NEEDLESS
from tuner.spec.tradeoff import TRADEOFF
from tuner.spec.weights import WeightSet, rounded


@dataclass(frozen=True)
class Omission:
    """The advice on one factor, and how the recommendation's score changes without it."""

    factor: str
    advice: Literal["keep", "optional", "drop", "unknown"]
    remark: str  # what was measured, or why nothing was
    tune: Interval | None = None
    test: Interval | None = None  # only of a plain blend


class _Remainder(NamedTuple):
    """The plain weights that are left without a factor."""

    weight_set: WeightSet
    tune_ranks: Ranks
    remark: str


def omissions(report: Findings, measurer: Measurer) -> list[Omission]:
    """One for each factor of the study, the costliest loss first. There are none if no advice is sound."""
    if not report.can_advise_on_factors:
        return []
    used = report.untraded.weight_set.used
    if len(used) == 1:
        found = [Omission(used[0], "keep", "it is the only one")]
    elif report.untraded.weight_set.adaptive:
        found = _of_adaptive_blend(report, measurer)
    else:
        found = _of_plain_blend(report, measurer)
    found.sort(key=lambda omission: omission.tune.mean if omission.tune else 0)
    found += [Omission(name, "optional", "") for name in report.factors_for_new_users if name not in used]
    found = [_with_other_uses(omission, report) for omission in found]
    if report.traded:
        found.append(Omission(TRADEOFF, "keep", "it makes the trade-off"))
    unused = [Omission(name, "drop", "it isn't used") for name in report.unused_factors]
    return _with_one_dropped(found, NEEDLESS * report.untraded.tune) + unused


def with_weight(weight_set: WeightSet, name: str, weight: float) -> WeightSet:
    """Gives one factor another weight. The others keep their ratios."""
    scale = (1 - weight) / (1 - weight_set.weights[name])
    weights = {other: share * scale for other, share in weight_set.weights.items()} | {name: weight}
    return WeightSet(rounded(weights), weight_set.options)


def _of_plain_blend(report: Findings, measurer: Measurer) -> list[Omission]:
    ours, remainders = report.untraded, _remainders(report, measurer)
    test_ranks = measurer.ranks([remainder.weight_set for remainder in remainders.values()], "test")
    found = []
    for (name, remainder), ranks in zip(remainders.items(), test_ranks, strict=True):
        tune = report.difference(remainder.tune_ranks, ours.tune_ranks)
        test = report.difference(ranks, ours.test_ranks)
        # The test users may speak for keeping a factor, as that leaves the weight set as they measured it.
        is_needed = _is_a_loss(tune, report) or _is_a_loss(test, report)
        found.append(Omission(name, "keep" if is_needed else "optional", remainder.remark, tune, test))
    return found


def _of_adaptive_blend(report: Findings, measurer: Measurer) -> list[Omission]:
    ours, remainders = report.untraded, _remainders(report, measurer)
    penalty = report.adaptive_tuning.penalty if report.adaptive_tuning and ours is report.adaptive else None
    plain = {name: remainder.weight_set for name, remainder in remainders.items()}
    changes = changes_without(measurer, ours.weight_set, plain, penalty, report.metric)
    if not changes:
        return [Omission(name, "unknown", f"too few tuning {report.noun}s to fit again") for name in plain]
    return [
        Omission(name, "keep" if _is_a_loss(change, report) else "optional", "blend fitted again", change)
        for name, change in changes.items()
    ]


def _is_a_loss(change: Interval, report: Findings) -> bool:
    """A new search or fit alone moves a score a little, so a loss must also be more than negligible."""
    return change.high < 0 and -change.mean > NEEDLESS * report.untraded.tune


def _remainders(report: Findings, measurer: Measurer) -> dict[str, _Remainder]:
    """For each factor in use, the others' weights as they were searched, or as they are if that is better."""
    ours = report.untraded.weight_set.reduced()
    kept = {name: with_weight(ours, name, 0) for name in ours.used if ours.support != (name,)}
    whole, *ranks = measurer.ranks([ours.plain, *kept.values()], "tune")
    kept_ranks, remainders = dict(zip(kept, ranks, strict=True)), {}
    for name in ours.used:
        others = set(ours.used) - {name}
        best = next(result for result in report.combinations if others.issuperset(result.factors))
        remainders[name] = _Remainder(best.weight_set, best.tune_ranks, "other weights searched again")
        own = kept_ranks.get(name)
        # Where the factor moves no answer, other weights would only add the noise of their own search.
        if own and (np.array_equal(own.ranks, whole.ranks) or own.mean(report.metric) > best.tune):
            remainders[name] = _Remainder(kept[name], own, "other weights kept")
    return remainders


def _with_other_uses(omission: Omission, report: Findings) -> Omission:
    """The score is of known users, so it doesn't show all that a factor is needed for."""
    if omission.factor in report.factors_for_new_users and omission.advice != "keep":
        return replace(omission, advice="keep", remark="users with no history need it")
    return omission


def _with_one_dropped(found: list[Omission], negligible: float) -> list[Omission]:
    """Drops a factor whose loss is surely negligible. Two may stand in for each other, so only one goes."""
    worst_cases = {o.factor: o.tune.low for o in found if o.advice == "optional" and o.tune}
    needless = max(worst_cases, key=worst_cases.__getitem__, default=None)
    if needless is None or worst_cases[needless] < -negligible:
        return found
    return [replace(o, advice="drop") if o.factor == needless else o for o in found]
