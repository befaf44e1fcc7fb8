"""Turns what the search chose into results, by measuring it on the test users."""

from collections.abc import Callable, Sequence

from factors.data import GroupName
from factors.factor import OptionValue
from tuner.measuring import Ranks
from tuner.reports.report import Result
from tuner.search.standings import Standing, Standings
from tuner.weights import WeightSet

Measure = Callable[[Sequence[WeightSet], GroupName], list[Ranks]]


def measured(
    standings: Standings, chosen: Sequence[Standing], measure: Measure
) -> tuple[list[Result], Result | None]:
    """A result for each standing, and one for the weights in production."""
    metric, production = standings.file.tuned_metric, standings.production
    weight_sets = [standing.weight_set for standing in chosen] + ([production] if production else [])
    tune, test = measure(weight_sets, "tune"), measure(weight_sets, "test")
    results = [
        Result(
            s.combination,
            s.weight_set,
            s.score,
            test[n].mean(metric),
            s.searched.n_trials,
            s.searched.optuna_study,
            tune[n],
            test[n],
        )
        for n, s in enumerate(chosen)
    ]
    if production is None:
        return results, None
    scores = tune[-1].mean(metric), test[-1].mean(metric)
    return results, Result(production.support, production, *scores, 0, None, tune[-1], test[-1])


def size_curves(standings: Standings, chosen: Sequence[Standing]) -> dict[str, dict[OptionValue, float]]:
    """Each kNN factor alone: its best tuning score at each neighbourhood size."""
    curves = {}
    for standing in sorted(chosen, key=lambda standing: standing.combination):
        name, *others = standing.combination
        factor = standings.factors[name]
        if others or "neighbors" not in factor.lists:
            continue
        trials = sorted(standings.ledger.trials(standing.searched.study_id), key=lambda trial: trial.score)
        best = {trial.weight_set.options[name]["neighbors"]: trial.score for trial in trials}
        curves[name] = {size: best[size] for size in factor.lists["neighbors"] if size in best}
    return curves
