"""The commands that fill the store and the database, and look after them."""

from typing import Annotated

from typer import Option

from tuner.cli.common import (
    Data,
    Dir,
    Json,
    Scheduler,
    Storage,
    StudyPath,
    WorkerCount,
    open_study,
    print_json,
    show,
)
from tuner.cli.results import Everything, show_report


def build(
    study: StudyPath,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Precompute the factors' scores, and rebuild damaged ones."""
    from tuner.execution.progress import in_bytes

    built = open_study(study, data, dir, storage).build(workers=workers, scheduler=scheduler)
    done = f"Built {', '.join(built.built)}." if built.built else "Every factor was already built."
    show(json, vars(built), f"{done} The store holds {in_bytes(built.size)}.")


def run(
    study: StudyPath,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
    everything: Everything = False,
) -> None:
    """Build, search and report. Run again, it resumes."""
    report = open_study(study, data, dir, storage).run(workers=workers, scheduler=scheduler)
    show_report(report, json, everything)


def status(
    study: StudyPath, data: Data = None, dir: Dir = None, storage: Storage = None, json: Json = False
) -> None:
    """Show each combination's trials and best score so far."""
    from tuner.reports.terminal import print_status

    found = open_study(study, data, dir, storage).status()
    if json:
        print_json(found)
    else:
        print_status(found)


def clean(
    study: StudyPath,
    keep_runs: Annotated[
        int | None, Option(metavar="N", min=0, help="Also remove trials, except those of the last N runs.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Remove stored scores that the study no longer uses and, on request, old trials."""
    from tuner.execution.progress import in_bytes

    opened, verb = open_study(study, data, dir, storage), "Would remove" if dry_run else "Removed"
    stale = opened.clean(dry_run=dry_run)
    lines = [f"{in_bytes(part.size):>10}  {part.folder}" for part in stale] if dry_run else []
    size = in_bytes(sum(part.size for part in stale))
    lines.append(f"{verb} {size} of stored scores." if stale else "Nothing is stale.")
    listed = [{"folder": str(part.folder), "size": part.size} for part in stale]
    result = {"stale": listed, "removed": not dry_run}
    if keep_runs is not None:
        removed = opened.remove_trials(keep_runs, dry_run=dry_run)
        lines.append(f"{verb} {removed.trials:,} trials. The results in `tuner history` stay.")
        result |= vars(removed)
    show(json, result, "\n".join(lines))
