"""The best weight set of each combination, and whether blending gained anything."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from factors.factor import OptionValue
from tuner.evaluation.adapting import Adapted
from tuner.evaluation.measuring import Ranks
from tuner.evaluation.newcomers import Fallback
from tuner.ranking.blend import Floats
from tuner.reports.intervals import NO_GAIN, Interval
from tuner.reports.segments import Segment, new_user_segment, repeat_segments
from tuner.reports.sentences import findings_in_words
from tuner.reports.verdict import Judgement, Outcome, beats, judge_blend, judge_single, leads_in_tuning
from tuner.spec.metric import Metric
from tuner.spec.weights import Combination, WeightSet

REPORT_FORMAT = 1
ADAPTIVE_LABEL = "the adaptive blend"


@dataclass(frozen=True)
class Result:
    """A weight set, chosen on the tuning users and measured on the test users.

    Attributes:
        factors: The names of its combination's factors.
        weight_set: Its `weights`, and its `options` from the searched lists.
        tune: Its score on the tuning users, which the search flatters. The adaptive blend's is
            cross-validated.
        test: Its score on the test users.
        trials: How many were spent on its combination.
    """

    factors: Combination
    weight_set: WeightSet
    tune: float
    test: float
    trials: int
    optuna_study: str | None
    tune_ranks: Ranks = field(repr=False, compare=False)
    test_ranks: Ranks = field(repr=False, compare=False)
    new_users: WeightSet | None = None  # what users with no history get instead

    @property
    def label(self) -> str:
        return ADAPTIVE_LABEL if self.weight_set.adaptive else " + ".join(self.factors)

    @property
    def repeats_a_subset(self) -> bool:
        """Whether one of its factors is not used."""
        return self.weight_set.used != self.factors

    def as_json(self) -> dict[str, Any]:
        scores = {"tune": self.tune, "test": self.test, "trials": self.trials}
        return {
            "factors": list(self.factors),
            **self.weight_set.as_json(),
            **scores,
            "optuna_study": self.optuna_study,
        }

    def as_exported(self) -> dict[str, Any]:
        return self.as_json() | ({"new_users": self.new_users.as_json()} if self.new_users else {})


@dataclass(frozen=True)
class Curve:
    """A factor alone: its best tuning score at each value of the option that sizes it."""

    option: str
    scores: dict[OptionValue, float]


@dataclass(frozen=True)
class Report:
    """What `Study.run` found. Start with `verdict()` and `recommended`. It shows itself in a notebook.

    Attributes:
        combinations: Each combination's best `Result`, best first by the tuning users.
        adaptive: The `Result` of the adaptive blend, which reorders the best items of `best`. None if it is
            turned off, the search is not finished, or the tuning users are too few.
        production: The `Result` of the study's [production] weights, if it has any.
        finished: Whether the search has spent its budget.
        warnings: What makes the scores doubtful, such as a model that saw the held-out items.
        data: The counts of what was read and left out.

    Example:
        >>> report.outcome
        'inconclusive'
        >>> report.to_frame().loc[0, "test"].item() == report.best.test
        True
    """

    study: str
    metric: Metric
    combinations: list[Result]  # best first, by the tuning users
    production: Result | None
    curves: dict[str, Curve]  # for each factor with a list of sizes
    finished: bool
    warnings: list[str]
    data: dict[str, Any]  # the counts of what was read and left out
    commands: dict[str, str]  # what to run next, by purpose
    fallback: Fallback | None = None  # for new users
    predicts_repeats: bool = False
    noun: str = "user"  # or "list", in a study of candidates
    adaptive: Result | None = None
    adapted: Adapted | None = field(default=None, repr=False, compare=False)  # more about its fit

    @property
    def of_lists(self) -> bool:
        return self.noun == "list"

    @property
    def best(self) -> Result:
        """The winner on the tuning users."""
        return self.combinations[0]

    @property
    def results(self) -> list[Result]:
        """Each combination's best, and then the adaptive blend."""
        return [*self.combinations, *filter(None, [self.adaptive])]

    @cached_property
    def prefers_adaptive(self) -> bool:
        """Whether cross-validation on the tuning users puts it above `best`, by more than noise."""
        if self.adapted is None:
            return False
        both = self.adapted.tune_ranks, self.adapted.plain_ranks
        return leads_in_tuning(*(ranks.user_scores(self.metric) for ranks in both))

    @cached_property
    def winner(self) -> Result:
        """What the verdict is about. The test users can reject the adaptive blend, but never choose it."""
        if self.adaptive and self.prefers_adaptive and not self.beats(self.best, self.adaptive):
            return self.adaptive
        return self.best

    @property
    def baseline(self) -> Result:
        """The best single factor."""
        return self.singles[0]

    @property
    def singles(self) -> list[Result]:
        """Each factor alone, with its own best options."""
        return [result for result in self.combinations if len(result.factors) == 1]

    @cached_property
    def judgement(self) -> Judgement:
        baseline, *others = map(self._test_scores, self.singles)
        if self.winner is self.baseline:
            return judge_single(self.baseline.tune_ranks.user_scores(self.metric), baseline)
        return judge_blend(self._test_scores(self.winner), baseline, others)

    @property
    def outcome(self) -> Outcome:
        """One of "gain", "no-gain" and "inconclusive": whether blending beats every single factor."""
        return self.judgement.outcome

    @property
    def recommended(self) -> Result:
        """What to ship: the best single factor if that will do, and otherwise the best on tuning."""
        return self.baseline if self.outcome == "no-gain" else self.winner

    @property
    def trials(self) -> int:
        return sum(result.trials for result in self.combinations)

    @property
    def gain(self) -> Interval:
        """`best` minus `baseline` on the test users: its `mean`, and the 95% interval `low` to `high`."""
        return self.test_difference(self.best, self.baseline)

    @property
    def simplest(self) -> Result:
        """Of the combinations that the tuning users can't tell from the best, the one with fewest factors."""
        by_size = sorted(self.combinations, key=lambda result: len(result.factors))
        return next(r for r in by_size if self.difference(self.best.tune_ranks, r.tune_ranks).low <= 0)

    @cached_property
    def segments(self) -> dict[str, Segment]:
        """Test scores beside the headline: of "new_users", and of "repeat_items" and "new_items" apart."""
        ranks = self.recommended.test_ranks, self.baseline.test_ranks
        apart = repeat_segments(*ranks, self.metric) if self.predicts_repeats else {}
        return apart | new_user_segment(self.fallback, self.metric)

    def difference(self, ranks: Ranks, other: Ranks) -> Interval:
        """Paired by user."""
        return Interval.of(ranks.user_scores(self.metric) - other.user_scores(self.metric))

    def test_difference(self, result: Result, other: Result) -> Interval:
        return NO_GAIN if result is other else self.difference(result.test_ranks, other.test_ranks)

    def beats(self, result: Result, other: Result) -> bool:
        """On the test users, by the verdict's rule."""
        return beats(self._test_scores(result), self._test_scores(other))

    def verdict(self) -> list[str]:
        """Plain sentences. The first is the verdict itself."""
        return [*findings_in_words(self), *self.warnings]

    def as_json(self) -> dict[str, Any]:
        """What `tuner report --json` prints."""
        production = self.production and self.production.as_json() | {
            "gain": asdict(self.test_difference(self.recommended, self.production))
        }
        return {
            "format": REPORT_FORMAT,
            "study": self.study,
            "metric": str(self.metric),
            "trials": self.trials,
            "finished": self.finished,
            "outcome": self.outcome,
            "users_needed": self.judgement.users_needed,
            "recommended": self.recommended.as_json(),
            "adaptive": self.adaptive_as_json(),
            "combinations": [result.as_json() for result in self.combinations],
            "best": self.best.as_json(),
            "baseline": self.baseline.as_json(),
            "gain": asdict(self.gain),
            "simplest": self.simplest.as_json(),
            "production": production,
            "new_users": self.fallback and self.fallback.weight_set.as_json() | {"tune": self.fallback.tune},
            "segments": {name: asdict(segment) for name, segment in self.segments.items()},
            "curves": {
                name: [{curve.option: size, "tune": score} for size, score in curve.scores.items()]
                for name, curve in self.curves.items()
            },
            "verdict": " ".join(self.verdict()),
            "warnings": self.warnings,
            "data": self.data,
        }

    def adaptive_as_json(self) -> dict[str, Any] | None:
        """Its `gain` is over `best` on the test users, and its `tune_gain` is cross-validated."""
        if not (self.adaptive and self.adapted):
            return None
        return self.adaptive.as_json() | {
            "gain": asdict(self.test_difference(self.adaptive, self.best)),
            "tune_gain": asdict(self.difference(self.adapted.tune_ranks, self.adapted.plain_ranks)),
            "penalty": self.adapted.penalty,
            "shares_by_history": list(map(asdict, self.adapted.says)),
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each of the `results`. pandas must be installed."""
        from tuner.reports.frame import report_frame

        return report_frame(self)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from tuner.reports.html.rendering import render

        return render("notebook.html.jinja", self)

    def _test_scores(self, result: Result) -> Floats:
        return result.test_ranks.user_scores(self.metric)
