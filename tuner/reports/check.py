"""Decides whether weights that were tuned earlier still hold on newer events."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from factors.durations import seconds_in
from factors.errors import InputError, NoTestRequestsError
from factors.events.log import read_log
from factors.events.moments import as_date, place_among, seconds_of
from factors.events.options import MOST_WINDOWS, SplitOptions
from factors.fingerprint import fingerprint
from tuner.evaluation.intervals import Interval, Sample
from tuner.execution.workers import local_threads
from tuner.reports.assembling import ReportBuilder
from tuner.reports.exporting import Exported, export_again, export_json
from tuner.reports.findings import Result
from tuner.reports.matching import mismatch
from tuner.reports.precision import decimals_for, decimals_of_lead, decimals_without_interval
from tuner.reports.report import REPORT_FORMAT, Report
from tuner.reports.runs import keep, optuna_studies_of, without_coefficients
from tuner.reports.verdict import beats, has_enough_hits
from tuner.spec.blend import Blend, Overrides
from tuner.spec.metric import Metric
from tuner.spec.tradeoff import TRADEOFF
from tuner.workspace import Workspace

Advice = Literal["broken", "retune", "inconclusive", "keep"]

BROKEN_SHARE = 1 / 3  # of the test score in the weights' export
_KEPT_KEYS = {
    "predict",
    "exclude_current",
    "window",
    "tune_windows",
    "targets",
    "gain",
    "exclude_seen",
    "seed",
}
_SUMMARY_KEYS = {"advice", "reason", "metric", "since", "users", "score"}


@dataclass(frozen=True)
class Comparison:
    """The checked weights against another weight set."""

    label: str
    score: float
    lead: Interval  # of the checked weights over it, paired by user
    wins: bool  # whether it is significantly better than they are


@dataclass(frozen=True)
class Check:
    """What `Study.check` found.

    Attributes:
        advice: "broken" if the score has collapsed, or the new events hardly match the known users or items.
            "retune" if fresh weights or a single factor are significantly better. "inconclusive" if there is
            too little to tell, and otherwise "keep".
        reason: Why, in words.
        since: The first time that was held out.
        users: How many known users have events from then on.
        score: The checked weights' score on them, with its 95% interval. None if there are none.
        retuned: The weights that are best on the window before `since`, and the checked weights' `lead`.
            None if the check is broken, or nobody could be scored.
        singles: Likewise for each factor alone.
        untraded: If the weights make a trade-off, the same weights without it. Those are what `retuned` and
            `singles` are compared with, since the rest of the accuracy was given up on purpose.
    """

    advice: Advice
    reason: str
    metric: str
    since: str
    noun: str = "request"  # what one request is called, such as "user" or "list"
    users: int = 0
    score: Interval | None = None
    retuned: Comparison | None = None
    singles: list[Comparison] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    untraded: Comparison | None = None

    def lines(self) -> list[str]:
        """As `tuner check` prints it. The last word is the advice."""
        lines = []
        decimals = decimals_for(filter(None, [self.score]))
        if score := self.score:
            mean, low, high = (f"{figure:.{decimals}f}" for figure in (score.mean, score.low, score.high))
            lines.append(
                f"From {self.since} on, the weights score {mean} {self.metric} on {self.users:,} "
                f"{self.noun}s, 95% interval {low} to {high}."
            )
        if untraded := self.untraded:
            lines.append(
                f"Without their trade-off they score {untraded.score:.{decimals_for([untraded.lead])}f}, "
                "which is what the others are compared with."
            )
        others = {"weights tuned afresh": self.retuned} if self.retuned else {}
        others |= {f"{single.label} alone": single for single in self.singles}
        for name, other in others.items():
            of_lead = decimals_of_lead(other.lead)
            lead = f"{other.lead.mean:+.{of_lead}f} ± {other.lead.margin:.{of_lead}f}"
            lines.append(f"Against {name}, at {other.score:.{decimals}f}: {lead}.")
        return [*lines, *self.warnings, f"{self.reason}: {self.advice}"]

    def as_json(self) -> dict[str, Any]:
        return {"format": REPORT_FORMAT} | asdict(self)


class Checked(NamedTuple):
    """A check, and what it leaves behind."""

    check: Check
    study: Workspace  # with the split of the check
    export: dict[str, Any] | None = None  # of the weights that won; a broken check has none
    fresh: Report | None = None  # unless nothing was searched


def check_blend(
    study: Workspace, blend: Blend, overrides: Overrides, since: object, search: Callable[[Workspace], Report]
) -> Checked:
    """Measures the blend from `since` on. Unless that settles it, `search` tunes the weights to compare."""
    try:
        later, cut = study_since(study, blend, since)
    except InputError:
        if (first := _first_of_a_trickle(study, blend, since)) is None:
            raise
        reason = "The new events are so few that their times are not trusted"
        check = Check("inconclusive", reason, str(study.file.tuned_metric), as_date(first))
        check = replace(check, warnings=list(study.log.time_notes))
        return Checked(check, study, export_again(study, blend, overrides))
    metric = later.file.tuned_metric
    problem = None if study.file.candidates else mismatch(study.log, cut)
    nobody = f"There is nothing to score from {as_date(cut)} on"
    check = Check("inconclusive", nobody, str(metric), as_date(cut))
    try:
        (ranks,) = later.measure(blend, ["test"])
    except NoTestRequestsError:
        if problem:
            return Checked(replace(check, advice="broken", reason=problem), later)
        return Checked(check, later, export_again(later, blend, overrides))

    ours = ranks.sample(metric)
    check = replace(check, noun=later.folds.noun, users=len(ours), score=ours.interval)
    if problem := problem or _collapse(later, blend, ranks.sample):
        return Checked(replace(check, advice="broken", reason=problem), later)

    fresh = search(later)
    accurate = ours
    if later.file.tradeoff and TRADEOFF in blend.weights and len(blend.weights) > 1:
        accurate = later.measure(blend.untraded(), ["test"])[0].sample(metric)
        untraded = Comparison(
            "no trade-off", accurate.mean, (ours - accurate).interval, beats(accurate, ours)
        )
        check = replace(check, untraded=untraded)
    check = _compared(check, accurate, blend, fresh)
    pairs = zip([fresh.winner, *fresh.singles], [check.retuned, *check.singles], strict=True)
    if winners := [result for result, comparison in pairs if comparison and comparison.wins]:
        winner = max(winners, key=lambda result: result.test)
        name = "weights tuned afresh" if winner is fresh.winner else f"{winner.label} alone"
        with local_threads() as pool:
            traded = ReportBuilder(later, pool).with_tradeoff(fresh, winner).traded
        export = export_json(later, Exported(fresh.combinations, traded or winner, fresh))
        return Checked(replace(check, advice="retune", reason=f"They lose to {name}"), later, export, fresh)
    window, end = later.tuned_for.window, fresh.data["period"][1]
    if not has_enough_hits(ours):
        reason = f"Nothing is significantly better, but too few {check.noun}s have a hit to tell"
        # The next check may add to a short period. Over a long one, the fit would be too old to judge by.
        is_short = not window or seconds_of(end) - cut < seconds_in(window) / 2
        export = export_again(later, blend, overrides, last_event=None if is_short else end)
        return Checked(replace(check, reason=reason), later, export, fresh)
    export = export_again(later, blend, overrides, last_event=end, score=ours.mean)
    return Checked(
        replace(check, advice="keep", reason="Nothing is significantly better"), later, export, fresh
    )


def keep_check(study: Workspace, checked: Checked) -> None:
    """Adds a check to the study's history, unless it repeats the latest one."""
    check, later, export, fresh = checked
    times = study.times()
    assert times is not None and times.ticks
    summary = {key: value for key, value in check.as_json().items() if key in _SUMMARY_KEYS}
    summary["last_event"] = as_date(times.values[-1] / times.ticks)
    summary["recommended"] = without_coefficients(export["recommended"]) if export else None
    details = {"export": export, "optuna_studies": optuna_studies_of(later) if fresh else []}
    keep(study, "check", fingerprint(summary), summary, details)


def study_since(study: Workspace, blend: Blend, since: object) -> tuple[Workspace, float]:
    """Returns the study, testing on all events from `since` on, and that time in seconds since 1970.

    By default those are the events that the blend never saw.
    """
    table, times = study.file.events.table_name, study.times()
    if not times or not times.ticks:
        raise InputError(f"check needs {table} with dates or epoch values. Set {table}.time.")
    seconds = times.values / times.ticks
    if since is None and blend.last_event is None:
        raise InputError(
            "These weights don't say when they were tuned. Add --since DATE, or in Python since=."
        )
    if since is None:
        unseen = seconds[seconds > seconds_of(str(blend.last_event)) + 1e-6]
        if not len(unseen):
            raise InputError(
                f"The {table} end at {as_date(seconds[-1])}, and the weights have seen all of them. "
                f"Add newer {table} to {study.file.events.label}."
            )
        since = as_date(unseen[0] - 1e-6 if unseen[0] % 1 else unseen[0])  # Rounding must not lose it.
    _, cut = place_among(times, since, study.file.events.time_format, "since")
    assert cut is not None
    keys = study.file.split.model_dump(include=_KEPT_KEYS)
    if study.file.split.test_windows > 1:
        # The export's score is that of a fresh fit in each window, so this one must be too.
        keys["test_windows"] = MOST_WINDOWS
    later = study.for_blend(
        blend, SplitOptions(kind="forward", test_from=str(since), test_to_end=True, **keys)
    )
    # Like is held against like, so that "retune" says that the weights have aged.
    search = later.file.search.model_copy(update={"adaptive": blend.adaptive is not None})
    later.file = later.file.model_copy(
        update={"search": search, "tradeoff": blend.tradeoff or later.file.tradeoff}
    )
    return later, cut


def _first_of_a_trickle(study: Workspace, blend: Blend, since: object) -> float | None:
    """The time at which the new events begin, if they are so thin that all were taken for false times."""
    if study.file.candidates or not study.log.time_notes or not study.log.period:
        return None
    events = study.file.events.model_copy(update={"trust_times": True})
    written = read_log(study.file.model_copy(update={"events": events}), study.data, [])
    assert written.times is not None
    first, last = study.log.period
    if since is None:
        start = seconds_of(blend.last_event) + 1e-6 if blend.last_event else None
    else:
        start = place_among(written.times, since, events.time_format, "since")[1]
    if start is None or start <= last or written.seconds is None:
        return None
    # Times that lie further ahead than the log is long are false indeed.
    trickle = written.seconds[(start <= written.seconds) & (written.seconds <= 2 * last - first)]
    return float(trickle[0]) if len(trickle) else None


def _collapse(study: Workspace, blend: Blend, scores_by: Callable[[Metric], Sample]) -> str | None:
    """Says so if the blend scores significantly less than a third of what its export claims."""
    export, file = blend.source, study.file
    claimed = export.chosen.test
    if not claimed or export.predict not in (None, file.split.predict):
        return None
    metric = Metric.parse(export.metric or file.metric, export.ap_divisor or file.ap_divisor)
    ours = scores_by(metric)
    if not beats(replace(ours, values=np.full(len(ours), BROKEN_SHARE * claimed)), ours):
        return None
    decimals = decimals_without_interval([claimed])
    return (
        f"The weights score {ours.mean:.{decimals}f} {metric}, which is less than a third of the "
        f"{claimed:.{decimals}f} in their test. Look for a fault in the new events, and if there is none, "
        "run and export again"
    )


def _compared(check: Check, ours: Sample, blend: Blend, fresh: Report) -> Check:
    """Adds the comparisons with the fresh search's results, and the warnings."""

    def comparison(result: Result) -> Comparison:
        theirs = result.test_ranks.sample(fresh.metric)
        return Comparison(result.label, result.test, (ours - theirs).interval, beats(theirs, ours))

    warnings = list(fresh.warnings)
    if blend.last_event and seconds_of(blend.last_event) >= seconds_of(check.since):
        warnings.append(
            f"The weights were chosen with events up to {blend.last_event}, which may flatter them."
        )
    singles = list(map(comparison, fresh.singles))
    return replace(check, retuned=comparison(fresh.winner), singles=singles, warnings=warnings)
