"""Hands runs to the workers as their subsets finish. The result doesn't depend on who runs what, or when."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from threadpoolctl import threadpool_limits

from factors.errors import TunerError
from tuner.evaluation.indexing import SharedIndex, shared_index
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers
from tuner.search.plan import plan, shares_index
from tuner.search.run import Assignment, search_combination
from tuner.search.standings import Standing, Standings, subsets_of
from tuner.spec.weights import Combination
from tuner.store.store import Store
from tuner.trials.records import Start
from tuner.trials.schema import create_schema


class Dispatcher:
    """Searches every planned combination of a study, each as soon as its subsets have finished."""

    def __init__(self, store: Store, standings: Standings) -> None:
        self.store, self.standings, self.file = store, standings, standings.file
        self._known = {standing.combination: standing for standing in standings.own_bests()}
        self._finished = standings.finished(self._known.values())

    def search(self, workers: Workers, progress: Progress) -> None:
        running: dict[Future[None], Combination] = {}
        schema = workers.here.submit(create_schema, self.standings.ledger.database)  # while the workers index
        # Runs in this process set the same limit, and the first to end would lift it for the others.
        with (
            threadpool_limits(1),
            self._shared_index(workers, progress) as index,
            progress.bar("Searching") as show,
            _every_second(lambda: show(*self._count())),
        ):
            schema.result()
            while ready := plan(self.file, self._finished).ready(self._finished):
                for combination in sorted(set(ready) - set(running.values()), key=self._costliest_first):
                    job = self.assignment(combination, max(1, workers.cores // len(ready)), index)
                    running[workers.anywhere.submit(search_combination, job)] = combination
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    self._record(self.standings.own_best(self.standings.open(running.pop(future))))
            show(*self._count())

    def assignment(
        self, combination: Combination, threads: int = 1, index: SharedIndex | None = None
    ) -> Assignment:
        """Builds the task that brings one combination up to its budget."""
        self.standings.take_over_trials(combination)
        return Assignment(
            self.store,
            self.standings.ledger,
            self.standings.open(combination).study_id,
            {name: self.standings.factors[name].from_store() for name in combination},
            self.file.tuned_metric,
            self.file.search,
            self.standings.budget(combination),
            tuple(self._starts(combination)),
            threads,
            index,
        )

    def _shared_index(
        self, workers: Workers, progress: Progress
    ) -> AbstractContextManager[SharedIndex | None]:
        if not shares_index(self.file) or not plan(self.file, self._finished).ready(self._finished):
            return nullcontext()
        return shared_index(self.store, self.standings.factors, self.file.tuned_metric, workers, progress)

    def _starts(self, combination: Combination) -> Iterator[Start]:
        """Yields the weight sets that a search starts from: its subsets' best, and the production weights."""
        own, subsets = self._known.get(combination), subsets_of(combination, self._known.values())
        if not subsets:
            return
        best = self.standings.best_of(subsets)
        if own is None or best.score > own.score:
            yield Start(self.standings.widened(best.weight_set, combination, subsets), best.score)
        production = self.standings.production
        if own is None and production and production.support == combination:
            yield Start(production)

    def _record(self, standing: Standing) -> None:
        self._known[standing.combination] = standing
        self._finished = self.standings.finished(self._known.values())

    def _costliest_first(self, combination: Combination) -> tuple[int, Combination]:
        return -self._n_columns(combination), combination

    def _n_columns(self, combination: Combination) -> int:
        return sum(self.standings.factors[name].n_columns for name in combination)

    def _count(self) -> tuple[int, int]:
        """Returns the number of stored trials, and about how many there will be in the end."""
        planned, searched = plan(self.file, self._finished), self.standings.searched()
        done, total = 0, planned.to_come * self.standings.budget(planned.combinations[-1])
        for combination in planned.combinations:
            found, budget = searched.get(combination), self.standings.budget(combination)
            done += found.n_trials if found else 0
            if found and found.has_spent(budget):
                total += found.n_trials
            else:
                inherited = found.n_inherited if found else 0
                total += inherited + budget if combination[1:] else self._n_columns(combination)
        return done, total


@contextmanager
def _every_second(action: Callable[[], None]) -> Iterator[None]:
    """Repeats the action in a thread until the block ends."""
    stop = threading.Event()

    def repeat() -> None:
        with suppress(TunerError):  # the search itself reports a database that is down
            action()
            while not stop.wait(1):
                action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
