"""The results of finished runs: keeping them, reading them back, and removing their trials."""

from dataclasses import asdict, dataclass
from typing import Any

from factors.errors import InputError, TunerError
from factors.fingerprint import fingerprint
from tuner.evaluation.intervals import Interval
from tuner.reports.exporting import Exported, export_csv, export_json, recommending
from tuner.reports.precision import with_margin
from tuner.reports.report import REPORT_FORMAT, Report
from tuner.reports.sentences import weights_in_words
from tuner.trials.history import Kind
from tuner.workspace import Workspace


@dataclass(frozen=True)
class FinishedRun:
    """An earlier run's result, as it was reported then.

    Attributes:
        number: Its number in `Study.history`.
        finished_at: When it ended, in ISO 8601.
        report: What `tuner report --json` printed.
        export: What `tuner export` wrote.
    """

    number: int
    finished_at: str
    report: dict[str, Any]
    export: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        """What `tuner report --run N --json` prints."""
        return self.report | {"run": self.number, "finished_at": self.finished_at}

    def as_csv(self) -> str:
        """What `tuner report --run N --csv` writes."""
        export, entries = self.export, self.export["weight_sets"]
        if export["adaptive"] and export["adaptive"]["coefficients"] != export["recommended"].get(
            "coefficients"
        ):
            entries = [*entries, export["adaptive"]]
        return export_csv(export, entries)

    def exported(self, combination: tuple[str, ...], top: int | None) -> dict[str, Any]:
        """The export, narrowed as `Study.export` narrows the present one."""
        if not combination:
            return self.export | {"weight_sets": self.export["weight_sets"][:top]}
        found = [entry for entry in self.export["weight_sets"] if tuple(entry["factors"]) == combination]
        if not found:
            raise InputError(
                f"Run {self.number} did not search {'+'.join(combination)}. "
                f"`tuner report --run {self.number} --all` lists its combinations."
            )
        if top not in (None, 1):
            raise InputError("A finished run keeps only each combination's best weight set. Leave out --top.")
        return recommending(self.export, found[0])


@dataclass(frozen=True)
class RemovedTrials:
    """What `Study.remove_trials` removed, or would remove.

    Attributes:
        trials: How many trials.
        optuna_studies: The names of the Optuna studies that held them.
    """

    trials: int
    optuna_studies: list[str]


@dataclass(frozen=True)
class TimelineEntry:
    """A run or a check, as the terminal and the dashboard show it."""

    kind: Kind
    number: int
    finished: str
    last_event: str  # empty for a log without dates
    answer: str  # a run's outcome, or a check's advice
    reason: str  # for a check's advice
    metric: str
    score: Interval | None  # of a run's recommendation, or of the weights that were checked
    weights: dict[str, float]  # those to use from then on; empty after a broken check
    weights_in_words: str

    @property
    def name(self) -> str:
        return f"{self.kind} {self.number}"

    @property
    def score_in_words(self) -> str:
        return f"{with_margin(self.score)} {self.metric}" if self.score else ""


def timeline(history: dict[str, Any]) -> list[TimelineEntry]:
    """The runs and checks of `history_of` together, oldest first."""
    entries = []
    for entry in sorted(history["runs"] + history["checks"], key=lambda entry: entry["finished_at"]):
        kind: Kind = "run" if "run" in entry else "check"
        chosen = entry["recommended"]
        entries.append(
            TimelineEntry(
                kind=kind,
                number=entry[kind],
                finished=entry["finished_at"][:16].replace("T", " "),
                last_event=(entry["last_event"] or "")[:16],
                answer=entry["outcome" if kind == "run" else "advice"],
                reason=entry.get("reason", ""),
                metric=entry["metric"],
                score=Interval(**entry["score"]) if entry["score"] else None,
                weights=chosen["weights"] if chosen else {},
                weights_in_words=entry_in_words(chosen) if chosen else "",
            )
        )
    return entries


def keep_run(study: Workspace, report: Report) -> None:
    """Adds a finished run to the study's history, unless it repeats the latest one."""
    export = export_json(study, Exported(report.combinations, report.recommended, report))
    as_json = report.as_json()
    summary = {
        "last_event": export["last_event"],
        "metric": as_json["metric"],
        "outcome": report.outcome,
        "trials": report.trials,
        "users": len(report.recommended.test_ranks.answers),
        "score": asdict(report.recommended.test_ranks.sample(report.metric).interval),
        "recommended": without_coefficients(export["recommended"]),
        "baseline": as_json["baseline"],
    }
    details = {"report": as_json, "export": export, "optuna_studies": optuna_studies_of(study)}
    study.standings.ledger.adopt(study.records_in_use())
    keep(study, "run", fingerprint(export, as_json["production"]), summary, details)


def keep(
    study: Workspace, kind: Kind, identity: str, summary: dict[str, Any], details: dict[str, Any]
) -> None:
    """The result is worth having without its entry, as where the user may not create the history's table."""
    try:
        study.run_history.add(kind, identity, summary, details)
    except TunerError as error:
        study.progress.say(f"This {kind} could not be added to the study's history. {error}")


def optuna_studies_of(study: Workspace) -> list[str]:
    """The names of those that hold the trials of the present data and options."""
    return [record.optuna_study for record in study.records_in_use()]


def without_coefficients(exported: dict[str, Any]) -> dict[str, Any]:
    """An exported weight set for a summary. An adaptive blend's coefficients may be thousands of numbers."""
    kept = {key: exported.get(key) for key in ("factors", "weights", "options", "tune", "test")}
    return kept | {"adaptive": "coefficients" in exported}


def history_of(study: Workspace) -> dict[str, Any]:
    """What `tuner history --json` prints. It needs only the database, so it works when the log is broken."""
    runs, checks = study.run_history.summaries("run"), study.run_history.summaries("check")
    return {"format": REPORT_FORMAT, "study": study.file.name, "runs": runs, "checks": checks}


def finished_run(study: Workspace, number: int) -> FinishedRun:
    runs = study.run_history.summaries("run")
    for run in runs:
        if run["run"] == number:
            details = study.run_history.details("run", run["run"])
            return FinishedRun(run["run"], run["finished_at"], details["report"], details["export"])
    known = f"The latest is run {len(runs)}, and `tuner history` lists them all."
    raise InputError(
        f'{study.database.address} has no run {number!r} of "{study.file.name}". '
        + (known if runs else "No run has finished. Give the same dir and storage as to `tuner run`.")
    )


def export_of_check(study: Workspace, number: int) -> dict[str, Any]:
    """The export of the weights that won an earlier check."""
    for check in study.run_history.summaries("check"):
        if check["check"] == number and check["recommended"]:
            return dict(study.run_history.details("check", check["check"])["export"])
    raise InputError(
        f'"{study.file.name}" has no check {number!r}, or it was broken and so has no weights. '
        "`tuner history` lists the checks."
    )


def remove_trials(study: Workspace, keep_runs: int, *, dry_run: bool) -> RemovedTrials:
    """Removes the study's trials, except those of its last runs, of its present data, and any newer ones."""
    history, ledger = study.run_history, study.standings.ledger

    def used_by_last(kind: Kind, count: int) -> set[str]:
        numbers = [entry[kind] for entry in history.summaries(kind)[::-1][:count]]
        return {name for number in numbers for name in history.details(kind, number)["optuna_studies"]}

    own = ledger.owned(study.file.name)
    kept = set(optuna_studies_of(study)) | used_by_last("run", keep_runs)
    # What was begun after all of these may belong to a search that is under way on another machine.
    known = kept | used_by_last("run", 1) | used_by_last("check", 1)
    newest = max((record.study_id for record in own if record.optuna_study in known), default=None)
    old = [r for r in own if r.optuna_study not in kept and (newest is None or r.study_id <= newest)]
    removed = ledger.release(old, dry_run=dry_run)
    return RemovedTrials(sum(r.n_trials for r in removed), [r.optuna_study for r in removed])


def entry_in_words(entry: dict[str, Any]) -> str:
    """The factors and weights of a weight set in JSON."""
    is_adaptive = bool(entry.get("adaptive") or entry.get("coefficients"))
    return weights_in_words(dict.fromkeys(entry["factors"], 0.0) | entry["weights"], is_adaptive=is_adaptive)
