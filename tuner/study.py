"""The Python API: everything that the commands do."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal

from factors.errors import InputError
from factors.events.writing import SPLIT_FILES, write_split
from factors.files import same_file, write_text
from factors.tables.table import read_ids
from tuner.execution.workers import local_threads
from tuner.launching import build_store, run_study
from tuner.ranking.metrics import mean_score
from tuner.reports.assembling import Assembler
from tuner.reports.check import Check, check_blend, study_since
from tuner.reports.exporting import export_json, write_export
from tuner.reports.report import Report
from tuner.reports.spreadsheet import results_csv
from tuner.reports.status import status_of
from tuner.search.objective import Objective
from tuner.serving.catalogue import as_id, listed
from tuner.serving.fitting import fit_model
from tuner.serving.model import Model
from tuner.serving.recommending import recommend
from tuner.spec.blend import Blend, Overrides, Weights, files_of, resolve_blend
from tuner.spec.metric import Metric
from tuner.spec.study_file import require_factor
from tuner.spec.weights import Combination
from tuner.store.building import Built, build
from tuner.store.cleaning import Stale, clean_store
from tuner.store.locking import sharing
from tuner.workspace import PathLike, Workspace


@dataclass(frozen=True)
class Evaluation:
    users: int
    metrics: dict[str, float]


class Study(Workspace):
    """A study file with its data, store and database. The data is read once, on first use.

    `factors` adds to the file's factors or replaces them, which is how a Python function joins a study.
    """

    def build(self, *, workers: int | None = None, scheduler: str | None = None) -> Built:
        """Precomputes the scores that the store lacks, and replaces any that are damaged."""
        return build_store(self, workers, scheduler)

    def run(self, *, workers: int | None = None, scheduler: str | None = None) -> Report:
        """Builds what is missing, searches what is left, and reports."""
        return run_study(self, workers, scheduler)

    def status(self) -> dict[str, Any]:
        """Trials done and the best score so far, for each combination."""
        return status_of(self.standings)

    def report(self, *, html: PathLike | None = None, csv: PathLike | None = None) -> Report:
        """The best weight set of each combination so far, measured on the test users."""
        html, csv = (self.output(path) if path else None for path in (html, csv))
        if html and csv and same_file(html, csv):
            raise InputError(f"--html and --csv both name {html}. Give each its own file.")
        with local_threads() as pool:
            assembler = Assembler(self, pool)
            report = assembler.report()
            if html:
                from tuner.reports.html.page import report_html

                write_text(html, report_html(report, self.store, self.standings, assembler.measure))
        if csv:
            write_text(csv, results_csv(report.combinations, report.recommended, str(report.metric)))
        return report

    def evaluate(
        self,
        weights: Weights,
        options: Overrides | None = None,
        *,
        users: Literal["tune", "test", "all"] = "tune",
        metrics: Sequence[str] = (),
    ) -> Evaluation:
        """Scores one weight set, or what an exported file recommends. Factors left out weigh 0."""
        if users not in ("tune", "test", "all"):
            raise InputError(f'users is {users!r}. Give "tune", "test" or "all".')
        wanted = [Metric.parse(text, self.file.ap_divisor) for text in _listed(metrics) or [self.file.metric]]
        blend = resolve_blend(self.file.factors, weights, options or {})
        _warn_of_another_split(study := self.for_blend(blend), blend)
        found = study.measure(blend, ["tune", "test"] if users == "all" else [users])
        n_users = sum(len(ranks.holdout.users) for ranks in found)
        totals = {str(metric): sum(ranks.points(metric).sum() for ranks in found) for metric in wanted}
        return Evaluation(n_users, {name: mean_score(total, n_users) for name, total in totals.items()})

    def export(
        self, path: PathLike, *, top: int | None = None, combination: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Writes each combination's best weight set or, given a combination, its `top` best ones."""
        path = self.output(path, ".json", ".csv")
        if top is not None and top < 1:
            raise InputError(f"--top is {top}. Give 1 or more.")
        with local_threads() as pool:
            results, recommended = Assembler(self, pool).to_export(self._combination(combination), top)
        export = export_json(self, results, recommended)
        write_export(path, export, results, recommended)
        return export

    def recommend(
        self,
        weights: Weights,
        path: PathLike | None = None,
        options: Overrides | None = None,
        *,
        k: int = 10,
        users: Iterable[str | int] | None = None,
        users_file: PathLike | None = None,
        held_out: bool = False,
        shares: bool = False,
        submission: bool = False,
    ) -> Any:
        """Writes the best k items of the given users, or of all. Refits on all events unless `held_out`."""
        blend = resolve_blend(self.file.factors, weights, options or {})
        inputs = [Path(given) for given in (weights, users_file) if isinstance(given, str | os.PathLike)]
        inputs += [self.data / name for name in files_of(blend.factors.values())]
        endings = () if submission else (".csv", ".parquet")
        output = None if path is None else self.output(path, *endings, other_inputs=inputs)
        ids = None if users is None else _listed(users)
        ids = [*(ids or ()), *read_ids(Path(users_file))] if users_file else ids
        form = {"held_out": held_out, "shares": shares, "submission": submission}
        study = self.for_blend(blend)
        if held_out:
            _warn_of_another_split(study, blend)
        return recommend(study, blend, output, k=k, user_ids=ids, **form)

    def fit(self, weights: Weights, options: Overrides | None = None) -> Model:
        blend = resolve_blend(self.file.factors, weights, options or {})
        return fit_model(self.for_blend(blend), blend)

    def check(
        self,
        weights: Weights,
        options: Overrides | None = None,
        *,
        since: str | date | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> Check:
        blend = resolve_blend(self.file.factors, weights, options or {})
        later = study_since(self, blend, since)
        return check_blend(later, blend, run_study(later, workers, scheduler))

    def write_split(self, folder: PathLike) -> None:
        """Writes train.csv, tune.csv and test.csv, for training outside models."""
        self.progress.say("\n".join(self.summary.lines()))
        for name in SPLIT_FILES:
            self.output(Path(folder) / name)
        write_split(self.log, Path(folder))

    def clean(self, *, dry_run: bool = False) -> list[Stale]:
        """Removes the stored scores that no longer match the study, and never a trial."""
        return clean_store(self.store, self.factors, dry_run=dry_run)

    def objective(self, combination: Sequence[str] = ()) -> Objective:
        """For an Optuna study that maximises. It searches all factors unless some are named."""
        factors = {name: self.factors[name] for name in self._combination(combination or list(self.factors))}
        with sharing(self.store.folder), local_threads() as pool:
            build(self.store, factors, pool, self.progress, verify=False)
        return Objective(
            self.store, {n: factor.from_store() for n, factor in factors.items()}, self.file.tuned_metric
        )

    def _combination(self, names: Sequence[str]) -> Combination:
        names = _listed(names)
        for name in names:
            require_factor(name, self.file.factors, "--combination")
        return tuple(sorted(set(names)))


def _warn_of_another_split(study: Workspace, blend: Blend) -> None:
    if blend.tuned_on not in (None, study.split.fingerprint):
        study.progress.say(
            "These weights were tuned on other data or another split, so some of this split's test users "
            "may have helped to choose them."
        )


def _listed(names: Iterable[object]) -> list[str]:
    return [as_id(name) for name in listed(names)]
