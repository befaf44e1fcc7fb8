"""The verdict in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuner.reports.report import Report, Result


def findings_in_words(report: "Report") -> Iterator[str]:
    """The first sentence is the verdict itself."""
    yield from {"gain": _gain, "no-gain": _no_gain, "inconclusive": _inconclusive}[report.outcome](report)
    if production := report.production:
        ours = report.recommended
        won, lost = report.beats(ours, production), report.beats(production, ours)
        verb = "beats" if won else "loses to" if lost else "can't be told from"
        yield f"The recommended weight set {verb} the one in production: {_lead(report, ours, production)}."
    if not report.finished:
        yield "The search is not finished, so this may change. `tuner run` continues it."


def _gain(report: "Report") -> Iterator[str]:
    best, baseline = report.best, report.baseline
    yield f"{best.label} beats the best single factor, {baseline.label}: {_lead(report, best, baseline)}."
    closest = max(report.singles, key=lambda single: single.test)
    if closest is not baseline:
        lead = _lead(report, best, closest)
        yield f"It also beats {closest.label}, the best alone on the test users: {lead}."
    if report.simplest is not best:
        yield f"The tuning users can't tell it from {report.simplest.label}, which has fewer factors."


def _no_gain(report: "Report") -> Iterator[str]:
    best, baseline = report.best, report.baseline
    reason = (
        "Nothing that was tried beat it on the tuning users."
        if best is baseline
        else f"The best blend, {best.label}, against it: {_lead(report, best, baseline)}."
    )
    yield f"Blending gains nothing worth having, so {baseline.label} will do alone. {reason}"
    rival = max(report.singles, key=lambda single: single.test)
    if report.beats(rival, baseline):
        yield f"The test users prefer {rival.label} alone: {_lead(report, rival, baseline)}."


def _inconclusive(report: "Report") -> Iterator[str]:
    best, needed = report.best, f"About {report.judgement.users_needed:,} test users"
    if best is report.baseline:
        yield (
            f"Inconclusive: no blend did better than {best.label} on the tuning users, but there are too few "
            f"users to rule out a gain. {needed}, and as many tuning users, would settle it."
        )
    else:
        unbeaten = next(single for single in report.singles if not report.beats(best, single))
        lead = report.test_difference(best, unbeaten)
        doubt = ", which rests on too few users" if lead.low > 0 or lead.high <= 0 else ""
        yield (
            f"Inconclusive: {best.label} may or may not be better than {unbeaten.label} alone: "
            f"{_lead(report, best, unbeaten)}{doubt}. {needed} would settle it."
        )
    yield f"Until then, {best.label} is the best guess."


def _lead(report: "Report", result: "Result", other: "Result") -> str:
    lead = report.test_difference(result, other)
    share = f" ({lead.mean / other.test:+.1%})" if other.test else ""
    return (
        f"{lead.mean:+.5f} {report.metric}{share} on {len(other.test_ranks.holdout.users):,} test users, "
        f"95% interval {lead.low:+.5f} to {lead.high:+.5f}"
    )
