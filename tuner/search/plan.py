"""Which combinations to search, and which of them can start."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from tuner.search.ranges.proposals import batch_size
from tuner.spec.space import Space
from tuner.spec.study_file import StudyFile
from tuner.spec.weights import Combination

MOST_FOR_EVERY_SUBSET = 5
MOST_TRIALS_TO_SHARE = 2000
TRIALS, TRIALS_A_DIMENSION = 600, 128


@dataclass(frozen=True)
class Plan:
    """The combinations that are known to need a search. With many factors, more are added greedily."""

    combinations: list[Combination]  # smallest first
    complete_up_to: int  # larger sizes may yet gain combinations from the greedy path
    to_come: int = 0  # about how many combinations the greedy path will add

    def ready(self, finished: Mapping[Combination, float]) -> list[Combination]:
        """Lists the unfinished combinations whose subsets have all finished, since each starts from those."""
        # Larger ones may yet gain subsets from the greedy path.
        waiting = [c for c in self.combinations if len(c) <= self.complete_up_to + 1 and c not in finished]
        return [c for c in waiting if not any(set(other) < set(c) for other in waiting)]


def plan(file: StudyFile, finished: Mapping[Combination, float]) -> Plan:
    """Lists the combinations to search. The tuning scores in `finished` steer the greedy path."""
    names, asked = tuple(file.factors), file.search.combinations
    wanted = {(name,) for name in names} | set[Combination]()
    if production := file.production_weights():
        wanted.add(production.support)
    complete_up_to = len(names)
    if not isinstance(asked, str):
        wanted |= {tuple(sorted(set(combination))) for combination in asked}
    elif asked == "full":
        wanted.add(names)
    elif asked == "all" or len(names) <= MOST_FOR_EVERY_SUBSET:
        wanted |= {subset for size in range(len(names)) for subset in combinations(names, size + 1)}
    else:
        steps = _greedy_steps(names, finished)
        wanted |= {names, *combinations(names, len(names) - 1), *(c for step in steps for c in step)}
        complete_up_to = len(steps)
    to_come = sum(len(names) - size + 1 for size in range(complete_up_to + 1, len(names) - 1))
    return Plan(sorted(wanted, key=lambda c: (len(c), c)), complete_up_to, to_come)


def budget(file: StudyFile, space: Space) -> int:
    """Returns a combination's number of trials. By default a small subset gets fewer."""
    if file.search.trials or file.search.sampler != "cma" or len(space.factors) in (1, len(file.factors)):
        return file.search.trials or TRIALS
    n_lists = sum(len(axis.values) > 1 for axis in space.axes)
    return min(TRIALS, TRIALS_A_DIMENSION * (len(space.factors) - 1 + n_lists))


def shares_index(file: StudyFile) -> bool:
    """Says whether one index serves all combinations. That saves building more, but slows each trial."""
    has_all = len(plan(file, {}).combinations[-1]) == len(file.factors)
    return has_all and (file.search.trials or 0) <= MOST_TRIALS_TO_SHARE


def most_at_once(file: StudyFile) -> int:
    """Estimates how many combinations, or values from ranges, can be searched at the same time."""
    fits = sum(batch_size(file.search.fits) for factor in file.factors.values() if factor.ranges)
    return max(fits, *Counter(map(len, plan(file, {}).combinations)).values())


def _greedy_steps(names: Sequence[str], finished: Mapping[Combination, float]) -> list[list[Combination]]:
    """Each step tries every way to add one factor to the best combination of the step before."""
    steps: list[list[Combination]] = []
    path: Combination = ()
    while len(path) < len(names):
        steps.append([tuple(sorted((*path, name))) for name in names if name not in path])
        if not all(combination in finished for combination in steps[-1]):
            break
        path = max(steps[-1], key=finished.__getitem__)
    return steps
