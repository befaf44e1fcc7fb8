"""The Python API: everything that the commands do."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, overload

from factors.errors import InputError
from factors.events.log import read_log
from factors.events.options import Predict
from factors.events.writing import write_split
from factors.factor import Factor
from factors.files import same_file, write_text
from factors.folds import Phase
from factors.tables.options import is_frame
from factors.tables.reading import read_ids
from tuner.execution.workers import local_threads
from tuner.launching import build_store, check_study, run_study
from tuner.proposal.proposing import propose
from tuner.ranking.metrics import mean_score
from tuner.reports.assembling import ReportBuilder
from tuner.reports.check import Check
from tuner.reports.exporting import export_json, write_export
from tuner.reports.report import Report
from tuner.reports.runs import (
    FinishedRun,
    RemovedTrials,
    export_of_check,
    finished_run,
    history_of,
    remove_trials,
)
from tuner.reports.spreadsheet import results_csv
from tuner.reports.status import status_of
from tuner.search.objective import Objective
from tuner.serving.arguments import as_id, listed, require_count
from tuner.serving.filters import Where
from tuner.serving.fitting import fit_model
from tuner.serving.model import CandidatesModel, Model
from tuner.serving.recommending import recommend
from tuner.spec.blend import Blend, Overrides, Weights, files_of, resolve_blend
from tuner.spec.metric import Metric
from tuner.spec.study_file import require_factor
from tuner.spec.weights import Combination
from tuner.store.building import Built, build
from tuner.store.cleaning import Stale, clean_store
from tuner.store.locking import alone_in, sharing
from tuner.workspace import PathLike, Workspace


@dataclass(frozen=True)
class Evaluation:
    """What `Study.evaluate` measured.

    Attributes:
        users: How many users were scored.
        metrics: Their mean score, by metric.
    """

    users: int
    metrics: dict[str, float]


class Study:
    """Events, the factors to blend on them, and all trials so far. The data is read once, on first use.

    Args:
        path: A study file, or a dict with the same keys. In a dict, any table takes `data`, a pandas,
            Polars or Arrow frame, in place of `path`.
        data: Where the study's paths start. By default its folder, or the current one for a dict.
        dir: The folder for stored scores and SQLite. By default $TUNER_DIR, or .tuner beside the study.
        storage: The URL of the trials' database. By default $TUNER_STORAGE, or SQLite in `dir`.
        factors: Adds to the study's factors or replaces them, by name. This is how a Python function or
            your own `Factor` subclass joins a study.
        progress: Whether to print summaries and progress to standard error.

    Example:
        >>> factors = {"pop": {"kind": "popularity"}, "ucf": {"kind": "user-knn", "neighbors": [10, 50]}}
        >>> tuner.Study({"name": "mine", "events": {"data": events}, "factors": factors})
        <Study "mine": pop, ucf>
        >>> tuner.Study("shop.toml")
        <Study "shop": next, pop, ucf>
    """

    def __init__(
        self,
        path: PathLike | Mapping[str, Any],
        *,
        data: PathLike | None = None,
        dir: PathLike | None = None,
        storage: str | None = None,
        factors: Mapping[str, Factor] | None = None,
        progress: bool = False,
    ) -> None:
        self._workspace = Workspace(
            path, data=data, dir=dir, storage=storage, factors=factors, progress=progress
        )

    @classmethod
    def propose(
        cls,
        events: Any,
        *,
        metric: str | None = None,
        predict: Predict | None = None,
        window: str | None = None,
        dir: PathLike | None = None,
        storage: str | None = None,
        factors: Mapping[str, Factor] | None = None,
        progress: bool = False,
        **keys: Any,
    ) -> Self:
        """Looks at a log and chooses its columns, a split and factors, as `tuner init` does.

        Args:
            events: A pandas, Polars or Arrow frame; or a file, folder or pattern, or a list of them.
            metric: What to tune, such as "ndcg@10", in place of the proposed one.
            predict: "window", "next" or "together". By default, what the log suggests.
            window: How long a model is used before it is refitted, such as "1d". By default, as long as the
                log's leading items hold.
            dir, storage, factors: As for `Study`.
            progress: As for `Study`. It also prints what was found in the log.
            **keys: What `tuner init` takes, such as `user`, `item`, `time`, `where` and `query`.
                `users` and `items` are tables of attributes, as files or frames.
                With `label`, the rows are lists of candidates, and each column of scores gets a factor.

        Returns:
            A study that is ready to run. Nothing is written yet.

        Example:
            >>> tuner.Study.propose(events, user="user", item="item")
            <Study "study": ...popular...>
        """
        proposal = propose(events, predict=predict, window=window, **keys)
        table = tomllib.loads(proposal.study_text(Path("study.toml")))
        if metric:
            table["metric"] = metric
        if is_frame(events):
            table["candidates" if "candidates" in table else "events"]["data"] = events
        for name in ("users", "items"):
            if is_frame(keys.get(name)):
                table[name]["data"] = keys[name]
        study = cls(table, dir=dir, storage=storage, factors=factors, progress=progress)
        study._workspace.progress.say("\n".join(proposal.findings))
        return study

    def build(self, *, workers: int | None = None, scheduler: str | None = None) -> Built:
        """Precomputes the scores that the store lacks, and replaces any that are damaged.

        It first searches the factors' ranges, since they decide which scores are needed.

        Args:
            workers, scheduler: As for `run`.

        Returns:
            `built`, the factors that had to be computed, and the store's `size` in bytes.

        Example:
            >>> study.build(workers=1).built  # it has run already
            []
        """
        return build_store(self._workspace, workers, scheduler)

    def run(self, *, workers: int | None = None, scheduler: str | None = None) -> Report:
        """Builds what is missing, searches what is left, and reports. Called again, it resumes.

        Args:
            workers: How many local processes. By default one for each core.
            scheduler: The address of a Dask cluster to work on instead. It needs a `storage` in PostgreSQL.

        Returns:
            The `Report`.

        Example:
            >>> report = study.run(workers=1)
            >>> report.finished, len(report.combinations)
            (True, 7)
        """
        return run_study(self._workspace, workers, scheduler)

    def status(self) -> dict[str, Any]:
        """How far the search has come. Another process may be running it.

        Returns:
            What `tuner status --json` prints: `finished`, `trials`, and each of the `combinations` with its
            `factors`, `state`, `trials` and best score, `tune`. `ranges` has each factor with a range:
            its `fits`, those that `failed`, and the values that are `kept`.

        Example:
            >>> study.status()["combinations"][0]["state"]
            'finished'
        """
        study = self._workspace
        study.follow_ranges()
        return status_of(study.standings, study.range_searches())

    def history(self) -> dict[str, Any]:
        """Lists the study's finished runs and checks, whatever data they had.

        Returns:
            What `tuner history --json` prints: `runs` and `checks`, oldest first. A run has its number,
            `run`, the test `score`, and the `recommended` weights.

        Example:
            >>> study.history()["runs"][0]["recommended"]["test"] == report.recommended.test
            True
        """
        return history_of(self._workspace)

    @overload
    def report(
        self, *, html: PathLike | None = None, csv: PathLike | None = None, run: None = None
    ) -> Report: ...

    @overload
    def report(
        self, *, html: PathLike | None = None, csv: PathLike | None = None, run: int
    ) -> FinishedRun: ...

    def report(
        self, *, html: PathLike | None = None, csv: PathLike | None = None, run: int | None = None
    ) -> Report | FinishedRun:
        """Measures each combination's best weight set so far on the test users. It searches nothing.

        Args:
            html: Also write a page that opens offline.
            csv: Also write the table for a spreadsheet.
            run: The number of a run in `history`. Its result is read back, and nothing is measured.

        Returns:
            The `Report`. With `run`, a `FinishedRun`.

        Example:
            >>> study.report(csv="results.csv").best == report.best
            True
        """
        study = self._workspace
        html, csv = (study.output(path) if path else None for path in (html, csv))
        if html and csv and same_file(html, csv):
            raise InputError(f"The HTML and the CSV report both name {html}. Give each its own file.")
        if run is not None:
            if html:
                raise InputError(
                    "The HTML report measures on a run's data, which is not kept. Leave out --html or --run."
                )
            finished = finished_run(study, run)
            if csv:
                write_text(csv, finished.as_csv())
            return finished
        with local_threads() as pool:
            builder = ReportBuilder(study, pool)
            report = builder.report()
            if html:
                from tuner.reports.html.page import report_html

                write_text(html, report_html(report, study.standings, builder.measurer))
        if csv:
            entries, recommended = [r.as_exported() for r in report.results], report.recommended.as_exported()
            write_text(csv, results_csv(entries, recommended, str(report.metric), study.tuned_for))
        return report

    def evaluate(
        self,
        weights: Weights,
        options: Overrides | None = None,
        *,
        users: Literal["tune", "test", "all"] = "tune",
        metrics: Sequence[str] = (),
    ) -> Evaluation:
        """Scores one weight set, on lists that keep the study's rules if it has any.

        Args:
            weights: A dict of weights by factor, where those left out weigh 0; a report's `Result` or
                `WeightSet`; or the path of an exported file, which stands for what it recommends.
            options: Values for factors' options, by factor. With a dict of weights, every option that the
                study searches needs one.
            users: Whom to score.
            metrics: Such as "ndcg@10". By default the study's.

        Returns:
            The number of `users`, and the `metrics` by name.

        Example:
            >>> study.evaluate({"pop": 1, "ucf": 3}, {"ucf": {"neighbors": 10}}, metrics=["hit@10"])
            Evaluation(users=..., metrics={'hit@10': 0...})
            >>> study.evaluate(report.best, users="test").metrics["map@20"] == report.best.test
            True
        """
        if users not in ("tune", "test", "all"):
            raise InputError(f'users is {users!r}. Give "tune", "test" or "all".')
        file = self._workspace.file
        wanted = [Metric.parse(text, file.ap_divisor) for text in _listed(metrics) or [file.metric]]
        blend = self._blend(weights, options)
        _warn_of_another_split(study := self._workspace.for_blend(blend), blend)
        phases: list[Phase] = ["tune", "test"] if users == "all" else [users]
        # Rules make another list for each k. Without them, one ranking serves every metric.
        longest = max(metric.k for metric in wanted)
        lengths = {metric: metric.k if study.file.rules else longest for metric in wanted}
        found = {k: study.measure(blend, phases, k) for k in dict.fromkeys(lengths.values())}
        n_users = sum(len(study.folds.answers(phase)) for phase in phases)
        totals = {str(m): sum(ranks.points(m).sum() for ranks in found[k]) for m, k in lengths.items()}
        return Evaluation(n_users, {name: mean_score(total, n_users) for name, total in totals.items()})

    def export(
        self,
        path: PathLike,
        *,
        top: int | None = None,
        combination: Sequence[str] = (),
        run: int | None = None,
        check: int | None = None,
        point: int | None = None,
    ) -> dict[str, Any]:
        """Writes the recommended weight set and each combination's best, with the factors' definitions.

        Args:
            path: Ends in .json, or in .csv for a spreadsheet.
            top: How many weight sets. By default all.
            combination: Factors' names. Only this combination's best weight sets are written.
            run: The number of a run in `history`, to write its result in place of the present one.
            check: The number of a check in `history`, to write the weights that won it.
            point: The number of a point on the curve of the study's [tradeoff], to recommend that one.

        Returns:
            What the JSON file holds.

        Example:
            >>> len(study.export("weights.json", top=3)["weight_sets"])
            3
        """
        study = self._workspace
        path = study.output(path, ".json", ".csv")
        if top is not None:
            require_count("top", top)
        if point is not None and (combination or run is not None or check is not None):
            raise InputError("A point is on the present curve. Give no combination, run or check with it.")
        if check is not None:
            if run is not None or combination:
                raise InputError("A check has one weight set. Give no run or combination with it.")
            export = export_of_check(study, check)
        elif run is None:
            with local_threads() as pool:
                chosen = ReportBuilder(study, pool).to_export(self._combination(combination), top, point)
            export = export_json(study, chosen)
        else:
            export = finished_run(study, run).exported(tuple(sorted(set(_listed(combination)))), top)
        write_export(path, export)
        return export

    def recommend(
        self,
        weights: Weights,
        path: PathLike | None = None,
        options: Overrides | None = None,
        *,
        k: int | None = None,
        where: Where | None = None,
        candidates: Any = None,
        users: Iterable[str | int] | None = None,
        users_file: PathLike | None = None,
        held_out: bool = False,
        shares: bool = False,
        submission: bool = False,
        workers: int | None = None,
    ) -> Any:
        """Refits on all events, and lists many users' best items. To answer one at a time, use `fit`.

        Args:
            weights, options: As for `evaluate`.
            path: Write the lists to this .csv or .parquet file, and not to a frame.
            k: How many items for each user. By default 10, or all of a list of candidates.
            where: Only items with these attributes are listed, as in {"category": ["lamps", "rugs"]}.
            candidates: For a study of candidates: new lists to reorder, as a file or a frame.
            users: Their IDs. By default every user in the events. Under `predict = "together"`, each item
                gets a list instead, and these are items' IDs.
            users_file: More IDs, one a line.
            held_out: Keep the split and don't refit, to check the lists against the held-out events.
            shares: Add a column for each factor's share of each score.
            submission: Write a line for each user: the ID and the items, between tabs.
            workers: At most so many local processes. By default one for each core, if there is enough work.

        Returns:
            A pandas DataFrame of user (or anchor), rank, item and score. With a `path`, a `Recommended`.

        Example:
            >>> study.recommend(report.recommended, users=["u1", "u2"], k=3).shape
            (6, 4)
            >>> study.recommend(report.recommended, "lists.csv", users=["u1", "nobody"]).unknown_users
            ['nobody']
        """
        study, blend = self._workspace, self._blend(weights, options)
        sources = weights, users_file, candidates
        inputs = [Path(given) for given in sources if isinstance(given, str | os.PathLike)]
        inputs += [study.data / name for name in files_of(blend.factors.values())]
        endings = () if submission else (".csv", ".parquet")
        output = None if path is None else study.output(path, *endings, other_inputs=inputs)
        ids = None if users is None else _listed(users)
        ids = [*(ids or ()), *read_ids(Path(users_file))] if users_file else ids
        form = {"held_out": held_out, "shares": shares, "submission": submission}
        study = study.for_blend(blend)
        if held_out:
            _warn_of_another_split(study, blend)
        return recommend(
            study,
            blend,
            output,
            k=k,
            where=where,
            candidates=candidates,
            user_ids=ids,
            workers=workers,
            **form,
        )

    def fit(self, weights: Weights, options: Overrides | None = None) -> Model | CandidatesModel:
        """Fits a blend on all events, for serving.

        Args:
            weights, options: As for `evaluate`.

        Returns:
            A `Model`, or a `CandidatesModel` for a study of candidates. It needs the study no longer.

        Example:
            >>> study.fit({"pop": 1, "next": 3})
            <Model of ... items: next 0.75, pop 0.25>
        """
        blend = self._blend(weights, options)
        return fit_model(self._workspace.for_blend(blend), blend)

    def check(
        self,
        weights: Weights,
        options: Overrides | None = None,
        *,
        since: str | date | None = None,
        output: PathLike | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> Check:
        """Measures weights on newer events, against each single factor and against weights tuned afresh.

        Args:
            weights, options: As for `evaluate`.
            since: Fit on the events before this date, and measure on the rest. By default, on those after
                the last that an exported file saw.
            output: Export the weights that won to this .json or .csv file, which may be that of `weights`.
                A broken check writes nothing.
            workers, scheduler: As for `run`.

        Returns:
            A `Check`, whose `advice` is "broken", "retune", "inconclusive" or "keep".

        Example:
            >>> dated = tuner.Study("dated/shop.toml")
            >>> dated.check({"hot": 1}, {"hot": {"half_life": "60d"}}, since="2024-03-01", workers=1).advice
            'retune'
        """
        study, blend = self._workspace, self._blend(weights, options)
        path = None if output is None else Path(output)
        # The checked file may be replaced, though it is an input where [production] names it.
        if path and not (isinstance(weights, str | os.PathLike) and same_file(path, Path(weights))):
            study.output(path, ".json", ".csv")
        checked = check_study(study, blend, options or {}, since, workers, scheduler)
        if path and checked.export:
            write_export(path, checked.export)
        return checked.check

    def write_split(self, folder: PathLike, *, all_columns: bool = False) -> int:
        """Writes the split, for training your own models on the events that the factors see.

        Args:
            folder: Gets train.csv, test-train.csv, the held-out tune.csv and test.csv, and all events in
                final-train.csv. With several windows, it also gets a train-START.csv for each.
            all_columns: The training files keep the log's other columns, such as ratings.

        Returns:
            How many IDs got a leading apostrophe, because a spreadsheet would run them as formulas.

        Example:
            >>> study.write_split("split")
            0
            >>> Path("split/train.csv").exists()
            True
        """
        study = self._workspace
        study.progress.say("\n".join(study.summary.lines()))
        log = study.log
        if all_columns:  # The study's log holds only the columns that it needs.
            log = read_log(log.options, log.folder, with_other_columns=True)
        return write_split(log, Path(folder), study.output)

    def clean(self, *, dry_run: bool = False) -> list[Stale]:
        """Removes the stored scores that no longer match the study, and never a trial.

        Args:
            dry_run: Only list them.

        Returns:
            Each stale part's `folder`, `files` and `size` in bytes.

        Example:
            >>> freed = sum(part.size for part in study.clean(dry_run=True))
        """
        return clean_store(self._workspace.store, self._workspace.declared_factors, dry_run=dry_run)

    def remove_trials(self, keep_runs: int, *, dry_run: bool = False) -> RemovedTrials:
        """Removes the trials of earlier runs and checks. Their results stay in `history`.

        Args:
            keep_runs: So many of the latest runs keep their trials. Those of the present data always stay.
            dry_run: Only count them.

        Returns:
            How many `trials`, and the names of their `optuna_studies`.

        Example:
            >>> study.remove_trials(keep_runs=2).trials
            0
        """
        if not isinstance(keep_runs, Integral) or keep_runs < 0:
            raise InputError(f"keep_runs is {keep_runs!r}. Give a whole number, 0 or more.")
        with alone_in(self._workspace.store.folder):
            return remove_trials(self._workspace, keep_runs, dry_run=dry_run)

    def objective(self, combination: Sequence[str] = ()) -> Objective:
        """Lets an Optuna study of your own, with any sampler, search the weights.

        Args:
            combination: The factors to blend. By default all.

        Returns:
            An `Objective` to maximise.

        Example:
            >>> import optuna
            >>> objective, search = study.objective(["pop", "ucf"]), optuna.create_study(direction="maximize")
            >>> search.optimize(objective, n_trials=5)
            >>> sorted(objective.weight_set(search.best_trial).weights)
            ['pop', 'ucf']
        """
        study = self._workspace
        names = self._combination(combination or list(study.factors))
        with sharing(study.store.folder), local_threads() as pool:
            study.search_ranges(pool)
            factors = {name: study.declared_factors[name] for name in names}
            build(study.store, factors, pool, study.progress, verify=False)
        return Objective(
            study.store, {n: factor.from_store() for n, factor in factors.items()}, study.file.tuned_metric
        )

    def __repr__(self) -> str:
        return f'<Study "{self._workspace.file.name}": {", ".join(self._workspace.file.factors)}>'

    def _blend(self, weights: Weights, options: Overrides | None) -> Blend:
        return resolve_blend(self._workspace.file.all_factors, weights, options or {})

    def _combination(self, names: Sequence[str]) -> Combination:
        names = _listed(names)
        for name in names:
            require_factor(name, self._workspace.file.factors, "combination")
        return tuple(sorted(set(names)))


def _warn_of_another_split(study: Workspace, blend: Blend) -> None:
    if blend.tuned_on not in (None, study.folds.fingerprint):
        study.progress.say(
            "These weights were tuned on other data or another split, so some of this split's test users "
            "may have helped to choose them."
        )


def _listed(names: Iterable[object]) -> list[str]:
    return [as_id(name) for name in listed(names)]
