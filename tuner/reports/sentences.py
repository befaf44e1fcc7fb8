"""The verdict, the metric and the settings in words."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tuner.reports.findings import ADAPTIVE_LABEL, Findings, Result
from tuner.reports.precision import decimals_for, decimals_of_lead, with_margin
from tuner.reports.refitting import refitting_in_words
from tuner.reports.rules import rules_in_words
from tuner.reports.tradeoff import loses_too_much, tradeoff_in_words
from tuner.spec.metric import Metric
from tuner.spec.weights import WeightSet

NOTABLE_SHIFT = 0.05  # in two factors' shares together
SEGMENTS = {
    "reclicks": "re-clicks of the current item",
    "without_reclicks": "all but those re-clicks",
    "repeat_items": "items that users had before",
    "new_items": "items that are new to them",
}
MEANINGS = {
    "map": "measures how many of a {user}'s real choices are in the first {k} recommendations, and how "
    "early: 1 if they all come first, and 0 if none is there",
    "ndcg": "measures how high a {user}'s real choices rank in the first {k} recommendations: 1 for the best "
    "possible order, and 0 if none is there",
    "recall": "is the share of a {user}'s real choices that are in the first {k} recommendations",
    "precision": "is the share of the first {k} recommendations that were really chosen",
    "hit": "is the share of {user}s with at least one real choice in the first {k} recommendations",
    "mrr": "measures how early a {user}'s first real choice comes: 1 for first place, ½ for second, and "
    "so on, and 0 beyond place {k}",
}


def advice(report: Findings) -> str:
    """What to do, as a heading. A trade-off never makes it firmer."""
    chosen = report.recommended
    what = f"the blend of {_listed(chosen.factors)}" if len(chosen.factors) > 1 else f"{chosen.label} alone"
    what = f"{ADAPTIVE_LABEL} of {_listed(chosen.factors)}" if chosen.weight_set.adaptive else what
    if report.warnings:
        return f"Check the warning before you ship {what}"
    production = report.production
    if production and not report.keeps_production and report.beats(production, report.untraded):
        return f"Keep the weights in production: they beat {what}"
    if loses_too_much(report):
        return f"Take an earlier point of the trade-off: the test loses more than give_up with {what}"
    if report.keeps_production:
        return f"Keep the weights in production{', with the trade-off' if report.traded else ''}: {what}"
    if production and not report.beats(report.untraded, production):
        return f"No clear gain over production. Best guess: {what}"
    return f"Ship {what}" if report.finished and report.outcome != "inconclusive" else f"Best guess: {what}"


def unused_in_words(report: Findings) -> str:
    if not (report.can_advise_on_factors and report.unused_factors):
        return ""
    return f"You can drop {_listed(report.unused_factors)}, which the recommendation doesn't use."


def metric_in_words(metric: Metric, noun: str = "user") -> str:
    return f"{metric} {MEANINGS[metric.kind].format(k=f'{metric.k:,}', user=noun)}."


def weight_in_words(weight: float) -> str:
    """Two decimals, or as many as tell it from 0 and 1: a small weight may still break ties."""
    if weight in (0, 1):
        return f"{weight:.0f}"
    return f"{weight:.{max(2, math.ceil(-math.log10(2 * min(weight, 1 - weight)) + 1e-9))}f}"


def weights_in_words(weights: Mapping[str, float], *, is_adaptive: bool) -> str:
    """Such as "ucf 0.70 + popular 0.30". It names every factor that the blend needs, the heaviest first."""
    heaviest_first = sorted(weights, key=lambda name: (-weights[name], name))
    weighted = [name for name in heaviest_first if weights[name]]
    plain = " + ".join(f"{name} {weight_in_words(weights[name])}" for name in weighted)
    plain = plain if len(weighted) > 1 else weighted[0]
    if not is_adaptive:
        return plain
    only_reordering = " + ".join(name for name in heaviest_first if not weights[name])
    return f"{ADAPTIVE_LABEL} of {plain}" + (
        f", reordering also by {only_reordering}" if only_reordering else ""
    )


def choices_in_words(weight_set: WeightSet) -> str:
    """Such as `next decay 0.6, floor 0.1; popular floor 0.2`."""
    return "; ".join(
        f"{name} " + ", ".join(f"{option} {value}" for option, value in choices.items())
        for name, choices in weight_set.reduced().options.items()
    )


def verdict_in_words(report: Findings) -> list[str]:
    """The first sentence is the verdict itself, and the last are the warnings."""
    return [*_sentences(report), *report.warnings]


def _sentences(report: Findings) -> Iterator[str]:
    yield from tradeoff_in_words(report)
    yield from {"gain": _gain, "no-gain": _no_gain, "inconclusive": _inconclusive}[report.outcome](report)
    yield from _adaptive(report)
    if production := report.production:
        ours = report.challenger
        won, lost = report.beats(ours, production), report.beats(production, ours)
        verb = "beats" if won else "loses to" if lost else "can't be told from"
        subject = (
            "The search's best weight set" if ours is not report.recommended else "The recommended weight set"
        )
        yield f"{subject} {verb} the one in production: {_lead(report, ours, production)}."
        if report.keeps_production:
            kept = "are the ones to trade from" if report.traded else "are recommended"
            yield f"It has no clear lead in tuning either, so the weights in production {kept}."
    yield from rules_in_words(report)
    yield from _segments(report)
    if report.staleness:
        yield refitting_in_words(report.data["windows"]["window"], report.staleness)
    if not report.finished:
        yield "The search is not finished, so this may change. `tuner run` continues it."


def shares_in_words(report: Findings) -> str:
    """How the adaptive blend shifts between short and long histories."""
    if not report.adaptive_tuning:
        return ""
    groups = report.adaptive_tuning.shares_by_history
    short, long = groups[0], groups[-1]
    change = {name: share - long.shares[name] for name, share in short.shares.items()}
    early, late = max(change, key=lambda name: change[name]), min(change, key=lambda name: change[name])
    what = report.folds.tune[0].requests.histories_noun
    if change[early] - change[late] < NOTABLE_SHIFT:
        chief = max(short.shares, key=lambda name: short.shares[name] + long.shares[name])
        return f"The adaptive blend treats short and long {what} about alike, and {chief} counts most in it."
    return (
        f"In the adaptive blend, {early} counts more for short {what} ({short.shares[early]:.0%} of the "
        f"score, against {long.shares[early]:.0%} for long ones), and {late} for long ones "
        f"({long.shares[late]:.0%} against {short.shares[late]:.0%})."
    )


def _adaptive(report: Findings) -> Iterator[str]:
    adaptive, best = report.adaptive, report.plain_winner
    if not (adaptive and adaptive.weight_set.adaptive):
        return
    if adaptive is report.winner:
        standing = "Cross-validation prefers it to the plain order"
    elif report.prefers_adaptive:
        standing = f"Cross-validation prefers it, but the test {report.noun}s reject it"
    else:
        standing = "Cross-validation doesn't prefer it by more than noise, so it is not recommended"
    yield (
        f"The adaptive blend reorders the first {adaptive.weight_set.adaptive.top} items of {best.label}. "
        f"{standing}. It adds {_lead(report, adaptive, best)}."
    )


def _segments(report: Findings) -> Iterator[str]:
    for name, segment in report.segments.items():
        score = f"{with_margin(segment.test)} {report.metric}"
        if segment.baseline is not None:
            against = f"{report.baseline.label} alone has {segment.baseline:.{decimals_for([segment.test])}f}"
            yield f"On {SEGMENTS[name]}: {score} for {segment.users:,} test {report.noun}s; {against}."
            if name == "without_reclicks":
                yield "To leave re-clicks out altogether, set exclude_current = true in [split]."
        elif report.fallback:
            chosen = report.fallback.weight_set
            options = ", ".join(
                f"{key} {value}" for choices in chosen.options.values() for key, value in choices.items()
            )
            factor = f"the factor {_listed(chosen.support)}" + (f" ({options})" if options else "")
            yield f"Users with no history get {factor}: {score} on {segment.users:,} new test users."


def _gain(report: Findings) -> Iterator[str]:
    best, baseline = report.winner, report.baseline
    subject = best.label.capitalize() if best is report.adaptive else best.label
    yield f"{subject} beats the best single factor, {baseline.label}: {_lead(report, best, baseline)}."
    closest = max(report.singles, key=lambda single: single.test)
    if closest is not baseline:
        lead = _lead(report, best, closest)
        yield f"It also beats {closest.label}, the best alone on the test {report.noun}s: {lead}."
    if best is report.plain_winner and len(report.simplest.factors) < len(best.factors):
        simplest = report.simplest.label
        yield f"The tuning {report.noun}s can't tell it from {simplest}, which has fewer factors."


def _no_gain(report: Findings) -> Iterator[str]:
    best, baseline = report.winner, report.baseline
    reason = (
        f"Nothing that was tried beat it on the tuning {report.noun}s."
        if best is baseline
        else f"The best blend, {best.label}, against it: {_lead(report, best, baseline)}."
    )
    yield f"Blending gains nothing worth having, so {baseline.label} will do alone. {reason}"
    rival = max(report.singles, key=lambda single: single.test)
    if report.beats(rival, baseline):
        yield f"The test {report.noun}s prefer {rival.label} alone: {_lead(report, rival, baseline)}."


def _inconclusive(report: Findings) -> Iterator[str]:
    best, users = report.winner, f"{report.noun}s"
    needed = f"About {report.judgement.users_needed:,} test {users}"
    if best is report.baseline:
        yield (
            f"It is inconclusive whether a blend would help. None did better than {best.label} in tuning, "
            f"but on too few {users}. {needed}, and as many tuning {users}, would settle it."
        )
    else:
        unbeaten = next(single for single in report.singles if not report.beats(best, single))
        lead = report.test_difference(best, unbeaten)
        doubt = f", which rests on too few {users}" if lead.low > 0 or lead.high <= 0 else ""
        yield (
            f"It is inconclusive whether {best.label} is better than {unbeaten.label} alone: "
            f"{_lead(report, best, unbeaten)}{doubt}. {needed} would settle it."
        )
    yield "Until then, the winner of tuning is the best guess."


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _lead(report: Findings, result: Result, other: Result) -> str:
    lead = report.test_difference(result, other)
    share = f" ({lead.mean / other.test:+.1%})" if other.test else ""
    mean, low, high = (f"{figure:+.{decimals_of_lead(lead)}f}" for figure in (lead.mean, lead.low, lead.high))
    return (
        f"{mean} {report.metric}{share} on {len(other.test_ranks.answers):,} "
        f"test {report.noun}s, 95% interval {low} to {high}"
    )
