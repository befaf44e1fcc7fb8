"""Turns what the search chose into results, by measuring it on the test users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

from factors.errors import InputError
from tuner.evaluation.adapting import AdaptiveTuning, tune_adaptive
from tuner.evaluation.frontier import FrontierSearch, Point
from tuner.evaluation.leaks import outside_score_warnings
from tuner.evaluation.measuring import Ranks
from tuner.evaluation.newcomers import Fallback, choose_fallback
from tuner.evaluation.ruling import RuledMeasurer
from tuner.execution.workers import Workers
from tuner.reports.commands import next_commands
from tuner.reports.exporting import Exported
from tuner.reports.findings import Curve, Result
from tuner.reports.report import Report
from tuner.reports.verdict import leanest
from tuner.reports.zeros import require_a_hit
from tuner.search.standings import Standing, Standings
from tuner.spec.weights import Combination, WeightSet
from tuner.workspace import Workspace


@dataclass(frozen=True)
class ReportBuilder:
    """Makes a study's report and exports from the trials that are stored."""

    study: Workspace
    workers: Workers

    def __post_init__(self) -> None:
        self.study.follow_ranges()

    @cached_property
    def measurer(self) -> RuledMeasurer:
        study = self.study
        return RuledMeasurer(
            study.store, study.measured_factors, self.workers, study.progress, study.file.tuned_metric.k
        )

    @cached_property
    def fallback(self) -> Fallback | None:
        return choose_fallback(
            self.study.store, self.study.factors, self.study.file.tuned_metric, self.workers
        )

    def report(self, *, trades: bool = True) -> Report:
        """Without `trades`, the report is about accuracy alone, whatever [tradeoff] says."""
        # The trials are read once. Otherwise a search that ends meanwhile would make old ones pass for final.
        study, own_bests = self.study, self.study.standings.own_bests()
        chosen, finished = study.standings.ranked(own_bests), study.standings.is_finished(own_bests)
        finished = finished and all(search.is_finished for search in study.range_searches())
        require_a_hit(study, chosen)
        adapted = self._adapted(chosen) if finished and study.file.search.adaptive else None
        results, production, adaptive = self.results(chosen, adapted)
        leak_warnings = outside_score_warnings(study.store, study.factors, self.workers)
        report = Report(
            study=study.file.name,
            metric=study.file.tuned_metric,
            combinations=results,
            production=production,
            curves=_size_curves(study.standings, chosen),
            finished=finished,
            warnings=[
                *study.summary.cautions(),
                *study.leaks.values(),
                *filter(None, (search.warning() for search in study.range_searches())),
                *leak_warnings,
            ],
            data=study.summary.as_json(),
            commands=next_commands(study),
            fallback=self.fallback,
            predicts_repeats=study.file.split.exclude_seen is not True,
            suspects_leak=bool(leak_warnings),
            folds=study.folds,
            rules=study.file.rules,
            adaptive=adaptive,
            adaptive_tuning=adapted,
        )
        if trades:
            report = self.with_tradeoff(report, report.untraded)
        if not study.folds.stale:
            return report
        return replace(report, stale_ranks=self.measurer.ranks([report.recommended.weight_set], "stale")[0])

    def with_tradeoff(self, report: Report, start: Result) -> Report:
        """The report with the trade-off that begins at `start`, if the study has one."""
        if (options := self.study.file.tradeoff) is None:
            return report
        may_lose = options.give_up
        if start is report.plain_winner and start.tune:  # It may have spent a little to need fewer factors.
            may_lose -= (1 - options.give_up) * (report.best.tune / start.tune - 1)
        search = FrontierSearch(self.measurer, options, self.study.list_measure, report.metric)
        tradeoff = search.run(start.weight_set, start.tune, may_lose, start.new_users)
        chosen, first = tradeoff.chosen, tradeoff.points[0]
        traded = self._result_of(chosen, first, start) if chosen.number else None
        return replace(report, tradeoff=tradeoff, traded=traded)

    def _result_of(self, point: Point, first: Point, start: Result) -> Result:
        """Tests a point. The curve's scores are within the rules, so it is scaled to compare with `start`."""
        (test,) = self.measurer.ranks([point.weight_set], "test")
        return Result(
            factors=point.weight_set.used,
            weight_set=point.weight_set,
            tune=point.tune * (start.tune / first.tune if first.tune else 1),
            test=test.mean(self.study.file.tuned_metric),
            trials=0,
            optuna_study=None,
            tune_ranks=point.tune_ranks,
            test_ranks=test,
            new_users=point.new_users,
            tradeoff=point.tradeoff,
        )

    def _at_point(self, report: Report, number: int) -> Result:
        if report.tradeoff is None:
            raise InputError("The study has no curve to take a point from. Add a [tradeoff] table.")
        points = report.tradeoff.points
        if not isinstance(number, Integral) or not 0 <= number < len(points):
            raise InputError(
                f"There is no point {number!r}. The curve has 0 to {len(points) - 1}: see the report."
            )
        return self._result_of(points[number], points[0], report.untraded) if number else report.untraded

    def to_export(self, combination: Combination, top: int | None, point: int | None = None) -> Exported:
        """The weight sets of an export, and the one that it recommends. Naming a combination chooses it."""
        if not combination:
            report = self.report()
            recommended = report.recommended if point is None else self._at_point(report, point)
            return Exported(report.combinations[:top], recommended, report)
        for name in self.study.leaks.keys() & combination:
            raise InputError(self.study.leaks[name])
        chosen = self.study.standings.top(combination, top or 1)
        if not chosen and self.study.standings.ranked():
            raise InputError(f"{'+'.join(combination)} was not searched. Add it to search.combinations.")
        require_a_hit(self.study, chosen)
        results, _, _ = self.results(chosen)
        return Exported(results, results[0])

    def results(
        self, chosen: Sequence[Standing], adapted: AdaptiveTuning | None = None
    ) -> tuple[list[Result], Result | None, Result | None]:
        """A result for each standing, for the weights in production, and for the adaptive blend."""
        if not chosen:
            raise InputError(
                f"{self.study.database.address} has no trials for this study with its present data and "
                "options. Run `tuner run` first, or in Python run(), with the same data, dir and storage. "
                "`tuner history` lists the runs on earlier data, and --run N gives their results."
            )
        metric, production = self.study.file.tuned_metric, self.study.standings.file.production_weights()
        weight_sets = [standing.weight_set for standing in chosen] + ([production] if production else [])
        tune = self.measurer.ranks(weight_sets, "tune")
        test = self.measurer.ranks(weight_sets + ([adapted.weight_set] if adapted else []), "test")
        results, new_users = [], self.fallback.weight_set if self.fallback else None
        for n, standing in enumerate(chosen):
            scores = standing.score, test[n].mean(metric)
            search = standing.searched.n_trials, standing.searched.optuna_study
            results.append(
                Result(
                    standing.combination, standing.weight_set, *scores, *search, tune[n], test[n], new_users
                )
            )

        def unsearched(weight_set: WeightSet, tune: Ranks, test: Ranks) -> Result:
            return Result(
                weight_set.used, weight_set, tune.mean(metric), test.mean(metric), 0, None, tune, test
            )

        in_use = None
        if production:
            in_use = replace(unsearched(production, tune[-1], test[len(chosen)]), new_users=new_users)
        if adapted is None:
            return results, in_use, None
        adaptive = unsearched(adapted.weight_set, adapted.ranks, test[-1])
        # The bias terms help both blends, so what they add to the plain one is taken off.
        from_biases = adapted.plain_ranks.mean(metric) - tune[_plain_winner(chosen)].mean(metric)
        return results, in_use, replace(adaptive, tune=adaptive.tune - from_biases, new_users=new_users)

    def _adapted(self, chosen: Sequence[Standing]) -> AdaptiveTuning | None:
        """Fits the adaptive blend. It takes the winner's factors by weight, then the others by score."""
        study, winner = self.study, chosen[_plain_winner(chosen)].weight_set.reduced()
        alone = [standing.combination[0] for standing in chosen if len(standing.combination) == 1]
        names = sorted(alone, key=lambda name: -winner.weights.get(name, 0))
        widened = study.standings.widened(winner, tuple(study.factors), chosen)
        # One pass measures the winner, and all that the report will ask for.
        self.measurer.ranks([standing.weight_set for standing in chosen], "tune")
        return tune_adaptive(self.measurer, widened, names, study.file.tuned_metric)


def _plain_winner(chosen: Sequence[Standing]) -> int:
    return leanest([standing.weight_set for standing in chosen], [standing.score for standing in chosen])


def _size_curves(standings: Standings, chosen: Sequence[Standing]) -> dict[str, Curve]:
    curves = {}
    for standing in sorted(chosen, key=lambda standing: standing.combination):
        name, *others = standing.combination
        option, space = standings.file.factors[name].size_option, standings.factors[name].search_space
        if others or option not in space:
            continue
        trials = sorted(standings.trials(standing.searched), key=lambda trial: trial.score)
        best = {trial.weight_set.options[name][option]: trial.score for trial in trials}
        curves[name] = Curve(option, {size: best[size] for size in space[option] if size in best})
    return curves
