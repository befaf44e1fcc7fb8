"""Builds and runs a study on this machine's workers or a cluster's."""

import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import loky

from factors.errors import InputError, TunerError
from factors.fingerprint import fingerprint
from factors.kinds.scores import OutsideScores
from factors.memory import free_memory
from tuner.execution.cluster import cluster_workers
from tuner.execution.progress import in_bytes
from tuner.execution.workers import Workers, local_workers
from tuner.reports.assembling import ReportBuilder
from tuner.reports.check import Checked, check_blend, keep_check
from tuner.reports.notes import store_findings
from tuner.reports.report import Report
from tuner.reports.runs import keep_run
from tuner.search.dispatch import Dispatcher
from tuner.search.forecast import forecast
from tuner.search.plan import most_at_once, shares_index
from tuner.search.run import SAMPLERS, search_combination
from tuner.spec.blend import Blend, Overrides
from tuner.store.building import Built, build
from tuner.store.cleaning import drop_unreserved, reserve
from tuner.store.keyed import KeyedFactors
from tuner.store.locking import sharing
from tuner.trials.database import worker_environment
from tuner.trials.history import Kind
from tuner.trials.schema import has_schema
from tuner.workspace import Workspace

T = TypeVar("T")

LOCAL_ATTEMPTS = 3
FEW_PROCESSES = 4
PROCESS_BYTES, BYTES_AN_EVENT = 400_000_000, 70  # about the memory that a process needs in order to fit


def build_store(study: Workspace, count: int | None, scheduler: str | None) -> Built:
    """Computes and checks the stored scores, with `count` local workers or on the scheduler's cluster."""

    def job(workers: Workers) -> Built:
        study.search_ranges(workers)
        return build(study.store, study.factors, workers, study.progress, verify=True)

    built = _launch(job, study, count, scheduler, [build.__module__])
    reserve(study.store, study.declared_factors, _holder(study, "run"))
    return built


def run_study(study: Workspace, count: int | None, scheduler: str | None) -> Report:
    """Searches, keeps the result, and drops the stored scores that the study no longer needs."""
    report = _search(study, count, scheduler)
    store_findings(report, study)
    keep_run(study, report)
    _drop_old_scores(study, "run")
    return report


def check_study(
    study: Workspace,
    blend: Blend,
    overrides: Overrides,
    since: object,
    count: int | None,
    scheduler: str | None,
) -> Checked:
    """Checks a blend, keeps the result, and drops the stored scores of earlier checks."""
    checked = check_blend(
        study, blend, overrides, since, lambda later: _search(later, count, scheduler, trades=False)
    )
    keep_check(study, checked)
    if checked.check.users:  # Otherwise the log could not be split, and nothing was stored.
        _drop_old_scores(checked.study, "check")
    return checked


def _search(study: Workspace, count: int | None, scheduler: str | None, *, trades: bool = True) -> Report:
    """Builds what is missing, searches what is left, and returns the report."""
    if scheduler and study.database.address.file:
        raise InputError(
            "A cluster can't share SQLite: its locks are unsafe on a network file system. "
            "Add --storage postgresql://USER@HOST/DATABASE, or in Python storage=."
        )
    began = time.monotonic()
    has_schema(study.database)  # a wrong address should fail before the heavy work

    def plan_run(workers: Workers, factors: KeyedFactors) -> float:
        """Tells the user what the run will take. A study with ranges is told again once they are searched."""
        standings = study.standings
        finished = standings.finished(standings.own_bests())
        ranges = [search for search in study.range_searches() if not search.is_finished]
        cost = forecast(study.store, standings.file, factors, finished, ranges, workers)
        study.progress.say(cost.sentence(workers.cores, time.monotonic() - began))
        return cost.temporary_bytes

    def job(workers: Workers) -> Report:
        study.search_ranges(workers, partial(plan_run, workers))
        store, standings = study.store, study.standings
        if not workers.remote and standings.is_finished(standings.own_bests()):
            # Only this process can do without the store.
            workers = replace(workers, anywhere=workers.here, holds_store=False)
        else:
            # With an index for each combination, every one would compute the unstored scores again.
            sparing = shares_index(standings.file)
            build(
                store,
                study.factors,
                workers,
                study.progress,
                verify=False,
                sparing=sparing,
                plan_run=partial(plan_run, workers),
            )
            Dispatcher(store, standings).search(workers, study.progress)
        return ReportBuilder(study, workers).report(trades=trades)

    return _launch(
        job, study, count, scheduler, [search_combination.__module__, SAMPLERS[study.file.search.sampler]]
    )


def _drop_old_scores(study: Workspace, kind: Kind) -> None:
    """Keeps this study file's scores for its latest run, and for a check that came after it."""
    reserve(study.store, study.declared_factors, _holder(study, kind))
    outdated = {_holder(study, kind), _holder(study, "check")}
    if freed := drop_unreserved(study.store, study.declared_factors, outdated):
        study.progress.say(f"Removed {in_bytes(freed)} of stored scores that the study no longer needs.")


def _holder(study: Workspace, kind: Kind) -> str:
    """The name under which a study file reserves scores in the store."""
    return f"{kind}-{fingerprint(study.path.name if study.path else '')}"


def _launch(
    job: Callable[[Workers], T],
    study: Workspace,
    count: int | None,
    scheduler: str | None,
    modules: list[str],
) -> T:
    """Runs the job on workers that have imported the modules.

    The store and the database say what is done, so after a worker's death the job simply starts again.
    """
    if scheduler and count is not None:
        study.progress.say("The number of workers is for local ones only. The cluster's own will be used.")
    if count is None:
        count = 0 if scheduler else _useful_processes(study)
    for attempt in range(LOCAL_ATTEMPTS):
        try:
            with _workers(study, count, scheduler, modules) as workers:
                if attempt == 0:
                    study.progress.say("\n".join(study.summary.lines()))
                    study.check_against_data()
                with sharing(study.store.folder):
                    study.find_leaks(workers)
                    if attempt == 0:
                        _comment_on_factors(study)
                    return job(workers)
        except BrokenExecutor:
            count = max(count // 2, min(count, FEW_PROCESSES))  # The usual cause is a lack of memory.
            study.progress.say("A worker died. Going on from what is stored.")
    raise TunerError("Workers keep dying, perhaps for lack of memory. Run again with fewer workers.")


def _useful_processes(study: Workspace) -> int:
    """One for each core, but no more than the study has work for, or than the memory can hold."""
    cores: int = loky.cpu_count()
    if cores <= FEW_PROCESSES:  # So few can start while the log is being read.
        return cores
    n_shards = len(study.store.shards("tune")) + len(study.store.shards("test"))
    n_events = len(study.folds.test[-1].train.histories.items)
    in_memory = free_memory() // (PROCESS_BYTES + BYTES_AN_EVENT * n_events)
    return max(1, min(cores, in_memory, max(n_shards, most_at_once(study.file))))


def _workers(
    study: Workspace, count: int, scheduler: str | None, modules: list[str]
) -> AbstractContextManager[Workers]:
    if scheduler:
        return cluster_workers(scheduler, study.progress.say)
    return local_workers(count, modules, worker_environment(study.database.address))


def _comment_on_factors(study: Workspace) -> None:
    """Tells the user about stored trials that no longer count, and what was found in outside scores."""
    for line in study.about_other_trials():
        study.progress.say(line)
    for name in study.factors:
        if isinstance(factor := study.file.factors[name], OutsideScores):
            tuning = study.folds.tune[-1].train
            testing = study.folds.test[-1].train if study.folds.refits_for_test else tuning
            for line in factor.notes_on_split(tuning, testing):
                study.progress.say(f"{name}: {line}")
