"""What the database holds about a combination."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from tuner.spec.weights import Combination, WeightSet


@dataclass(frozen=True)
class Trial:
    """Identified by its run and index, never by its Optuna number."""

    run: int
    index: int
    weight_set: WeightSet
    score: float
    began: datetime | None = None
    ended: datetime | None = None


@dataclass(frozen=True)
class Start:
    """A weight set to try first. A subset's best brings its score, which holds since blends are exact."""

    weight_set: WeightSet
    score: float | None = None


@dataclass(frozen=True)
class Run:
    """Takes a combination from `first` trials to `until`, or to fewer if it runs out of points."""

    number: int
    first: int
    until: int
    starts: tuple[Start, ...]
    stored: int = 0  # committed with each batch, which makes it the batch's key
    reached: int = 0  # the budget up to which the run has done all that it can

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "starts": [start.weight_set.as_json() | {"score": start.score} for start in self.starts]
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Run":
        starts = tuple(Start(WeightSet(s["weights"], s["options"]), s["score"]) for s in record["starts"])
        return replace(cls(**record), starts=starts)


@dataclass(frozen=True)
class CombinationRecord:
    """A combination's Optuna study."""

    study_id: int
    optuna_study: str
    context: str  # the fingerprint of all but the factors
    factors: dict[str, str]  # each one's fingerprint
    latest: Run | None

    @property
    def combination(self) -> Combination:
        return tuple(sorted(self.factors))

    @property
    def n_trials(self) -> int:
        return self.latest.first + self.latest.stored if self.latest else 0

    def has_spent(self, budget: int) -> bool:
        return self.latest is not None and max(self.latest.reached, self.n_trials) >= budget
