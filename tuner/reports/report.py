"""The best weight set of each combination, and whether blending gained anything."""

from dataclasses import asdict, dataclass, field
from typing import Any

from factors.factor import OptionValue
from tuner.evaluation.measuring import Ranks
from tuner.reports.intervals import NO_GAIN, Interval
from tuner.spec.metric import Metric
from tuner.spec.weights import Combination, WeightSet

REPORT_FORMAT = 1


@dataclass(frozen=True)
class Result:
    """A weight set, chosen on the tuning users and measured on the test users."""

    factors: Combination
    weight_set: WeightSet
    tune: float
    test: float
    trials: int
    optuna_study: str | None
    tune_ranks: Ranks = field(repr=False, compare=False)
    test_ranks: Ranks = field(repr=False, compare=False)

    @property
    def label(self) -> str:
        return " + ".join(self.factors)

    @property
    def repeats_a_subset(self) -> bool:
        """Whether one of its factors has no weight."""
        return self.weight_set.support != self.factors

    def as_json(self) -> dict[str, Any]:
        scores = {"tune": self.tune, "test": self.test, "trials": self.trials}
        return {
            "factors": list(self.factors),
            **self.weight_set.as_json(),
            **scores,
            "optuna_study": self.optuna_study,
        }


@dataclass(frozen=True)
class Report:
    study: str
    metric: Metric
    combinations: list[Result]  # best first, by the tuning users
    production: Result | None
    curves: dict[str, dict[OptionValue, float]]  # each kNN factor alone: the tuning score of each size
    finished: bool
    warnings: list[str]
    data: dict[str, Any]  # the counts of what was read and left out

    @property
    def best(self) -> Result:
        return self.combinations[0]

    @property
    def baseline(self) -> Result:
        """The best single factor."""
        return next(result for result in self.combinations if len(result.factors) == 1)

    @property
    def gain(self) -> Interval:
        return self.test_difference(self.best, self.baseline)

    @property
    def simplest(self) -> Result:
        """Of the combinations that the tuning users can't tell from the best, the one with fewest factors."""
        by_size = sorted(self.combinations, key=lambda result: len(result.factors))
        return next(r for r in by_size if self.difference(self.best.tune_ranks, r.tune_ranks).low <= 0)

    def difference(self, ranks: Ranks, other: Ranks) -> Interval:
        """Paired by user."""
        return Interval.of(ranks.user_scores(self.metric) - other.user_scores(self.metric))

    def test_difference(self, result: Result, other: Result) -> Interval:
        return NO_GAIN if result is other else self.difference(result.test_ranks, other.test_ranks)

    def verdict(self) -> list[str]:
        """Plain sentences. The first is the verdict itself."""
        best, baseline, gain = self.best, self.baseline, self.gain
        if best is baseline:
            lines = [
                f"No gain was measurable, so {baseline.label} will do alone. "
                "Nothing that was tried beat it on the tuning users."
            ]
        elif gain.low > 0:
            lines = [
                f"{best.label} beats the best single factor, {baseline.label}: {self._against(baseline)}."
            ]
        else:
            lines = [
                f"No gain was measurable, so {baseline.label} will do alone. "
                f"The best blend, {best.label}, against it: {self._against(baseline)}."
            ]
        if gain.low > 0 and (simplest := self.simplest) is not best:
            lines.append(f"The tuning users can't tell it from {simplest.label}, which has fewer factors.")
        if self.production:
            difference = self.test_difference(best, self.production)
            outcome = (
                "beats" if difference.low > 0 else "loses to" if difference.high < 0 else "can't be told from"
            )
            lines.append(
                f"The best weight set {outcome} the one in production: {self._against(self.production)}."
            )
        if not self.finished:
            lines.append("The search is not finished, so this may change. `tuner run` continues it.")
        return lines + self.warnings

    def as_json(self) -> dict[str, Any]:
        production = self.production and self.production.as_json() | {
            "gain": asdict(self.test_difference(self.best, self.production))
        }
        return {
            "format": REPORT_FORMAT,
            "study": self.study,
            "metric": str(self.metric),
            "trials": sum(result.trials for result in self.combinations),
            "finished": self.finished,
            "combinations": [result.as_json() for result in self.combinations],
            "best": self.best.as_json(),
            "baseline": self.baseline.as_json(),
            "gain": asdict(self.gain),
            "simplest": self.simplest.as_json(),
            "production": production,
            "curves": {
                name: [{"neighbors": size, "tune": score} for size, score in curve.items()]
                for name, curve in self.curves.items()
            },
            "verdict": " ".join(self.verdict()),
            "warnings": self.warnings,
            "data": self.data,
        }

    def _against(self, other: Result) -> str:
        gain = self.test_difference(self.best, other)
        share = f" ({gain.mean / other.test:+.1%})" if other.test else ""
        return (
            f"{gain.mean:+.5f} {self.metric}{share} on {len(other.test_ranks.holdout.users):,} test users, "
            f"95% interval {gain.low:+.5f} to {gain.high:+.5f}"
        )
