"""What the database says about a study: each combination's best trial so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import product

from factors.fingerprint import fingerprint
from factors.folds import Folds
from tuner.search.plan import budget, plan
from tuner.search.run import BATCH_TRIALS
from tuner.spec.space import Axis, Space
from tuner.spec.study_file import StudyFile
from tuner.spec.weights import Choices, Combination, WeightSet
from tuner.store.keyed import KeyedFactor, KeyedFactors, space_of
from tuner.trials.ledger import Ledger
from tuner.trials.records import INHERITED, CombinationRecord, Trial


@dataclass(frozen=True)
class Standing:
    """A weight set of one combination, with its tuning score."""

    searched: CombinationRecord
    weight_set: WeightSet
    score: float

    @property
    def combination(self) -> Combination:
        return self.searched.combination


class Standings:
    """Ranks a study's stored trials. It sees only those that were made with the same data and options.

    A trial still holds when a list has gained values. The combination then gets a new Optuna study, since
    the choices of an Optuna parameter can't change, and that takes over the trials of the earlier one.
    """

    def __init__(self, file: StudyFile, folds: Folds, factors: KeyedFactors, ledger: Ledger) -> None:
        self.file, self.factors, self.ledger = file, factors, ledger
        self.noun = folds.noun  # what reports call one request
        in_use = file.production_weights()
        self.production = in_use.plain.reduced() if in_use else None  # what the search can start from
        self._context = tuning_context(file, folds)
        self._fingerprints = {name: factor.fingerprint for name, factor in factors.items()}
        self._unlisted_cache: dict[tuple[str, str], Choices | None] = {}  # by name and earlier fingerprint

    def searched(self) -> dict[Combination, CombinationRecord]:
        """Returns the record of each combination that has been opened for this data and these options.

        Where its search has not begun, the longest one with shorter lists stands in, as unfinished.
        """
        records = [
            record
            for record in self.ledger.in_use(self.file.name)
            if record.factors.keys() <= self.factors.keys()
            and record.context == self._context_of(record.combination)
        ]
        own = {r.combination: r for r in records if r.factors.items() <= self._fingerprints.items()}
        begun, earlier = {combination for combination, record in own.items() if record.latest}, {}
        for record in sorted(records, key=lambda record: (record.n_trials, record.study_id)):
            if record.latest and record.n_trials and record.combination not in begun:
                found = {name: self._unlisted(name, record) for name in record.factors}
                if None not in found.values():
                    unlisted = {name: choices for name, choices in found.items() if choices}
                    inherited = replace(record, latest=None, n_inherited=record.n_trials, unlisted=unlisted)
                    earlier[record.combination] = inherited
        return own | earlier

    def trials(self, searched: CombinationRecord, *, only_best: bool = False) -> list[Trial]:
        """Returns a combination's trials, each with a choice from every list that the study has now."""
        trials = self.ledger.trials(searched.study_id, only_best=only_best)
        for trial in trials:
            for name, choices in searched.unlisted.items():
                trial.weight_set.options.setdefault(name, {}).update(choices)
        return trials

    def take_over_trials(self, combination: Combination) -> None:
        """Copies the trials from before the combination's lists grew, if any, into its own Optuna study."""
        own = self.open(combination)
        if own.latest or (earlier := self.searched()[combination]).study_id == own.study_id:
            return
        now = datetime.now(UTC)
        trials = [
            Trial(INHERITED, index, trial.weight_set, trial.score, now, now)
            for index, trial in enumerate(self.trials(earlier))
        ]
        for start in range(0, len(trials), BATCH_TRIALS):
            self.ledger.inherit(own.study_id, self.space(combination), trials[start : start + BATCH_TRIALS])

    def open(self, combination: Combination) -> CombinationRecord:
        """Returns the combination's record, and creates its Optuna study if there is none."""
        factors = {name: self._fingerprints[name] for name in combination}
        metric = str(self.file.tuned_metric)
        return self.ledger.open(self.file.name, metric, self._context_of(combination), factors)

    def own_best(self, searched: CombinationRecord) -> Standing:
        """Returns the best of the combination's own trials, whatever its subsets reached."""
        trials = self.trials(searched, only_best=True)
        return self.best_of(Standing(searched, trial.weight_set, trial.score) for trial in trials)

    def own_bests(self) -> list[Standing]:
        return [self.own_best(searched) for searched in self.searched().values() if searched.n_trials]

    def finished(self, own_bests: Iterable[Standing]) -> dict[Combination, float]:
        """Returns the best own score of each combination that has spent its budget."""
        return {s.combination: s.score for s in own_bests if s.searched.has_spent(self.budget(s.combination))}

    def is_finished(self, own_bests: Iterable[Standing]) -> bool:
        finished = self.finished(own_bests)
        return not plan(self.file, finished).ready(finished)

    def ranked(self, own_bests: list[Standing] | None = None) -> list[Standing]:
        """Lists the combinations, best first.

        A combination can set weights to 0, so it scores at least as much as any of its subsets.
        """
        own, standings = self.own_bests() if own_bests is None else own_bests, []
        for standing in own:
            best = self.best_of([standing, *subsets_of(standing.combination, own)])
            widened = self.widened(best.weight_set, standing.combination, own)
            standings.append(Standing(standing.searched, widened, best.score))
        return sorted(standings, key=lambda s: (-s.score, len(s.combination), self._order(s), s.combination))

    def top(self, combination: Combination, count: int) -> list[Standing]:
        """Lists the best distinct weight sets of one combination, best first."""
        found = [standing for standing in self.ranked() if standing.combination == combination]
        for searched in [standing.searched for standing in found]:
            trials = self.trials(searched)
            found += sorted((Standing(searched, t.weight_set, t.score) for t in trials), key=self._order)
        distinct: dict[str, Standing] = {}
        for standing in found:
            distinct.setdefault(repr(standing.weight_set.reduced()), standing)
        return list(distinct.values())[:count]

    def best_of(self, standings: Iterable[Standing]) -> Standing:
        """Picks the highest score. Ties go to fewer factors, then fewer neighbours, then the first given."""
        return min(standings, key=self._order)

    def widened(
        self, weight_set: WeightSet, combination: Combination, known: Iterable[Standing]
    ) -> WeightSet:
        """Extends a subset's weight set to the whole combination.

        The added factors weigh 0, and get the options with which they did best alone.
        """
        options = self.space(combination).even().options
        for standing in known:
            if len(standing.combination) == 1 and standing.combination[0] in combination:
                options |= standing.weight_set.options
        weights = {name: weight_set.weights.get(name, 0.0) for name in combination}
        return WeightSet(weights, options | weight_set.options)

    def space(self, combination: Combination) -> Space:
        return space_of({name: self.factors[name] for name in combination})

    def budget(self, combination: Combination) -> int:
        return budget(self.file, self.space(combination))

    def _order(self, standing: Standing) -> tuple[float, int, list[float]]:
        weight_set, sizes = standing.weight_set, []
        for name in weight_set.support:
            factor = self.file.factors[name]
            if factor.size_option:
                size = self.factors[name].value_of(factor.size_option, weight_set.options.get(name, {}))
                sizes.append(math.inf if isinstance(size, str) else size)
        return -standing.score, len(weight_set.support), sorted(sizes, reverse=True)

    def _unlisted(self, name: str, record: CombinationRecord) -> Choices | None:
        """Returns the values that a factor had in a record for options that have since become lists.

        It returns None if the factor differs from then in any other way than by longer lists.
        """
        earlier = record.factors[name]
        if earlier == self._fingerprints[name]:
            return {}
        if (name, earlier) not in self._unlisted_cache:
            axes = [axis for axis in self.ledger.axes(record.study_id) if axis.factor == name]
            self._unlisted_cache[name, earlier] = _unlisted_values(name, self.factors[name], axes, earlier)
        return self._unlisted_cache[name, earlier]

    def _context_of(self, combination: Combination) -> str:
        """Returns the fingerprint under which the combination's trials are stored.

        The production weights seed the search of their own combination, so new ones start it afresh.
        """
        seeded = self.production if self.production and len(combination) > 1 else None
        if seeded and seeded.support == combination:
            return fingerprint(self._context, seeded.as_json())
        return self._context


def tuning_context(file: StudyFile, folds: Folds) -> str:
    """Returns the fingerprint of everything that decides a search, except the factors."""
    metric, (training, requests) = file.tuned_metric, folds.tuning_identity()
    return fingerprint(
        [file.name, str(metric), metric.kind == "map" and metric.ap_divisor],
        [file.search.sampler, file.search.seed, training],
        *requests,
    )


def _unlisted_values(name: str, factor: KeyedFactor, axes: list[Axis], earlier: str) -> Choices | None:
    """Finds the values that give the factor its `earlier` fingerprint, when its only lists are the axes."""
    added = {axis.option: axis for axis in space_of({name: factor}).axes}
    for axis in axes:
        if axis.option not in added or not set(axis.values) <= set(added.pop(axis.option).values):
            return None
    for chosen in product(*(map(axis.choices, axis.values) for axis in added.values())):
        fixed = {option: value for choices in chosen for option, value in choices.items()}
        if factor.from_store().narrowed(fixed, axes).fingerprint == earlier:
            return fixed
    return None


def subsets_of(combination: Combination, standings: Iterable[Standing]) -> list[Standing]:
    """Picks the standings of the combination's subsets, in an order that doesn't depend on timing."""
    subsets = [standing for standing in standings if set(standing.combination) < set(combination)]
    return sorted(subsets, key=lambda standing: (len(standing.combination), standing.combination))
