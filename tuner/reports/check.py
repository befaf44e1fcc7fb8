"""Whether weights that were tuned earlier still hold on newer events."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from factors.errors import InputError
from factors.events.moments import as_date, place_among, seconds_of
from factors.events.options import SplitOptions
from tuner.evaluation.intervals import Interval
from tuner.reports.findings import Result
from tuner.reports.report import REPORT_FORMAT, Report
from tuner.reports.verdict import beats
from tuner.spec.blend import Blend
from tuner.workspace import Workspace

_KEPT_KEYS = {"predict", "exclude_current", "window", "targets", "gain", "exclude_seen", "seed"}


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
        advice: "retune" if fresh weights or a single factor are significantly better, and otherwise "keep".
        since: The first time that was held out.
        users: How many known users have events from then on.
        score: The checked weights' score on them, with its 95% interval.
        retuned: The weights that are best on the window before `since`, and the checked weights' `lead`.
        singles: Likewise for each factor alone.
    """

    metric: str
    since: str
    users: int
    score: Interval
    retuned: Comparison
    singles: list[Comparison]
    warnings: list[str]
    noun: str  # "user" or "list"

    @property
    def advice(self) -> Literal["keep", "retune"]:
        return "retune" if any(other.wins for other in (self.retuned, *self.singles)) else "keep"

    def lines(self) -> list[str]:
        """As `tuner check` prints it."""
        score, others = self.score, {"weights tuned afresh": self.retuned}
        others |= {f"{single.label} alone": single for single in self.singles}
        winner = max(
            (name for name in others if others[name].wins), key=lambda n: others[n].score, default=None
        )
        return [
            f"From {self.since} on, the weights score {score.mean:.5f} {self.metric} on {self.users:,} "
            f"{self.noun}s, 95% interval {score.low:.5f} to {score.high:.5f}.",
            *(
                f"Against {name}, at {r.score:.5f}: {r.lead.mean:+.5f} ± {r.lead.margin:.5f}."
                for name, r in others.items()
            ),
            *self.warnings,
            f"They lose to {winner}: retune" if winner else "Nothing is significantly better: keep",
        ]

    def as_json(self) -> dict[str, Any]:
        return {"format": REPORT_FORMAT, "advice": self.advice} | asdict(self)


def study_since(study: Workspace, blend: Blend, since: object) -> Workspace:
    """The study, testing on all events from `since` on: by default those that the blend never saw."""
    table, times = study.file.events.table_name, study.times()
    if not times or not times.ticks:
        raise InputError(f"check needs {table} with dates or epoch values. Set {table}.time.")
    seconds = times.values / times.ticks
    if since is None and blend.last_event is None:
        raise InputError(
            "These weights don't say when they were tuned. Add --since DATE, or in Python since=."
        )
    if since is None:
        later = seconds[seconds > seconds_of(str(blend.last_event)) + 1e-6]
        if not len(later):
            raise InputError(
                f"The {table} end at {as_date(seconds[-1])}, and the weights have seen all of them. "
                f"Add newer {table} to {study.file.events.label}."
            )
        since = as_date(later[0] - (later[0] % 1 > 0) * 1e-6)
    place_among(times, since, study.file.events.time_format, "since")
    keys = study.file.split.model_dump(include=_KEPT_KEYS)
    later = study.for_blend(
        blend, SplitOptions(kind="forward", test_from=str(since), test_to_end=True, **keys)
    )
    # Like is held against like, so that "retune" says that the weights have aged.
    search = later.file.search.model_copy(update={"adaptive": blend.adaptive is not None})
    later.file = later.file.model_copy(update={"search": search})
    return later


def check_blend(study: Workspace, blend: Blend, fresh: Report) -> Check:
    """`study` comes from `study_since`, and `fresh` is its report."""
    (ranks,) = study.measure(blend, ["test"])
    ours, since = ranks.sample(fresh.metric), fresh.data["windows"]["test_from"]

    def compared(result: Result) -> Comparison:
        theirs = result.test_ranks.sample(fresh.metric)
        return Comparison(result.label, result.test, (ours - theirs).interval, beats(theirs, ours))

    warnings = list(fresh.warnings)
    if blend.last_event and seconds_of(blend.last_event) >= seconds_of(since):
        warnings.append(
            f"The weights were chosen with events up to {blend.last_event}, which may flatter them."
        )
    singles = list(map(compared, fresh.singles))
    retuned = compared(fresh.winner)
    return Check(str(fresh.metric), since, len(ours), ours.interval, retuned, singles, warnings, fresh.noun)
