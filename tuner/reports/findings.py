"""What a study found, as data: the results, and what follows from them. Every form of the report reads it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from factors.data import Mask
from factors.factor import OptionValue
from factors.folds import Folds
from factors.rules import RuleOptions
from tuner.evaluation.adapting import AdaptiveTuning
from tuner.evaluation.frontier import Tradeoff
from tuner.evaluation.intervals import NO_GAIN, Interval, Sample
from tuner.evaluation.measuring import Ranks
from tuner.evaluation.newcomers import Fallback
from tuner.reports.precision import decimals_for
from tuner.reports.refitting import StaleScore, WindowScore, stale_scores, window_scores
from tuner.reports.verdict import (
    NEGLIGIBLE,
    Judgement,
    Outcome,
    beats,
    judge_blend,
    judge_single,
    leads_in_tuning,
    leanest,
)
from tuner.spec.metric import Metric
from tuner.spec.tradeoff import TRADEOFF, TradeoffOptions
from tuner.spec.weights import Combination, WeightSet

ADAPTIVE_LABEL = "the adaptive blend"


def blend_name(factors: Iterable[str], *, is_adaptive: bool) -> str:
    """What every command and page calls a blend, given all the factors whose scores it needs."""
    names = " + ".join(sorted(factors))
    return f"{ADAPTIVE_LABEL} of {names}" if is_adaptive else names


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
    tradeoff: TradeoffOptions | None = None  # the one that it makes

    @property
    def label(self) -> str:
        if self.tradeoff and self.weight_set.adaptive:
            return f"{ADAPTIVE_LABEL} + {TRADEOFF}"
        return ADAPTIVE_LABEL if self.weight_set.adaptive else " + ".join(self.factors)

    @property
    def name(self) -> str:
        """Unlike `label`, it lists an adaptive blend's factors, and leaves out any that are not used."""
        return blend_name(self.weight_set.used, is_adaptive=bool(self.weight_set.adaptive))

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
            **({TRADEOFF: self.tradeoff.model_dump()} if self.tradeoff else {}),
        }

    def as_exported(self) -> dict[str, Any]:
        return self.as_json() | ({"new_users": self.new_users.as_json()} if self.new_users else {})


@dataclass(frozen=True)
class Curve:
    """A factor alone: its best tuning score at each value of the option that sizes it."""

    option: str
    scores: dict[OptionValue, float]


@dataclass(frozen=True)
class Segment:
    """The recommendation's score on a part of the test."""

    users: int  # how many requests it has
    test: Interval
    baseline: float | None = None  # the best single factor's score on the same part
    gain: Interval | None = None  # over that factor


@dataclass(frozen=True)
class Findings:
    """The results of a study, and the rules that turn them into a recommendation."""

    study: str
    metric: Metric
    combinations: list[Result]  # best first, by the tuning users
    production: Result | None
    curves: dict[str, Curve]  # for each factor with a list of sizes
    finished: bool
    warnings: list[str]
    data: dict[str, Any]  # the counts of what was read and left out
    commands: dict[str, str]  # what to run next, by purpose
    folds: Folds = field(repr=False, compare=False)
    fallback: Fallback | None = None  # for new users
    predicts_repeats: bool = False
    rules: RuleOptions | None = None  # The test scores are with them, and the tuning scores without.
    suspects_leak: bool = False  # whether a factor in the search seems to have seen the held-out items
    adaptive: Result | None = None
    tradeoff: Tradeoff | None = None
    traded: Result | None = None  # the trade-off's chosen point, unless that is `untraded` itself
    stale_ranks: Ranks | None = field(default=None, repr=False, compare=False)  # of `recommended`
    adaptive_tuning: AdaptiveTuning | None = field(default=None, repr=False, compare=False)

    @property
    def noun(self) -> str:
        """What one request is called, such as "user" or "list"."""
        return self.folds.noun

    @property
    def best(self) -> Result:
        """The winner on the tuning users."""
        return self.combinations[0]

    @cached_property
    def plain_winner(self) -> Result:
        """`best`, or a blend of fewer factors that tunes almost as well. The adaptive blend reorders it."""
        results = self.combinations
        return results[
            leanest([result.weight_set for result in results], [result.tune for result in results])
        ]

    @property
    def results(self) -> list[Result]:
        """Each combination's best, the adaptive blend, kept weights in production, and the trade-off."""
        kept = self.production if self.keeps_production else None
        return [*self.combinations, *filter(None, [self.adaptive, kept, self.traded])]

    @cached_property
    def prefers_adaptive(self) -> bool:
        """Whether cross-validation on the tuning requests prefers it to `plain_winner`.

        The plain winner's score is flattered by the search. So where a fit has held up on windows that it
        didn't see, it is enough that its score is not significantly lower.
        """
        tuning = self.adaptive_tuning
        if tuning is None:
            return False
        adaptive, plain = (ranks.sample(self.metric) for ranks in (tuning.ranks, tuning.plain_ranks))
        if tuning.holds_across_windows and (adaptive - plain).interval.high >= 0:
            return True
        return leads_in_tuning(adaptive, plain)

    @cached_property
    def winner(self) -> Result:
        """What the verdict is about. The test users can reject the adaptive blend, but never choose it."""
        if self.adaptive and self.prefers_adaptive and not self.beats(self.plain_winner, self.adaptive):
            return self.adaptive
        return self.plain_winner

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
            return judge_single(self.baseline.tune_ranks.sample(self.metric), baseline)
        return judge_blend(self._test_scores(self.winner), baseline, others)

    @property
    def outcome(self) -> Outcome:
        """One of "gain", "no-gain" and "inconclusive": whether blending beats every single factor."""
        return self.judgement.outcome

    @property
    def recommended(self) -> Result:
        """What to ship: `untraded`, with the study's trade-off if it makes one."""
        return self.traded or self.untraded

    @property
    def untraded(self) -> Result:
        """What to ship for accuracy alone: `challenger`, unless the weights in production are as good."""
        return self.production if self.production and self.keeps_production else self.challenger

    @property
    def challenger(self) -> Result:
        """The search's choice: the best single factor if that will do, and otherwise the best on tuning."""
        return self.baseline if self.outcome == "no-gain" else self.winner

    @cached_property
    def keeps_production(self) -> bool:
        """Whether tuning can't tell `challenger` from the weights in production, nor the test prefers it.

        The best of a search sits on a peak of noise, so its lead must also be more than negligible.
        """
        ours, theirs = self.challenger, self.production
        if theirs is None:
            return False
        noise = self.difference(ours.tune_ranks, theirs.tune_ranks).margin
        is_told_apart = ours.tune - theirs.tune > max(noise, NEGLIGIBLE * theirs.tune)
        return not is_told_apart and not self.beats(ours, theirs)

    @property
    def trials(self) -> int:
        return sum(result.trials for result in self.combinations)

    @property
    def gain(self) -> Interval:
        """`best` minus `baseline` on the test users: its `mean`, and the 95% interval `low` to `high`."""
        return self.test_difference(self.best, self.baseline)

    @property
    def winner_gain(self) -> Interval:
        """`winner` minus `baseline` on the test users. This is the gain that `outcome` is about."""
        return self.test_difference(self.winner, self.baseline)

    @property
    def can_advise_on_factors(self) -> bool:
        """A factor may only seem useless if its blends are yet to be searched, or beside one that leaks."""
        return self.finished and not self.suspects_leak

    @property
    def unused_factors(self) -> list[str]:
        """Those that the recommendation needs neither for known users nor for new ones."""
        needed = {*self.recommended.weight_set.used, *self.factors_for_new_users}
        return sorted({single.label for single in self.singles} - needed)

    @property
    def factors_for_new_users(self) -> Combination:
        return self.fallback.weight_set.used if self.fallback else ()

    @cached_property
    def decimals(self) -> int:
        """How many decimals of a score the recommendation's interval supports."""
        return decimals_for([self._test_scores(self.recommended).interval])

    @property
    def simplest(self) -> Result:
        """Of the combinations that the tuning users can't tell from the best, the one with fewest factors."""
        by_size = sorted(self.combinations, key=lambda result: len(result.factors))
        return next(r for r in by_size if self.difference(self.best.tune_ranks, r.tune_ranks).low <= 0)

    @cached_property
    def segments(self) -> dict[str, Segment]:
        """Test scores beside the headline: of new users, and of re-clicks, repeats and new items apart."""
        parts: dict[str, Mask] = {}
        folds = self.folds.test
        if self.predicts_repeats and folds[0].requests.is_live:
            reclicks = np.concatenate([fold.reclicks() for fold in folds])
            parts |= {"reclicks": reclicks, "without_reclicks": ~reclicks} if reclicks.any() else {}
        if self.predicts_repeats:
            repeats = np.concatenate([fold.repeats() for fold in folds])
            parts |= {"repeat_items": repeats, "new_items": ~repeats} if repeats.any() else {}
        segments = {}
        for name, kept in parts.items():
            if kept.any():
                ours, single = (
                    r.test_ranks.only(kept).sample(self.metric) for r in (self.recommended, self.baseline)
                )
                segments[name] = Segment(len(ours), ours.interval, single.mean, (ours - single).interval)
        if self.fallback and self.fallback.test_ranks:
            scores = self.fallback.test_ranks.sample(self.metric)
            segments["new_users"] = Segment(len(scores), scores.interval)
        return segments

    @cached_property
    def windows(self) -> list[WindowScore]:
        """The recommendation's score in each test window. It is empty unless the split is by time."""
        return window_scores(
            self.folds, self._test_scores(self.recommended), self._test_scores(self.baseline)
        )

    @cached_property
    def staleness(self) -> list[StaleScore]:
        """The recommendation's test score with older and older fits. Only the forward split has any."""
        if self.stale_ranks is None:
            return []
        return stale_scores(
            self.folds, self._test_scores(self.recommended), self.stale_ranks.sample(self.metric)
        )

    def difference(self, ranks: Ranks, other: Ranks) -> Interval:
        """The first score less the second, paired by request."""
        return (ranks.sample(self.metric) - other.sample(self.metric)).interval

    def test_difference(self, result: Result, other: Result) -> Interval:
        return NO_GAIN if result is other else self.difference(result.test_ranks, other.test_ranks)

    def beats(self, result: Result, other: Result) -> bool:
        """On the test users, by the verdict's rule."""
        return beats(self._test_scores(result), self._test_scores(other))

    def _test_scores(self, result: Result) -> Sample:
        return result.test_ranks.sample(self.metric)
