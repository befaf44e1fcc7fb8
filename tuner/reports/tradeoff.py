"""A study's trade-off in words and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tuner.evaluation.frontier import Change, Point, Tradeoff
from tuner.evaluation.intervals import Interval
from tuner.reports.findings import Findings

SIGNIFICANT_DIGITS = 4  # of a measure, which may be of any size
MOST_DECIMALS = 4  # of a percentage
LEAST_SPENT = 0.00005  # A smaller share of the score would be written as 0.00%.


def score_change(report: Findings) -> Change:
    """The test score without the trade-off and with it."""
    before, after = (r.test_ranks.sample(report.metric) for r in (report.untraded, report.recommended))
    return Change(before.interval, after.interval, (after - before).interval)


def loses_too_much(report: Findings) -> bool:
    """Whether the trade-off costs the test requests significantly more than `give_up`."""
    if not (report.tradeoff and report.traded):
        return False
    score = score_change(report)
    return -score.difference.high > report.tradeoff.options.give_up * score.before.mean


def tradeoff_as_json(report: Findings) -> dict[str, Any] | None:
    """`curve` is from the tuning requests, and `test` compares the chosen point with point 0."""
    if (tradeoff := report.tradeoff) is None:
        return None
    score = score_change(report)
    given_up = None
    if before := score.before.mean:
        change = score.difference
        given_up = asdict(Interval(*(0 - end / before for end in (change.mean, change.high, change.low))))
    return {
        **tradeoff.options.model_dump(),
        "k": tradeoff.k,
        "measured_requests": tradeoff.measured_requests,
        "curve": list(map(_point_as_json, tradeoff.points)),
        "chosen": tradeoff.chosen.number,
        "untraded": report.untraded.as_json(),
        "test": {"score": asdict(score), "measure": asdict(tradeoff.test_measure), "given_up": given_up},
        "chief_items": tradeoff.chief_items,
    }


def tradeoff_in_words(report: Findings) -> Iterator[str]:
    """What is given up and what is gained. If nothing is traded, it says why."""
    if (tradeoff := report.tradeoff) is None:
        return
    what, give_up = measure_in_words(report), f"{100 * tradeoff.options.give_up:g}%"
    decimals = _decimals_of_losses(tradeoff)
    limit = f"give_up, {give_up}"
    if tradeoff.options.give_up - tradeoff.may_lose > LEAST_SPENT:
        limit = f"{tradeoff.may_lose:.2%}, which is what a blend of fewer factors leaves of {limit}"
    if len(tradeoff.points) == 1:
        yield (
            f"Nothing is traded: no weight of the added factor raises {what}. If the lists have no more "
            "items than that to choose from, lower tradeoff.k."
        )
    elif not report.traded:
        first = tradeoff.points[1]
        yield (
            f"Nothing is traded: the least step that was tried raises {what} from "
            f"{figure(report, tradeoff.points[0].measure)} to {figure(report, first.measure)}, but costs "
            f"{first.given_up:.{decimals}%} of the tuning score. The limit is {limit}."
        )
    else:
        measure, score = tradeoff.test_measure, score_change(report)
        verb = "raises" if measure.difference.mean > 0 else "moves"
        effect = "It gives up accuracy for that"
        if score.difference.mean >= 0:
            effect = "That costs no accuracy in the test"
        yield (
            f"The trade-off {verb} {what} from {figure(report, measure.before.mean)} to "
            f"{figure(report, measure.after.mean)} ({change_in_words(measure)}). {effect}: "
            f"{report.metric} goes from {score.before.mean:.{report.decimals}f} to "
            f"{score.after.mean:.{report.decimals}f} ({change_in_words(score)}), on "
            f"{len(report.traded.test_ranks.answers):,} test {report.noun}s."
        )
        if chief := tradeoff.chief_items:
            named = ", ".join(f'"{item:.80}" ({share:.0%})' for item, share in chief.items())
            yield (
                f"Most of that gain comes from {named}. If that is a fee or a wrong value, leave the item "
                "out with events.where or items.only."
            )
        lost = tradeoff.chosen.given_up
        yield (
            f"In tuning it loses {f'{lost:.{decimals}%}' if lost > 0 else 'nothing'}, and no other point "
            f"within the limit gains as much. The limit is {limit}."
        )
        if _drops_reordering(report, tradeoff.chosen):
            yield "That far along the curve, the plain blend does better than the adaptive one."
        if loses_too_much(report):
            yield (
                f"The test {report.noun}s lose significantly more than give_up. "
                "To be safe, export an earlier point."
            )
        yield "The comparisons of blends that follow are of accuracy alone, before any trade-off."


def measure_in_words(report: Findings) -> str:
    """Such as "the mean price of the first 10 items"."""
    assert report.tradeoff
    k = report.tradeoff.k
    return f"the {report.tradeoff.measure_name} of the first {'item' if k == 1 else f'{k:,} items'}"


def figure(report: Findings, measure: float) -> str:
    """Writes a value of the measure. All of a report's have the same decimals."""
    assert report.tradeoff
    if report.tradeoff.is_coverage:
        return f"{measure:.1%}"
    first, last = (report.tradeoff.points[n].measure for n in (0, -1))
    # A measure such as a year changes little for its size, and needs more digits.
    size = min(abs(first) or math.inf, 10 * (last - first) or math.inf)
    decimals = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(size)) if size < math.inf else 0
    return f"{measure:,.{max(decimals, 0)}f}"


def change_in_words(change: Change) -> str:
    """Such as "+45.0%, 95% interval +41.2% to +48.8%". From 0 a share has no meaning, so none is given."""
    size, ends = abs(change.before.mean), asdict(change.difference).values()
    mean, low, high = (f"{end / size:+.1%}" if size else f"{end:+.3g}" for end in ends)
    return f"{mean}, 95% interval {low} to {high}"


def curve_cells(report: Findings) -> list[list[str]]:
    """For each point: its number, the added factor's weight, and the score and measure with their changes."""
    assert report.tradeoff
    first, rows = report.tradeoff.points[0].measure, []
    decimals = _decimals_of_losses(report.tradeoff)
    for point in report.tradeoff.points:
        score, measure = f"{point.tune:.{report.decimals}f}", figure(report, point.measure)
        of_score = f"{0 - point.given_up:+.{decimals}%}" if point.number else ""
        of_measure = f"{(point.measure - first) / abs(first):+.1%}" if point.number and first else ""
        weight = f"{'plain, ' if _drops_reordering(report, point) else ''}{point.weight:.3f}"
        rows.append([str(point.number), weight, score, of_score, measure, of_measure])
    return rows


def _decimals_of_losses(tradeoff: Tradeoff) -> int:
    """As many decimals of a percentage as show that the points beyond the limit are beyond it."""
    limit = 100 * tradeoff.may_lose
    beyond = [100 * point.given_up for point in tradeoff.points[tradeoff.chosen.number + 1 :]]
    for decimals in range(1, MOST_DECIMALS):
        if all(round(lost, decimals) > round(limit, decimals) for lost in beyond):
            return decimals
    return MOST_DECIMALS


def _drops_reordering(report: Findings, point: Point) -> bool:
    return bool(report.untraded.weight_set.adaptive and not point.weight_set.adaptive)


def _point_as_json(point: Point) -> dict[str, Any]:
    figures = {key: getattr(point, key) for key in ("weight", "tune", "given_up", "measure")}
    blend = {"weights": point.weight_set.weights, "adaptive": bool(point.weight_set.adaptive)}
    return {"point": point.number, **figures, **blend}
