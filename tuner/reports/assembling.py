"""Turns what the search chose into results, by measuring it on the test users."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from factors.data import HoldoutName
from factors.errors import InputError
from tuner.evaluation.measuring import Ranks, measure
from tuner.evaluation.newcomers import Fallback, choose_fallback
from tuner.execution.workers import Workers
from tuner.reports.commands import next_commands
from tuner.reports.leaks import leak_warnings
from tuner.reports.report import Curve, Report, Result
from tuner.search.standings import Standing, Standings
from tuner.spec.weights import Combination, WeightSet
from tuner.workspace import Workspace

Measure = Callable[[Sequence[WeightSet], HoldoutName], list[Ranks]]


@dataclass(frozen=True)
class Assembler:
    study: Workspace
    workers: Workers

    def measure(self, weight_sets: Sequence[WeightSet], group: HoldoutName) -> list[Ranks]:
        return measure(
            self.study.store, self.study.factors, weight_sets, group, self.workers, self.study.progress
        )

    @cached_property
    def fallback(self) -> Fallback | None:
        return choose_fallback(self.study.store, self.study.factors, self.study.file.tuned_metric)

    def report(self) -> Report:
        # One reading, or a search that ends meanwhile would make older standings pass for final.
        study, own_bests = self.study, self.study.standings.own_bests()
        chosen = study.standings.ranked(own_bests)
        results, production = self.results(chosen)
        return Report(
            study=study.file.name,
            metric=study.file.tuned_metric,
            combinations=results,
            production=production,
            curves=_size_curves(study.standings, chosen),
            finished=study.standings.is_finished(own_bests),
            warnings=[*study.summary.cautions(), *leak_warnings(study.store, study.factors)],
            data=study.summary.as_json(),
            commands=next_commands(study),
            fallback=self.fallback,
            predicts_repeats=study.file.split.exclude_seen is not True,
        )

    def to_export(self, combination: Combination, top: int | None) -> tuple[list[Result], Result]:
        """The weight sets of an export, and the one that it recommends. Naming a combination chooses it."""
        if not combination:
            report = self.report()
            return report.combinations[:top], report.recommended
        chosen = self.study.standings.top(combination, top or 1)
        if not chosen and self.study.standings.ranked():
            raise InputError(f"{'+'.join(combination)} was not searched. Add it to search.combinations.")
        results, _ = self.results(chosen)
        return results, results[0]

    def results(self, chosen: Sequence[Standing]) -> tuple[list[Result], Result | None]:
        """A result for each standing, and one for the weights in production."""
        if not chosen:
            raise InputError(
                f"{self.study.database.address} has no trials for this study with its present data and "
                "options. Run `tuner run` first, with the same --data, --dir and --storage."
                + "".join(f" {line}" for line in self.study.about_other_trials()[1:])
            )
        metric, production = self.study.file.tuned_metric, self.study.standings.production
        weight_sets = [standing.weight_set for standing in chosen] + ([production] if production else [])
        tune, test = self.measure(weight_sets, "tune"), self.measure(weight_sets, "test")
        results, new_users = [], self.fallback.weight_set if self.fallback else None
        for n, standing in enumerate(chosen):
            scores = standing.score, test[n].mean(metric)
            search = standing.searched.n_trials, standing.searched.optuna_study
            results.append(
                Result(
                    standing.combination, standing.weight_set, *scores, *search, tune[n], test[n], new_users
                )
            )
        if production is None:
            return results, None
        scores = tune[-1].mean(metric), test[-1].mean(metric)
        return results, Result(production.support, production, *scores, 0, None, tune[-1], test[-1])


def _size_curves(standings: Standings, chosen: Sequence[Standing]) -> dict[str, Curve]:
    curves = {}
    for standing in sorted(chosen, key=lambda standing: standing.combination):
        name, *others = standing.combination
        option, space = standings.file.factors[name].size_option, standings.factors[name].search_space
        if others or option not in space:
            continue
        trials = sorted(standings.ledger.trials(standing.searched.study_id), key=lambda trial: trial.score)
        best = {trial.weight_set.options[name][option]: trial.score for trial in trials}
        curves[name] = Curve(option, {size: best[size] for size in space[option] if size in best})
    return curves
