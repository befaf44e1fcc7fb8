"""The recommendation's score in each test window, and with fits that have aged."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from factors.durations import rounded_duration
from factors.events.moments import as_date
from factors.folds import Folds
from tuner.evaluation.intervals import Interval, Sample

HARMLESS_LOSS = 0.03  # of the score
ALIKE_AGES = 3  # In a log without holes, the ages of one lag's fits differ by this factor at most.


@dataclass(frozen=True)
class WindowScore:
    start: str
    requests: int
    test: float
    baseline: float  # the best single factor's score


@dataclass(frozen=True)
class StaleScore:
    """A sample of the test requests, answered from fits that were made for earlier windows."""

    age: str  # the mean age of those fits when a request's window begins
    seconds: float  # the same, as a number
    requests: int
    test: float
    fresh: float  # the score of the same requests with their own windows' fits
    change: Interval  # `test` less `fresh`

    @property
    def loss(self) -> float:
        """As a share of the fresh score."""
        return 1 - self.test / self.fresh if self.fresh else 0.0

    @property
    def is_harmful(self) -> bool:
        return self.change.high < 0 and self.loss > HARMLESS_LOSS


def window_scores(folds: Folds, recommended: Sample, baseline: Sample) -> list[WindowScore]:
    """The samples are of all the test requests."""
    windows = np.arange(len(folds.test)).repeat([len(fold.requests) for fold in folds.test])
    scores = []
    for n, fold in enumerate(folds.test):
        if fold.start is not None:
            means = recommended[windows == n].mean, baseline[windows == n].mean
            scores.append(WindowScore(as_date(fold.start), len(fold.requests), *means))
    return scores


def stale_scores(folds: Folds, test: Sample, stale: Sample) -> list[StaleScore]:
    """One for each lag, the youngest first. The samples are of all the test and all the stale requests.

    A lag counts windows, so a fit from before a hole in the log is far older than the others of its lag. Such
    requests are left out, since a mean of unlike ages would describe none of them.
    """
    sizes = [len(fold.requests) for fold in folds.stale]
    lags, ages = (np.repeat([getattr(fold, name) for fold in folds.stale], sizes) for name in ("lag", "age"))
    fresh = test[np.concatenate([fold.test_requests for fold in folds.stale])]
    scores = []
    for lag in np.unique(lags):
        usual_age = np.quantile(ages[lags == lag], 0.5, method="lower")
        own = (lags == lag) & (usual_age <= ALIKE_AGES * ages) & (ages <= ALIKE_AGES * usual_age)
        age = float(ages[own].mean())
        change = replace(fresh[own], values=stale.values[own]) - fresh[own]
        scores.append(
            StaleScore(
                rounded_duration(age), age, len(change), stale[own].mean, fresh[own].mean, change.interval
            )
        )
    return sorted(scores, key=lambda score: score.seconds)


def refitting_in_words(window: str, scores: list[StaleScore]) -> str:
    """Says how often to refit, and what waiting longer costs."""
    harmful = [score for score in scores if score.is_harmful]
    if not harmful:
        oldest = scores[-1]
        return (
            f"The scores are for a model that is refitted every {window}. Waiting longer shows no clear "
            f"loss: a fit that is {oldest.age} old changes the score by {-oldest.loss:+.0%}."
        )
    first, last = harmful[0], harmful[-1]
    costs = f"A fit that is {first.age} old scores {first.loss:.0%} less"
    if last is not first:
        costs += f", and one that is {last.age} old {last.loss:.0%} less"
    # A loss that is large but not significant is no ground for waiting.
    safe = list(takewhile(lambda score: score.loss <= HARMLESS_LOSS, scores))
    return f"Refit every {window}{f', or at least every {safe[-1].age}' if safe else ''}. {costs}."
