"""The records that the database holds about the search of one combination of factors, or of ranges."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from tuner.spec.weights import Choices, Combination, WeightSet

INHERITED = -1  # This is the run of the trials that a combination took over when one of its lists grew.


@dataclass(frozen=True)
class Trial:
    """A weight set and its tuning score. Its run and index identify it, and its Optuna number does not."""

    run: int
    index: int
    weight_set: WeightSet
    score: float
    began: datetime | None = None
    ended: datetime | None = None


@dataclass(frozen=True)
class Start:
    """A weight set to try first. The best one of a subset of the factors comes with its known score."""

    weight_set: WeightSet
    score: float | None = None


@dataclass(frozen=True)
class Run:
    """One search, which takes a combination from `first` trials to `until`.

    It ends sooner if there are no more weight sets to try. A larger budget later starts another run.
    """

    number: int
    first: int
    until: int
    starts: tuple[Start, ...]
    stored: int = 0  # This count is committed with each batch, so a repeated batch is recognised.
    reached: int = 0  # The run has done all that it can for any budget up to this one.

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
    """The Optuna study that holds a combination's trials, and the latest run in it."""

    study_id: int
    optuna_study: str
    context: str  # This is the fingerprint of everything that decides a score, except the factors.
    factors: dict[str, str]  # Each factor's name maps to its fingerprint.
    latest: Run | None
    n_inherited: int = 0
    # Until they are taken over, such trials are read in the earlier Optuna study. They then lack the options
    # that had only one value there, which are these.
    unlisted: dict[str, Choices] = field(default_factory=dict)

    @property
    def combination(self) -> Combination:
        return tuple(sorted(self.factors))

    @property
    def n_trials(self) -> int:
        return self.n_inherited + self.n_spent

    @property
    def n_spent(self) -> int:
        """The trials that count against the budget."""
        return self.latest.first + self.latest.stored if self.latest else 0

    def has_spent(self, budget: int) -> bool:
        return self.latest is not None and max(self.latest.reached, self.n_spent) >= budget


@dataclass(frozen=True)
class Pilot:
    """The blend in which the values from a factor's ranges are judged."""

    weights: dict[str, float]  # The most useful factor comes first.
    options: dict[str, Choices]  # Every option that can be searched has a value here.
    fingerprints: dict[str, str]  # Each is that of a factor with only those values.


@dataclass(frozen=True)
class RangeTrial:
    """A value from each of a factor's ranges, with its tuning scores or the reason why its fit failed."""

    values: Choices
    score: float | None = None  # This is the best blend's that has the factor with these values.
    alone: float | None = None
    weights: dict[str, float] = field(default_factory=dict)  # These are that blend's.
    error: str | None = None
    began: datetime | None = None
    ended: datetime | None = None
