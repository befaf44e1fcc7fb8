"""What the database says about a study: each combination's best trial so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from factors.fingerprint import fingerprint
from factors.folds import Folds
from tuner.search.plan import budget, plan
from tuner.spec.space import Space
from tuner.spec.study_file import StudyFile
from tuner.spec.weights import Combination, WeightSet
from tuner.store.keyed import KeyedFactors
from tuner.trials.ledger import Ledger
from tuner.trials.records import CombinationRecord


@dataclass(frozen=True)
class Standing:
    searched: CombinationRecord
    weight_set: WeightSet
    score: float

    @property
    def combination(self) -> Combination:
        return self.searched.combination


class Standings:
    """Sees only the Optuna studies that were made with this very data and these options."""

    def __init__(self, file: StudyFile, folds: Folds, factors: KeyedFactors, ledger: Ledger) -> None:
        self.file, self.factors, self.ledger = file, factors, ledger
        in_use = file.production_weights()
        self.production = in_use.plain.reduced() if in_use else None  # what the search can start from
        metric, (training, requests) = file.tuned_metric, folds.tuning_identity()
        self._context = fingerprint(
            [file.name, str(metric), metric.kind == "map" and metric.ap_divisor],
            [file.search.sampler, file.search.seed, training],
            *requests,
        )
        self._fingerprints = {name: factor.fingerprint for name, factor in factors.items()}

    def searched(self) -> dict[Combination, CombinationRecord]:
        return {
            found.combination: found
            for found in self.ledger.in_use(self.file.name)
            if found.context == self._context_of(found.combination)
            and found.factors.items() <= self._fingerprints.items()
        }

    def open(self, combination: Combination) -> CombinationRecord:
        factors = {name: self._fingerprints[name] for name in combination}
        metric = str(self.file.tuned_metric)
        return self.ledger.open(self.file.name, metric, self._context_of(combination), factors)

    def own_best(self, searched: CombinationRecord) -> Standing:
        trials = self.ledger.trials(searched.study_id, only_best=True)
        return self.best_of(Standing(searched, trial.weight_set, trial.score) for trial in trials)

    def own_bests(self) -> list[Standing]:
        return [self.own_best(searched) for searched in self.searched().values() if searched.n_trials]

    def finished(self, own_bests: Iterable[Standing]) -> dict[Combination, float]:
        """The scores that steer the plan. They are each combination's own, whatever its subsets reached."""
        return {s.combination: s.score for s in own_bests if s.searched.has_spent(self.budget(s.combination))}

    def is_finished(self, own_bests: Iterable[Standing]) -> bool:
        finished = self.finished(own_bests)
        return not plan(self.file, finished).ready(finished)

    def ranked(self, own_bests: list[Standing] | None = None) -> list[Standing]:
        """Best first. A combination can set weights to 0, so it stands at least as high as its subsets."""
        own, standings = self.own_bests() if own_bests is None else own_bests, []
        for standing in own:
            best = self.best_of([standing, *subsets_of(standing.combination, own)])
            widened = self.widened(best.weight_set, standing.combination, own)
            standings.append(Standing(standing.searched, widened, best.score))
        return sorted(standings, key=lambda s: (-s.score, len(s.combination), self._order(s), s.combination))

    def top(self, combination: Combination, count: int) -> list[Standing]:
        """The best distinct weight sets of one combination."""
        found = [standing for standing in self.ranked() if standing.combination == combination]
        for searched in [standing.searched for standing in found]:
            trials = self.ledger.trials(searched.study_id)
            found += sorted((Standing(searched, t.weight_set, t.score) for t in trials), key=self._order)
        distinct: dict[str, Standing] = {}
        for standing in found:
            distinct.setdefault(repr(standing.weight_set.reduced()), standing)
        return list(distinct.values())[:count]

    def best_of(self, standings: Iterable[Standing]) -> Standing:
        """Equal scores go to fewer factors, then smaller neighbourhoods, then the first one given."""
        return min(standings, key=self._order)

    def widened(
        self, weight_set: WeightSet, combination: Combination, known: Iterable[Standing]
    ) -> WeightSet:
        """A subset's weight set as one of the combination. The factors at 0 get their best choices alone."""
        options = self.space(combination).even().options
        for standing in known:
            if len(standing.combination) == 1 and standing.combination[0] in combination:
                options |= standing.weight_set.options
        weights = {name: weight_set.weights.get(name, 0.0) for name in combination}
        return WeightSet(weights, options | weight_set.options)

    def space(self, combination: Combination) -> Space:
        return Space.of({name: self.factors[name].search_space for name in combination})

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

    def _context_of(self, combination: Combination) -> str:
        """New production weights make a new search of their own combination, which they seed."""
        seeded = self.production if self.production and len(combination) > 1 else None
        if seeded and seeded.support == combination:
            return fingerprint(self._context, seeded.as_json())
        return self._context


def subsets_of(combination: Combination, standings: Iterable[Standing]) -> list[Standing]:
    """In a fixed order, whichever finished first."""
    subsets = [standing for standing in standings if set(standing.combination) < set(combination)]
    return sorted(subsets, key=lambda standing: (len(standing.combination), standing.combination))
