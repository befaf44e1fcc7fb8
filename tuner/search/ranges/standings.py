"""What the database says about a study's ranges: the values that were tried, and the few that are kept."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from factors.fingerprint import fingerprint
from factors.folds import Folds
from tuner.search.ranges.judging import is_failed_fit
from tuner.search.ranges.proposals import Ranges, places_of, possible_fits, values_at
from tuner.search.standings import tuning_context
from tuner.spec.study_file import SHORTLIST, StudyFile
from tuner.spec.weights import Choices
from tuner.store.keyed import KeyedFactor, KeyedFactors, key_factors
from tuner.trials.ledger import Ledger
from tuner.trials.records import CombinationRecord, Pilot, RangeTrial

STARTING_PLACES = (0.5, 0.25, 0.75, 0.0, 1.0)  # A search starts at the first of these that can be fitted.
LEAST_DISTANCE = 0.1  # of a range; a runner-up that is closer to a kept value would add nothing to the list


@dataclass(frozen=True)
class RangeSearch:
    """The search of one factor's ranges, as far as it has come."""

    factor: str
    ranges: Ranges
    budget: int
    record: CombinationRecord | None = None  # its Optuna study, once it has begun
    pilot: Pilot | None = None
    trials: Sequence[RangeTrial] = ()

    @property
    def is_finished(self) -> bool:
        return len(self.trials) >= self.budget

    @property
    def failures(self) -> list[RangeTrial]:
        return [trial for trial in self.trials if trial.error]

    def kept(self) -> list[RangeTrial]:
        """The best value in the blend, the best alone, and runners-up that differ enough from those.

        The best alone is what the verdict holds the blend against.
        """
        fitted = [trial for trial in self.trials if not trial.error]
        if not fitted:
            return []
        ranked = sorted(fitted, key=lambda trial: (trial.score, trial.alone), reverse=True)
        best_alone = max(ranked, key=lambda trial: trial.alone or 0.0)
        kept = [ranked[0]] if best_alone is ranked[0] else [ranked[0], best_alone]
        for trial in ranked:
            if len(kept) < SHORTLIST and all(self._distance(trial, k) >= LEAST_DISTANCE for k in kept):
                kept.append(trial)
        return kept

    def kept_in_words(self) -> str:
        return "; ".join(values_in_words(trial.values) for trial in self.kept())

    def as_json(self) -> dict[str, Any]:
        kept, unfinished = self.kept(), "started" if self.trials else "waiting"
        return {
            "factor": self.factor,
            "ranges": {name: of_option.as_table() for name, of_option in self.ranges.items()},
            "state": "finished" if self.is_finished else unfinished,
            "fits": len(self.trials),
            "failed": [{"options": trial.values, "error": trial.error} for trial in self.failures],
            "kept": [trial.values for trial in kept],
            "tune": kept[0].score if kept else None,
            "optuna_study": self.record.optuna_study if self.record else None,
        }

    def warning(self) -> str | None:
        if not self.failures:
            return None
        first = self.failures[0]
        return (
            f'{len(self.failures)} of the {len(self.trials)} fits of "{self.factor}" failed, and the search '
            f"went on without them. The first had {values_in_words(first.values)}: {first.error}"
        )

    def _distance(self, one: RangeTrial, other: RangeTrial) -> float:
        places = zip(places_of(self.ranges, one.values), places_of(self.ranges, other.values), strict=True)
        return max(abs(a - b) for a, b in places)


class RangeStandings:
    """Finds the searches of a study's ranges, and gives the study with lists in their place.

    A study without ranges passes through it unchanged, and the database is not read.
    """

    def __init__(self, file: StudyFile, folds: Folds, ledger: Ledger) -> None:
        self.file, self.ledger, self._folds = file, ledger, folds
        self.names = [name for name, factor in file.factors.items() if factor.ranges]
        self._keyed: dict[str, KeyedFactor] = {}

    def search_of(self, name: str) -> RangeSearch:
        """A stored search holds for as long as the study still has every factor as its pilot had it."""
        ranges = self.file.factors[name].ranges
        budget = possible_fits(ranges, self.file.search.fits)
        records = [r for r in self.ledger.in_use(self.file.name) if r.factors == self._identity(name)]
        for record in sorted(records, key=lambda record: record.study_id):
            stored = self.ledger.recall(record.study_id, "pilot")
            if stored and self._holds(pilot := Pilot(**stored)):
                trials = self.ledger.range_trials(record.study_id)[:budget]
                return RangeSearch(name, ranges, budget, record, pilot, trials)
        return RangeSearch(name, ranges, budget)

    def searches(self, left_out: Collection[str] = ()) -> list[RangeSearch]:
        return [self.search_of(name) for name in self.names if name not in left_out]

    def begin(self, name: str, pilot: Pilot) -> None:
        """Creates the Optuna study of a factor's ranges."""
        metric, stored = str(self.file.tuned_metric), vars(pilot)
        record = self.ledger.open(self.file.name, metric, fingerprint(stored), self._identity(name))
        self.ledger.remember(record.study_id, "pilot", stored)

    def with_lists(self) -> tuple[StudyFile, KeyedFactors]:
        """The study with the best values so far in place of its ranges, and its factors."""
        kept = {
            search.factor: [trial.values for trial in search.kept()] or [self.start_of(search.factor)]
            for search in self.searches()
        }
        file = self.file.with_shortlists(kept)
        keyed = self._unranged | key_factors({name: file.factors[name] for name in kept}, self._folds)
        return file, {name: keyed[name] for name in file.factors}

    def at_start(self) -> KeyedFactors:
        """All the factors, with one value from each range."""
        return {name: self.keyed(name, self.start_of(name)) for name in self.file.factors}

    def start_of(self, name: str, attempt: Callable[[KeyedFactor], object] | None = None) -> Choices:
        """The middle of a factor's ranges, or other values if keying it or the `attempt` fails there."""
        ranges, errors = self.file.factors[name].ranges, []
        for place in STARTING_PLACES if ranges else STARTING_PLACES[:1]:
            values = values_at(ranges, [place] * len(ranges))
            try:
                keyed = self.keyed(name, values)
                if attempt:
                    attempt(keyed)
                return values
            except Exception as error:
                if not is_failed_fit(error):
                    raise
                errors.append(error)
        raise errors[0]

    def keyed(self, name: str, values: Choices) -> KeyedFactor:
        """A factor with these values from its ranges, and with its other lists."""
        factor = self.file.factors[name]
        if not factor.ranges:
            return self._unranged[name]
        single = {option: values[option] for option in factor.ranges}
        if (key := fingerprint(name, single)) not in self._keyed:
            self._keyed[key] = key_factors({name: factor.with_options(single)}, self._folds)[name]
        return self._keyed[key]

    def column(self, name: str, choices: Choices) -> KeyedFactor:
        """A factor with one value for each of its options."""
        return self.keyed(name, choices).narrowed(choices)

    @cached_property
    def _unranged(self) -> KeyedFactors:
        factors = {name: factor for name, factor in self.file.factors.items() if not factor.ranges}
        return key_factors(factors, self._folds)

    @cached_property
    def _context(self) -> str:
        return tuning_context(self.file, self._folds)

    def _identity(self, name: str) -> dict[str, str]:
        """The ledger keeps it like a combination of one factor, under a name that no factor can have."""
        tables = {option: r.as_table() for option, r in self.file.factors[name].ranges.items()}
        return {f"ranges of {name}": fingerprint(self._context, tables, list(self.file.factors))}

    def _holds(self, pilot: Pilot) -> bool:
        try:
            return all(
                self.column(name, pilot.options[name]).fingerprint == stored
                for name, stored in pilot.fingerprints.items()
            )
        except Exception as error:  # The factor no longer has those options, or can't be fitted with them.
            if not is_failed_fit(error):
                raise
            return False


def values_in_words(values: Choices) -> str:
    return ", ".join(f"{option} = {value}" for option, value in values.items())
